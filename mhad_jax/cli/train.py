"""mhad-jax train --data=DATA --workdir=WORKDIR [--config=FILE] [--set=KEY=VALUE ...]

Run the same command again to resume.
"""

from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
lazy from mhad_jax import training
lazy from mhad_jax.report.tables.training import training_tables


def define(options: Options) -> None:
    motion_data.define_data(options)
    options.text("workdir", "The folder for checkpoints, metrics.jsonl and loss.png.")
    define_config(options)
    options.switch("validate", "Leave the validation split out of training and score it, for choosing settings.")
    outputs.define(options)


def define_config(options: Options) -> None:
    options.text("config", "A TOML file of settings; see configs/.")
    options.repeated("set", "Override a setting, as in --set=optimiser.learning_rate=0.001. May be repeated.")
    options.integer("steps", "Short for --set=optimiser.steps=N.")
    options.integer("seed", "Short for --set=seed=N.")


def overrides(options: Options) -> list[str]:
    shorthands = {"steps": "optimiser.steps", "seed": "seed", "strategy": "strategy"}
    return [
        *options.set,
        *(f"{key}={getattr(options, flag)}" for flag, key in shorthands.items() if options.given(flag)),
    ]


def run(options: Options) -> None:
    options.require("data", "workdir")
    outputs.check(options)
    runtime.start(options)
    config = training.load_config(training.TrainConfig, options.config, overrides(options))
    result = training.train(
        options.data, options.workdir, config, **options.values("validate", "allow_subset"), progress=True
    )
    outputs.publish(options, result, f"The trained model is in {options.workdir}.", training_tables(result))
