"""mhad-jax pose --ground_truth=GT.json --predictions=DT.json [--schema=NAME|FILE]"""

import dataclasses

from mhad_jax.cli import outputs, pose_data, runtime
from mhad_jax.cli.options import Options


def define(options: Options) -> None:
    options.text("predictions", "COCO results, as .json or .jsonl, plain or .gz.")
    pose_data.define(options)
    options.switch(
        "analyse", "Also break scores down by keypoint, person and kind of error. --fields and --report imply it."
    )
    outputs.define(options, "report")
    runtime.define_cluster(options)


def run(options: Options) -> None:
    options.require("ground_truth", "predictions")
    outputs.check(options)
    distributed = runtime.start(options, accelerators="if asked")
    from mhad_jax import pose
    from mhad_jax.report import pose_tables

    truth, found = pose_data.read_truth(options), pose.read_predictions(options.predictions)
    result = pose.evaluate(truth, found, **pose_data.arguments(options), distributed=distributed)
    if not runtime.is_writer():
        return
    if options.analyse or options.fields or options.report:
        result = dataclasses.replace(result, analysis=pose.analyse(result))

    def report() -> str:
        from mhad_jax.report import page, sections

        return page.render([sections.pose_section("Pose scores", result, options.photographs)])

    outputs.publish(options, result, pose_tables.heading(result), pose_tables.tables(result), report=report)
