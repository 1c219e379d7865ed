"""mhad-jax predict --checkpoint=WORKDIR --observed=O.npy --output=P.npy [--data=DATA]
mhad-jax predict --checkpoint=WORKDIR --data=DATA --output=P.npy    (a split's windows)
"""

lazy import numpy as np

from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError, printable
from mhad_jax.core.files import staged
lazy from mhad_jax import training


def define(options: Options) -> None:
    options.text("checkpoint", "A trained model's workdir, or a checkpoint's folder.")
    options.text("observed", "Frames of shape (N, frames, joints, 3), on the skeleton of --data or else of the model.")
    options.choice("unit", motion_data.UNITS, "Their unit, and so the predictions', if not the data's or metres.")
    motion_data.define_layout(options)
    motion_data.define_split(options)
    options.integer("samples", "How many futures to draw for each window, from a model that can.", least=1)
    options.integer("seed", "Seeds those.", 0)
    options.text("output", "The .npy file to write.")


def run(options: Options) -> None:
    options.require("checkpoint", "output", *(() if options.data else ("observed",)))
    for_split = ("split", "subjects", "skip_last_window", "allow_subset")
    options.forbid(
        *((for_split, "with --observed") if options.observed else (("unit", "layout"), "without --observed"))
    )
    if not options.output.endswith(".npy"):
        raise InputError("--output must end in .npy")
    outputs.check(options)
    runtime.start(options)
    checkpoint, observed, notes = training.load_checkpoint(options.checkpoint), options.observed, []
    if not observed:
        split = motion_data.read_split(options)
        observed = split.windows(skip_last_window=options.skip_last_window).observed
        notes = split.notes + checkpoint.description.check_unseen(split)
    predictions = training.predict(checkpoint, observed, **options.values("unit", "layout", "data", "samples", "seed"))
    with staged(options.output) as scratch, scratch.open("wb") as file:
        np.save(file, predictions)
    print(f"Wrote {len(predictions):,} predictions to {options.output}.", *map(printable, notes))
