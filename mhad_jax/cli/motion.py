"""mhad-jax motion --data=DATA [--predictions=P.npy | --checkpoint=WORKDIR]    (neither: zero velocity)
mhad-jax motion --targets=T.npy --predictions=P.npy [--observed=O.npy]
"""

import dataclasses
from typing import Any

from mhad_jax.cli import motion_data, outputs, runtime
from mhad_jax.cli.options import Options
lazy from mhad_jax.report import page, sections
lazy from mhad_jax.report.tables import motion as motion_tables
lazy from mhad_jax.training import inference, load_checkpoint


def define(options: Options) -> None:
    options.text("predictions", "Predicted frames, as .npy, .npz or .mat, in the order of `mhad-jax windows`.")
    options.text("checkpoint", "In place of --predictions: a trained model's workdir.")
    options.integer("seed", "With --checkpoint and --samples: seeds the draws.", 0)
    motion_data.define(options)
    outputs.define(options, "report", "markdown", "latex")
    runtime.define_cluster(options)


def run(options: Options) -> None:
    outputs.check(options)
    test_set = motion_data.test_set(options)
    options.forbid(
        ("predictions", "prediction_unit") if options.checkpoint else ("seed",),
        "with" + "out" * (not options.checkpoint) + " --checkpoint",
    )
    distributed = runtime.start(options)
    task = test_set.varied(test_set.task(), {"by_joint": True, "per_sequence": bool(options.report)})
    predictions: Any = options.predictions and task.read(options.predictions)
    if options.checkpoint:
        task, predictions = inference.prepared(load_checkpoint(options.checkpoint), task, options.seed)
    task = dataclasses.replace(
        task.for_samples_of([predictions]), distributed=distributed, progress=runtime.is_writer()
    )
    result = task.score(predictions)
    runtime.leave_cluster()

    def report() -> str:
        return page.render([sections.motion_section("Motion scores", result, task, predictions)])

    if runtime.is_writer():
        for_papers = [*motion_tables.summary(result), *motion_tables.action_tables(result)]
        outputs.publish(
            options, result, motion_tables.heading(result), motion_tables.tables(result), for_papers, report=report
        )
