"""mhad-jax demo [--report=demo.html]"""

import json
import tempfile
from pathlib import Path

from mhad_jax.cli import outputs, runtime
from mhad_jax.cli.options import Options
lazy from mhad_jax import motion, pose
lazy from mhad_jax.core.results import Demo
lazy from mhad_jax.data.synthetic_motion import synthetic_recordings
lazy from mhad_jax.data.synthetic_poses import synthetic_poses
lazy from mhad_jax.data.utd_mhad import UTD_MHAD
lazy from mhad_jax.report import page, sections
lazy from mhad_jax.report.tables import motion as motion_tables
lazy from mhad_jax.report.tables import pose as pose_tables


def define(options: Options) -> None:
    outputs.define(options, "report")


def run(options: Options) -> None:
    outputs.check(options)
    runtime.start(options)
    windows = UTD_MHAD.cut(synthetic_recordings())
    task = motion.MotionTask.of(windows.targets, windows.observed, unit="m", per_sequence=bool(options.report))
    moved = task.score(predictions := motion.constant_velocity(windows.observed))
    sample = synthetic_poses(200, "inclusive", results_per_image=5)
    with tempfile.TemporaryDirectory() as folder:
        truth, results = Path(folder, "truth.json"), Path(folder, "results.json")
        truth.write_text(json.dumps(sample.coco_truth()))
        results.write_text(json.dumps(sample.coco_results()))
        posed = pose.evaluate(pose.read_ground_truth(truth), pose.read_predictions(results))

    result = Demo(
        metrics=moved.metrics | posed.metrics,
        units=moved.units | posed.units,
        settings={"data": "synthetic", "motion": moved.settings, "pose": posed.settings},
        devices=moved.devices,
        notes=[
            f"Motion: constant velocity on {motion_tables.heading(moved)}.",
            f"Pose: {pose_tables.heading(posed)}.",
            "Both samples are synthetic, so these numbers describe no real model or person.",
        ],
    )

    def report() -> str:
        first = sections.pose_section("Synthetic poses", posed)
        return page.render([first, sections.motion_section("Synthetic motion", moved, task, predictions)])

    tables = motion_tables.summary(moved) + pose_tables.tables(posed)
    outputs.publish(options, result, "Demo on synthetic data", tables, report=report)
