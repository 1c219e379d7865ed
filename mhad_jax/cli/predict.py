"""mhad-jax predict --checkpoint=WORKDIR --observed=O.npy --output=P.npy"""

from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import staged


def define(options: Options) -> None:
    options.text("checkpoint", "A trained model's workdir, or a checkpoint's folder.")
    options.text("observed", "Frames of shape (N, 15 or more, 20, 3), as .npy, .npz or .mat.")
    options.choice("unit", motion_data.UNITS, "Their unit, and so the predictions', if not metres.")
    motion_data.define_layout(options)
    options.text("output", "The .npy file to write, of shape (N, 15, 20, 3).")


def run(options: Options) -> None:
    options.require("checkpoint", "observed", "output")
    if not options.output.endswith(".npy"):
        raise InputError("--output must end in .npy")
    outputs.check(options)
    runtime.start(options)
    import numpy as np

    from mhad_jax import training

    model = training.load_checkpoint(options.checkpoint).model
    predictions = training.predict(model, options.observed, unit=options.unit, layout=options.layout)
    with staged(options.output) as scratch, scratch.open("wb") as file:
        np.save(file, predictions)
    print(f"Wrote {len(predictions):,} predictions to {options.output}.")
