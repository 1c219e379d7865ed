"""Run as a script, on however many devices and processes there are; prints its scores as JSON."""

import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from mhad_jax import motion, pose
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.synthetic_poses import synthetic_poses


def scores():
    sample = synthetic_poses(43, "inclusive", results_per_image=7)
    sample.results["scores"][:] = sample.results["scores"].round(1)
    truth, found = sample.truth(), sample.predictions()
    predictions, targets = np.random.default_rng(0).normal(size=(2, 1003, 15, 4, 3)).astype(np.float32)
    posed = pose.evaluate(truth, found, distributed=True)
    moved = motion.evaluate(
        predictions, targets, observed=targets[::-1], labels={"n": np.arange(1003) % 3}, distributed=True
    )

    # Like a distributed sampler, this repeats a few images to fill the last batch.
    own = slice(jax.process_index(), None, jax.process_count())
    ids, rows = np.resize(sample.image_ids, 48)[own], np.arange(1008)[own]
    (batch,) = pose.truth_batches(truth, len(ids), image_ids=ids)
    results = [array[batch.image_index] for array in pose.prediction_batch(truth, found)]

    @jax.jit
    @jax.shard_map(mesh=Mesh(jax.local_devices(), ("data",)), in_specs=PartitionSpec("data"), out_specs=PartitionSpec())
    def step(batch, results, predictions, targets, mask, crops):
        states = [
            pose.PoseAccumulator.empty(43, "inclusive").update(batch, *results),
            motion.MotionAccumulator.empty(15, ["mse", "pa_mpjpe"]).update(
                predictions, targets, observed=targets, mask=mask
            ),
            pose.LiccAccumulator.empty().update(results[0][:, 0, :, 2], batch.keypoints[:, 0, :, 2]),
            pose.DetectionAccumulator.empty(len(found), "inclusive").update(*crops),
        ]
        return [state.merge_across("data") for state in states]

    numbers = np.resize(np.arange(len(found)), 304)[own]
    part = found.select(numbers)
    crops = numbers, truth.image_index(part.image_ids), part.keypoints, part.scores
    *states, detected = step(batch, results, predictions[rows % 1003], targets[rows % 1003], rows < 1003, crops)
    poses, motions, limbs = (state.merge_across_processes().compute() for state in states)
    cropped = detected.merge_across_processes().compute(truth.on_device())
    evaluator = pose.Evaluator(truth, distributed=True)
    evaluator.update(part.image_ids, part.keypoints, part.scores, detection_index=numbers)
    assert evaluator.compute().metrics == posed.metrics
    assert [cropped[name] for name in ("ap", "licc")] == [poses[name] for name in ("ap", "licc")]
    return {
        "devices": [posed.devices, moved.devices],
        "exact": [posed.metrics, posed.precision.tolist(), *(float(poses[name]) for name in ("ap", "licc", "images"))],
        "close": [moved.metrics["mse"], moved.metrics["mpjpe"], moved.by_label["n"][2]["zero_velocity_mse"]]
        + [float(value) for value in (motions["mse"], motions["pa_mpjpe"], motions["windows"], limbs["licc"])],
        "agree": [float(poses["ap"]) - posed.metrics["ap"], float(motions["mse"]) - moved.metrics["mse"]],
    }


def training_loss():
    from mhad_jax import training
    from mhad_jax.data.utd_mhad import UTD_MHAD

    settings = [
        "model.mlp.width=8",
        "model.mlp.layers=1",
        "model.gru.width=4",
        "optimiser.steps=10",
        "optimiser.batch_size=10",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for each in synthetic_recordings(range(1, 5), actions=2, trials=1):
            np.save(folder / f"s{each.subject}_a{each.action}.npy", each.frames)
        skeleton = UTD_MHAD.signature.skeleton
        (folder / "dataset.toml").write_text(f"""
            name = "Synthetic"
            unit = "m"
            recordings = "s{{subject}}_a{{action}}.npy"
            observed_frames = 15
            target_frames = 15
            joints = {list(skeleton.joints)}
            parents = {list(skeleton.parents)}
            splits = {{ train = [1, 2, 3], validation = [3], test = [4] }}
        """)
        config = training.load_config(training.TrainConfig, overrides=settings)
        return training.train(folder / "dataset.toml", folder / "run", config, validate=True).metrics


if __name__ == "__main__":
    if len(sys.argv) > 1:
        address, process = sys.argv[1:]
        jax.distributed.initialize(
            address, 2, int(process), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    print(json.dumps(scores() | ({} if len(sys.argv) > 1 else {"training": training_loss()})))
