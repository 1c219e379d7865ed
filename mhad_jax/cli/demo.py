"""mhad-jax demo"""

import json
import tempfile
from pathlib import Path

from mhad_jax.cli import outputs, runtime
from mhad_jax.cli.options import Options


def define(options: Options) -> None:
    outputs.define(options)


def run(options: Options) -> None:
    outputs.check(options)
    runtime.start(options)
    from mhad_jax import motion, pose
    from mhad_jax.core.results import Demo
    from mhad_jax.data.synthetic_motion import synthetic_recordings
    from mhad_jax.data.synthetic_poses import synthetic_poses
    from mhad_jax.data.windows import cut_windows
    from mhad_jax.report.tables import motion as motion_tables
    from mhad_jax.report.tables import pose as pose_tables

    windows = cut_windows(synthetic_recordings())
    moved = motion.evaluate(
        motion.constant_velocity(windows.observed), windows.targets, observed=windows.observed, unit="m"
    )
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
    outputs.publish(
        options, result, "Demo on synthetic data", motion_tables.tables(moved)[:3] + pose_tables.tables(posed)
    )
