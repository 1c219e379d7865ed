"""mhad-jax stages --data=DATA GENERAL.npy AFTER_FIRST.npy AFTER_SECOND.npy ...

Each file holds one stage's predictions for `mhad-jax windows --split=held_out`: the general
model's, and then those after it has learnt each subject in turn.
"""

from mhad_jax import report
from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
lazy from mhad_jax.data import people


def define(options: Options) -> None:
    options.takes_files = True
    motion_data.define_data(options)
    options.listing("subjects", "Whom the model has met, in order; by default the test split.")
    options.choice("prediction_unit", motion_data.UNITS, "The predictions' unit, if it is not the data's.")
    motion_data.define_layout(options)
    motion_data.define_horizons(options)
    outputs.define(options, "report", "markdown", "latex")


def run(options: Options) -> None:
    options.require("data")
    outputs.check(options)
    runtime.start(options)
    result = people.score_stages(options.files, options.data, **options.values(*people.Options.__annotations__))
    stages = zip(["general", *(f"after {each}" for each in result.matrix)], options.files, strict=True)
    outputs.publish(options, result, "Stages: " + "; ".join(map(", ".join, stages)), report.tables_of(result))
