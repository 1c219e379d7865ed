"""Every public function under the meshes and debugging settings that users have. `test_devices.py` runs this file."""

import contextlib
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from references import flat_arrays

from mhad_jax import motion, pose, training
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.data.utd_mhad import UTD_MHAD

SAMPLE = synthetic_poses(16, "inclusive", people_per_image=2, results_per_image=4)
TRUTH, FOUND = SAMPLE.truth(), SAMPLE.predictions()
FLAT, LABELS = flat_arrays(TRUTH, FOUND)[0][:3], TRUTH.on_device()
WINDOWS = UTD_MHAD.cut(synthetic_recordings([2], actions=1, trials=1, frames=37))
PAST, FUTURE = WINDOWS.observed.astype(np.float32), WINDOWS.targets.astype(np.float32)
PEOPLE, SIGMAS = TRUTH.keypoints, np.array(TRUTH.schema.sigmas)
MODEL = training.load_checkpoint(Path(__file__).parents[1] / "stored" / "format_1" / "seq2seq").model


def twice(empty, *arrays, **named):
    return empty.update(*arrays, **named).merge(empty.update(*arrays, **named))


def without_nan(scores):
    return {name: scores[name] for name in ("ap", "ar", "licc")}


def motion_state(past, future):
    return twice(motion.MotionAccumulator.empty(15, ["mse", "pa_mpjpe"]), past, future, observed=past).compute()


def detection_state(*arrays):
    return without_nan(twice(pose.DetectionAccumulator.empty(64, "inclusive"), *arrays).compute(LABELS))


def pose_state(*arrays):
    return without_nan(twice(pose.PoseAccumulator.empty(16, "inclusive"), *arrays).compute())


def predict(observed):
    with jax.numpy_rank_promotion("allow"):
        return training.predict(MODEL, observed)


def evaluator(keypoints, scores):
    collected = pose.Evaluator(TRUTH)
    collected.update(FOUND.image_ids, keypoints, scores)
    return pose.analyse(collected.compute()).errors


TRACEABLE = {
    **{name: (getattr(motion, name), PAST, FUTURE) for name in ("mse", "mpjpe", "pa_mpjpe", "align")},
    "paper metrics": (lambda x, y: (motion.n_mpjpe(x, y), motion.acceleration_error(x, y)), PAST, FUTURE),
    "sampled": (
        lambda x, y: (motion.ade(x, y), motion.apd(x), motion.mmade(x, y, y)),
        np.stack([PAST, FUTURE + 1], 1),
        FUTURE,
    ),
    "decoding": (
        lambda x, box: pose.crop_to_image(
            pose.decode_heatmaps(pose.flip_average(x, x, shift=True), (32, 24), "udp"), box, (32, 24)
        ),
        np.broadcast_to(np.exp(-np.square(np.mgrid[-3:5, -2:4] - 0.3).sum(0) / 8), (8, 17, 8, 6)).astype(np.float32),
        TRUTH.boxes[:8],
    ),
    "nms": (lambda *x: pose.oks_nms(x[0], x[1], pose.rescore(*x[1:]), schema="inclusive"), *FLAT),
    "paired": (
        lambda x, y: (pose.pck(x, y, 50.0), twice(pose.PairedAccumulator.empty(25), x, y).compute()["epe"]),
        PEOPLE + 1,
        PEOPLE,
    ),
    "masked": (lambda x, y, mask: motion.pa_mpjpe(x, y, mask, per="frame"), PAST, FUTURE, FUTURE[..., 0] < 0.2),
    "gradient": (jax.grad(lambda x, y: motion.pa_mpjpe(x, y).sum()), PAST, FUTURE),
    "baselines": (lambda x: (motion.zero_velocity(x, 3), motion.constant_velocity(x)), PAST),
    "motion accumulator": (motion_state, PAST, FUTURE),
    "oks": (lambda x, y, area: pose.oks(x, y, area, SIGMAS), PEOPLE + 1, PEOPLE, TRUTH.areas),
    "oks_matrix": (lambda x, y, area: pose.oks_matrix(x, y, area, SIGMAS), FLAT[1], PEOPLE, TRUTH.areas),
    "greedy_match": (pose.greedy_match, np.random.default_rng(0).random((8, 5))),
    "precision_recall": (lambda x: pose.precision_recall(x, ~x, 50), FLAT[2] > 0.3),
    "licc": (pose.licc, FLAT[1][:32, :, 2], PEOPLE[..., 2]),
    "licc accumulator": (
        lambda *x: twice(pose.LiccAccumulator.empty(), *x).compute(),
        FLAT[1][:32, :, 2],
        PEOPLE[..., 2],
    ),
    "score": (lambda *arrays: without_nan(pose.score(LABELS, *arrays)), *FLAT),
    "checkpoints": (
        jax.vmap(lambda x: pose.score(LABELS, FLAT[0], x, FLAT[2])["ap"]),
        FLAT[1] + np.arange(4.0).reshape(4, 1, 1, 1),
    ),
    "detection accumulator": (detection_state, np.arange(64), *FLAT),
    "pose accumulator": (pose_state, *pose.truth_batches(TRUTH, 16), *pose.prediction_batch(TRUTH, FOUND)[:3]),
}
OUTSIDE_JIT = {
    "motion.evaluate": (lambda x, y: motion.evaluate(x, y, observed=x, by_joint=True).by_joint, PAST, FUTURE),
    "pose.evaluate": (lambda *x: pose.evaluate(TRUTH, pose.Predictions(FOUND.image_ids, *x)).metrics, *FLAT[1:]),
    "compare": (
        lambda x: (
            pose.compare(TRUTH, {"a": pose.Predictions(FOUND.image_ids, x, FLAT[2])}, resamples=100)
            .entries[0]
            .intervals
        ),
        FLAT[1],
    ),
    "evaluator": (evaluator, *FLAT[1:]),
    "predict": (predict, PAST),
}


@contextlib.contextmanager
def debugging():
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("name", TRACEABLE | OUTSIDE_JIT)
def test_gives_the_plain_result(name):
    function, *arrays = (TRACEABLE | OUTSIDE_JIT)[name]
    arrays = jax.device_put(arrays)
    expected = function(*arrays)
    explicit, auto = jax.make_mesh((4,), ("data",)), jax.make_mesh((2, 2), ("data", "model"), (AxisType.Auto,) * 2)
    jitted = jax.jit(function) if name in TRACEABLE else function
    for mesh, context, run in [
        (explicit, lambda: jax.set_mesh(explicit), jitted),
        (explicit, contextlib.nullcontext, jitted if name == "gradient" else function),
        (auto, lambda: jax.set_mesh(auto), function),
        (None, debugging, function),
    ]:
        placed = jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("data"))) if mesh else arrays
        with context():
            got = run(*placed)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), got, expected)


def test_kernels_keep_the_batch_sharded():
    sharding = NamedSharding(jax.make_mesh((4,), ("data",)), PartitionSpec("data"))
    assert motion.pa_mpjpe(*jax.device_put((PAST, FUTURE), sharding)).sharding.spec == sharding.spec


def test_accumulators_merge_across_the_shards_of_an_explicit_mesh():
    mesh, data = jax.make_mesh((4,), ("data",)), PartitionSpec("data")

    @jax.jit
    @jax.shard_map(in_specs=data, out_specs=PartitionSpec())
    def step(*arrays):
        return pose.DetectionAccumulator.empty(64, "inclusive").update(*arrays).merge_across("data")

    with jax.set_mesh(mesh):
        state = step(*jax.device_put((np.arange(64), *FLAT), NamedSharding(mesh, data)))
        ap = (
            pose.DetectionAccumulator.empty(64, "inclusive").merge(state).merge_across_processes().compute(LABELS)["ap"]
        )
        shifted = jax.device_put(FLAT[1] + np.zeros((4, 1, 1, 1)), NamedSharding(mesh, data))
        each = jax.shard_map(
            lambda x: pose.score(LABELS, FLAT[0], x[0], FLAT[2])["ap"][None], in_specs=data, out_specs=data
        )
        np.testing.assert_allclose(
            [ap, *np.asarray(jax.jit(each)(shifted))], pose.evaluate(TRUTH, FOUND).metrics["ap"], atol=1e-6
        )
