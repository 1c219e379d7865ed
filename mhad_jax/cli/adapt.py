"""mhad-jax adapt --data=DATA --checkpoint=WORKDIR --workdir=NEW_DIR [--continual]
mhad-jax adapt --checkpoint=WORKDIR --workdir=NEW_DIR A.npy B.npy ... [--held_out=C.npy]

The first adapts on the first trial of each action and scores the others. The second adapts to
recordings of your own, each (frames, joints, 3).
"""

from pathlib import Path
from typing import Any

from mhad_jax import report
from mhad_jax.cli import motion_data, outputs, runtime, train
from mhad_jax.cli.options import Options
from mhad_jax.core.files import new_folder
lazy from mhad_jax import training
lazy from mhad_jax.data import open_dataset
lazy from mhad_jax.data.recordings import read_recordings


def define(options: Options) -> None:
    options.takes_files = True
    motion_data.define_data(options)
    options.text("checkpoint", "The general model's workdir.")
    options.text("workdir", "A new folder for the adapted checkpoints and result.json.")
    options.choice(
        "strategy",
        ("decoder", "all", "replay", "ewc"),
        "Short for --set=strategy=NAME; by default all, or with --continual replay.",
    )
    train.define_config(options)
    options.listing(
        "subjects",
        "Whom to adapt to, in order; by default the test split. "
        "To choose settings, name the validation split's, after `train --validate`.",
    )
    options.listing("amounts", "Also adapt on only this many recordings; 0 for none.", "3,9,18")
    options.switch("continual", "One model meets the subjects one after another.")
    options.listing("held_out", "With your own recordings: others, to score on.")
    options.choice("unit", motion_data.UNITS, "With your own recordings: their unit, if not metres.")
    motion_data.define_layout(options)
    motion_data.define_horizons(options)
    outputs.define(options, "report", "markdown", "latex")


def run(options: Options) -> None:
    options.require("checkpoint", "workdir", *(() if options.files else ("data",)))
    if options.files:
        options.forbid(("subjects", "amounts", "continual"), "with recordings of your own")
    else:
        options.forbid(("held_out", "unit", "layout"), "without recordings of your own")
        options.forbid(("amounts",) if options.continual else (), "with --continual")
    outputs.check(options)
    with new_folder(options.workdir) as folder:
        runtime.start(options)
        result = _adapt(options, folder)
        result.save(folder / "result.json")
    heading = f"Adapted with the {result.settings['strategy']} strategy; checkpoints are in {options.workdir}."
    outputs.publish(options, result, heading, report.tables_of(result))


def _adapt(options: Options, folder: Path) -> Any:
    config = training.load_config(training.AdaptConfig, options.config, train.overrides(options))
    general = training.load_checkpoint(options.checkpoint)
    given: dict[str, Any] = options.values("subjects", "horizons", "frame_rate", "allow_subset") | {"folder": folder}
    if options.continual:
        return training.adapt_in_turn(general, options.data, config, progress=True, **given)
    if not options.files:
        return training.adapt_to_each(
            general, options.data, config, amounts=options.integers("amounts"), progress=True, **given
        )
    dataset = options.data and open_dataset(options.data)
    signature, unit = (dataset or general.description).signature, options.unit or (dataset.unit if dataset else None)
    examples, held_out = (
        [each for path in paths for each in read_recordings(path, signature, unit=unit, layout=options.layout)]
        for paths in (options.files, options.held_out)
    )
    return training.adapt_to_own(general, examples, held_out, config, data=dataset, **given)
