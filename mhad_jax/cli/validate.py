"""mhad-jax validate --predictions=DT.json --images=IMAGES.json [--schema=NAME|FILE]
mhad-jax validate --predictions=P.npy --windows=16630
mhad-jax validate --predictions=P.npy --data=DATA [--windows=N]
"""

from typing import Any

from mhad_jax.cli import motion_data, outputs, pose_data, runtime
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
lazy from mhad_jax import motion
lazy from mhad_jax.core.results import Validation
lazy from mhad_jax.data import open_dataset
lazy from mhad_jax.data.utd_mhad import UTD_MHAD
lazy from mhad_jax.pose.formats import validation


def define(options: Options) -> None:
    options.text("predictions", "The submission.")
    options.text("images", "For poses: a COCO file that lists the images and categories.")
    pose_data.define_schema(options)
    options.integer(
        "windows", "For motion: how many windows there are, which spares the recordings of --data.", least=1
    )
    motion_data.define_split(options)
    options.integer("samples", "For motion: how many futures each window must have.", least=1)
    options.choice(
        "prediction_unit", motion_data.UNITS, "For motion: the predictions' unit, if not the data's or metres."
    )
    motion_data.define_layout(options)
    outputs.define(options)


def run(options: Options) -> None:
    options.require("predictions")
    if options.given("images") == bool(options.windows or options.data):
        raise InputError("give either --images, for poses, or --windows or --data, for motion")
    outputs.check(options)
    runtime.start(options, accelerators="no")
    result = (_pose if options.images else _motion)(options)
    outputs.publish(
        options, result, f"{options.predictions} is {'not ' if result.problems else ''}a valid submission.", []
    )
    if result.problems:
        raise InputError("these need mending:" + "".join(f"\n  {problem}" for problem in result.problems))


def _pose(options: Options) -> Validation:
    options.forbid(motion_data.FLAGS, "with --images")
    listing = validation.read_listing(options.images, options.schema, options.category)
    return validation.review(options.predictions, listing, options.shared_keypoints, **pose_data.reading(options))


def _motion(options: Options) -> Validation:
    options.forbid(pose_data.FLAGS, "for motion")
    if not options.windows:
        return motion_data.test_set(options).task().validate(options.predictions)
    options.forbid(("split", "subjects", "skip_last_window", "allow_subset"), "with --windows")
    dataset = open_dataset(options.data) if options.data else UTD_MHAD
    shape: dict[str, Any] = {"frames": dataset.signature.target_frames, "joints": len(dataset.signature.skeleton)}
    given = options.values("samples", "prediction_unit", "layout")
    return Validation.of(
        motion.validate(options.predictions, options.windows, unit=dataset.unit, **shape | given), options.predictions
    )
