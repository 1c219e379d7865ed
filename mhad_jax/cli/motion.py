"""mhad-jax motion --data=DIR [--predictions=P.npy | --checkpoint=WORKDIR]    (neither: zero velocity)
mhad-jax motion --targets=T.npy --predictions=P.npy [--observed=O.npy]
"""

from typing import TYPE_CHECKING, Any

from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError

if TYPE_CHECKING:
    from mhad_jax.motion import MotionResult


def define(options: Options) -> None:
    options.text("predictions", "Predicted frames, as .npy, .npz or .mat, in the order of `mhad-jax windows`.")
    options.text("checkpoint", "In place of --predictions: a trained model's workdir.")
    motion_data.define(options)
    outputs.define(options, "report")
    runtime.define_cluster(options)


def run(options: Options) -> None:
    outputs.check(options)
    distributed = runtime.start(options)
    from mhad_jax import motion
    from mhad_jax.report.tables import motion as motion_tables

    reference = motion_data.reference(options)
    predictions = _model_predictions(options, reference) if options.checkpoint else options.predictions
    arguments: dict[str, Any] = reference.arguments | {"per_sequence": bool(options.report), "distributed": distributed}
    result = motion.evaluate(predictions, reference.targets, **arguments, by_joint=True, progress=runtime.is_writer())
    runtime.leave_cluster()
    result.settings.update(reference.settings)
    result.notes.extend(reference.notes)
    if runtime.is_writer():
        heading, tables = motion_tables.heading(result), motion_tables.tables(result)
        outputs.publish(options, result, heading, tables, report=lambda: _report(result, predictions, reference))


def _model_predictions(options: Options, reference: motion_data.Reference) -> Any:
    from mhad_jax import training
    from mhad_jax.motion.inputs.sequences import Sequences

    options.forbid(("predictions", "prediction_unit"), "with --checkpoint")
    if reference.arguments["observed"] is None:
        raise InputError("--checkpoint needs --observed")
    checkpoint = training.load_checkpoint(options.checkpoint)
    seen = checkpoint.description.learnt_among(reference.arguments["labels"].get("subject", ()))
    if seen and options.split in ("test", "validation"):
        raise InputError(f"{options.checkpoint} has learnt from subjects {seen}, so it has no {options.split} score")
    reference.notes.extend(checkpoint.description.notes)
    if seen:
        reference.notes.append(f"This is training error: the model has learnt from subjects {seen}.")
    unit = reference.arguments["unit"]
    predictions = training.predict(checkpoint.model, reference.arguments["observed"], unit=unit, layout=options.layout)
    return Sequences.of(predictions, "the model's predictions")


def _report(result: "MotionResult", predictions: Any, reference: motion_data.Reference) -> str:
    from mhad_jax.report import page, sections

    arguments = reference.arguments
    section = sections.motion_section(
        "Motion scores", result, predictions, reference.targets, arguments["observed"], arguments["layout"]
    )
    return page.render([section])
