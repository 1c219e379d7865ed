"""mhad-jax validate --predictions=DT.json --images=IMAGES.json [--schema=NAME|FILE]
mhad-jax validate --predictions=P.npy --windows=16630
"""

from mhad_jax.cli import motion_data, outputs, pose_data, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError


def define(options: Options) -> None:
    options.text("predictions", "The submission.")
    options.text("images", "For poses: a COCO file that lists the images and categories.")
    pose_data.define_schema(options)
    options.integer("windows", "For motion: how many windows there are; 16,630 in the test split.", least=1)
    options.choice("prediction_unit", motion_data.UNITS, "For motion: the predictions' unit, if not metres.")
    motion_data.define_layout(options)
    outputs.define(options)


def run(options: Options) -> None:
    options.require("predictions")
    if options.given("images") == options.given("windows"):
        raise InputError("give either --images, for poses, or --windows, for motion")
    outputs.check(options)
    runtime.start(options, accelerators="no")
    from mhad_jax import motion
    from mhad_jax.core.results import Validation
    from mhad_jax.pose.formats import validation

    if options.images:
        options.forbid(("prediction_unit", "layout"), "with --images")
        listing = validation.read_listing(options.images, options.schema, options.category)
        problems, counts = validation.review(
            options.predictions, listing, options.shared_keypoints, **pose_data.reading(options)
        )
    else:
        options.forbid(pose_data.FLAGS, "with --windows")
        counts = {}
        problems = motion.validate(
            options.predictions, options.windows, prediction_unit=options.prediction_unit, layout=options.layout
        )
    settings = {"predictions": options.predictions}
    coverage = "It has {detections:,} detections, on {images_covered:,} of the {images:,} images."
    notes = [coverage.format(**counts)] if counts else []
    if counts and counts["images_covered"] < counts["images"]:
        notes.append("Everyone on an image without detections counts as missed.")
    metrics = {"problems": len(problems), **counts}
    result = Validation(metrics=metrics, units={}, settings=settings, devices=1, notes=notes, problems=problems)
    outputs.publish(options, result, f"{options.predictions} is {'not ' if problems else ''}a valid submission.", [])
    if problems:
        raise InputError("these need mending:" + "".join(f"\n  {problem}" for problem in problems))
