"""mhad-jax pose --ground_truth=GT.json --predictions=DT.json [--schema=NAME|FILE]"""

import dataclasses

from mhad_jax.cli import outputs, pose_data, runtime
from mhad_jax.cli.options import Options
from mhad_jax.cli.read_ahead import read_ahead
lazy from mhad_jax import pose
lazy from mhad_jax.report import page, sections
lazy from mhad_jax.report.tables import pose as pose_tables


def define(options: Options) -> None:
    options.text(
        "predictions",
        "Detections: COCO's .json or .jsonl, plain, .gz or zipped; a .npz; or a folder with a file for each image.",
    )
    pose_data.define(options)
    options.switch(
        "analyse", "Also break scores down by keypoint, person and kind of error. --fields and --report imply it."
    )
    pose_data.define_resampling(options)
    outputs.define(options, "report")
    runtime.define_cluster(options)


def run(options: Options) -> None:
    options.require("ground_truth", "predictions")
    outputs.check(options)
    with read_ahead([options.predictions]) as ahead:
        ahead.start([options.predictions])
        distributed = runtime.start(options, accelerators="if asked")
        task = dataclasses.replace(pose_data.test_set(options).task(), distributed=distributed)
        result = task.score(ahead.opened(options.predictions))
    runtime.leave_cluster()
    if not runtime.is_writer():
        return
    if options.analyse or options.fields or options.report:
        result = dataclasses.replace(
            result, analysis=pose.analyse(result, fields=options.fields, resample_by=options.resample_by)
        )

    def report() -> str:
        return page.render([sections.pose_section("Pose scores", result, options.photographs)])

    outputs.publish(options, result, pose_tables.heading(result), pose_tables.tables(result), report=report)
