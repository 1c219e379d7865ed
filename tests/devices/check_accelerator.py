"""The accelerator branches, with the last two of four CPU devices standing in. `test_devices.py` runs this file."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from references import accelerator_branches, compilations

from mhad_jax import InputError, motion, pose
from mhad_jax.core.parallel import devices
from mhad_jax.data.synthetic_poses import synthetic_poses

CARD, OTHER_CARD = CARDS = jax.devices()[2:]
SAMPLE = synthetic_poses(40, "inclusive", results_per_image=7)
TRUTH, FOUND = SAMPLE.truth(), SAMPLE.predictions()
ON_HOST = pose.evaluate(TRUTH, FOUND)
ANALYSIS = pose.analyse(ON_HOST)
WALK = np.random.default_rng(0).normal(size=(70, 30, 20, 3)).cumsum(1).astype(np.float32)
OBSERVED, TARGETS = WALK[:, :15], WALK[:, 15:]
PREDICTIONS = TARGETS + np.random.default_rng(1).normal(size=TARGETS.shape).astype(np.float32)


@pytest.fixture(autouse=True)
def transfers(monkeypatch):
    """Counts the arrays sent to a card and fetched from one."""
    monkeypatch.setattr(devices, "is_accelerator", lambda device: device in CARDS)
    counts, put, asarray = collections.Counter(), jax.device_put, np.asarray

    def counted_put(arrays, *arguments, **options):
        placed = put(arrays, *arguments, **options)
        for before, after in zip(jax.tree.leaves(arrays), jax.tree.leaves(placed), strict=True):
            if devices.on_accelerator(after) and not devices.on_accelerator(before):
                counts.update(up=1, bytes_up=after.nbytes)
        return placed

    def counted_get(arrays):
        counts["down"] += any(map(devices.on_accelerator, jax.tree.leaves(arrays)))
        return jax.tree.map(asarray, arrays)

    def counted_asarray(array, *arguments, **options):
        counts["down"] += devices.on_accelerator(array)
        return asarray(array, *arguments, **options)

    monkeypatch.setattr(jax, "device_put", counted_put)
    monkeypatch.setattr(jax, "device_get", counted_get)
    monkeypatch.setattr(np, "asarray", counted_asarray)
    return counts


@pytest.fixture
def no_sequential_matcher(monkeypatch):
    monkeypatch.setattr("mhad_jax.pose.host.pairing._match_pairs", None)


def up(array, where=CARD):
    with jax.enable_x64(True):
        return jax.device_put(array, where)


def resident(where=CARD, found=FOUND):
    return pose.Predictions(found.image_ids, up(found.keypoints, where), up(found.scores, where))


def split_over_cards():
    return NamedSharding(jax.make_mesh((2,), ("data",), devices=CARDS), PartitionSpec("data"))


def assert_as_on_host(result):
    assert result.metrics == pytest.approx(ON_HOST.metrics, abs=1e-12)
    assert (result.counts, result.notes) == (ON_HOST.counts, ON_HOST.notes)
    np.testing.assert_allclose(result.precision, ON_HOST.precision, atol=1e-12)


def test_detections_on_a_card_stay_there(transfers, no_sequential_matcher):
    pose.evaluate(TRUTH, found := resident())
    transfers.clear()
    with jax.transfer_guard("disallow"), compilations() as seen:
        result = pose.evaluate(TRUTH, found)
    assert (transfers["up"], transfers["down"], seen) == (9 + 1, 1, [])  # The columns of the labels, and the positions.
    assert_as_on_host(result)
    with compilations() as seen:
        pose.evaluate(TRUTH, resident(found=FOUND.select(slice(260))))
    assert [each["fun_name"] for each in seen] == ["jit(_padded)"]


def test_detections_on_the_host_never_visit_a_card(transfers):
    with jax.default_device(CARD), jax.set_mesh(split_over_cards().mesh):
        assert_as_on_host(pose.evaluate(SAMPLE.truth(), FOUND))
    assert not +transfers


def test_sharded_flat_and_scattered_detections(no_sequential_matcher):
    with jax.set_mesh(split_over_cards().mesh):
        assert_as_on_host(result := pose.evaluate(TRUTH, resident(split_over_cards())))
    assert result.devices == 2
    flat = up(FOUND.keypoints.reshape(len(FOUND), -1))
    for scores in (FOUND.scores, up(FOUND.scores, OTHER_CARD)):
        assert_as_on_host(pose.evaluate(TRUTH, pose.Predictions(FOUND.image_ids, flat, scores)))


def test_a_result_from_a_card_is_checked_explained_and_analysed():
    assert pose.analyse(pose.evaluate(TRUTH, resident())) == ANALYSIS
    for cause, keypoints in {
        "detection 3 ": FOUND.keypoints * np.where(np.arange(280) == 3, np.nan, 1)[:, None, None],
        "0 to 1": FOUND.keypoints / 640,
        "complex": FOUND.keypoints + 0j,
    }.items():
        with pytest.raises(InputError, match=cause):
            pose.evaluate(TRUTH, pose.Predictions(FOUND.image_ids, up(keypoints), FOUND.scores))
    flagged = pose.Predictions(FOUND.image_ids, up(FOUND.keypoints * [1, 1, 0] + [0, 0, 2]), FOUND.scores)
    assert "every keypoint confidence is 2" in pose.evaluate(TRUTH, flagged).notes[-1]


def test_without_a_cpu_the_sequential_matcher_never_runs(monkeypatch, no_sequential_matcher):
    monkeypatch.setattr(devices, "host_devices", lambda: ())
    with accelerator_branches():
        assert_as_on_host(result := pose.evaluate(SAMPLE.truth(), FOUND))
    assert pose.analyse(result).by_limb_difference_count == ANALYSIS.by_limb_difference_count


def test_an_evaluator_keeps_batches_on_the_card(transfers, no_sequential_matcher):
    evaluator = pose.Evaluator(TRUTH)
    for rows in np.resize(np.arange(280)[::-1], (5, 64)):
        part = resident(found=FOUND.select(rows))
        evaluator.update(part.image_ids, part.keypoints, part.scores, detection_index=rows, mask=np.ones(64, bool))
    assert not transfers["down"]
    assert_as_on_host(evaluator.compute())
    assert transfers["down"] == 2  # The rows that were repeated, to compare them; and the scores.


@pytest.mark.parametrize("where", [lambda: CARD, split_over_cards])
def test_batches_of_many_sizes_compile_only_in_the_first_epoch(where, transfers, no_sequential_matcher):
    def epoch(sizes):
        evaluator = pose.Evaluator(TRUTH)
        for rows in np.split(np.arange(280), np.cumsum(sizes)):
            part = resident(where(), FOUND.select(rows))
            evaluator.update(part.image_ids, part.keypoints, part.scores)
        return evaluator.compute()

    assert_as_on_host(epoch([2, 30, 8, 30, 100]))
    with compilations() as seen:
        assert_as_on_host(epoch([30, 100, 2, 8, 30]))
    assert (seen, transfers["down"]) == ([], 2)


def test_cuda_tensors_come_in_by_dlpack(monkeypatch, transfers):
    torch = pytest.importorskip("torch")

    class CudaTensor(torch.Tensor):
        is_cuda = True

        def cpu(self):
            pytest.fail("copied through the host")

    from_dlpack = jax.dlpack.from_dlpack
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda tensor: jax.device_put(from_dlpack(tensor), CARD))

    def cuda(array):
        return torch.tensor(array, requires_grad=True).as_subclass(CudaTensor)

    found = pose.Predictions(FOUND.image_ids, cuda(FOUND.keypoints), cuda(FOUND.scores))
    assert (found.keypoints.devices(), found.scores.dtype) == ({CARD}, np.float64)
    assert_as_on_host(pose.evaluate(TRUTH, found))
    mse = motion.evaluate(cuda(PREDICTIONS), TARGETS).metrics["mse"]
    assert (mse, transfers["down"]) == (pytest.approx(np.square(PREDICTIONS - TARGETS).mean()), 2)


OPTIONS = [
    {},
    {"labels": {"n": np.arange(70) % 2}, "unit": "m", "prediction_unit": "cm"},
    {"by_joint": True, "metrics": ["pa_mpjpe", "mse"]},
    {"per_sequence": True, "joint_mask": np.arange(20) != 3},
]


def on_cpu(*arrays, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "is_accelerator", lambda device: False)
        return motion.evaluate(*arrays, **options)


def assert_same_tables(result, expected):
    for name in ("metrics", "at_frame", "by_joint", "by_label", "per_sequence"):
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, 1e-5), getattr(result, name), getattr(expected, name)
        )


@pytest.mark.parametrize("options", OPTIONS)
def test_motion_on_a_card_is_one_program_and_one_fetch(options, transfers):
    arrays = [up(array.transpose(0, 3, 1, 2)) for array in (PREDICTIONS, TARGETS, OBSERVED)]
    transfers.clear()
    with jax.transfer_guard("disallow"), compilations() as seen:
        result = motion.evaluate(*arrays[:2], observed=arrays[2], layout="NDTK", **options)
    assert (len(seen), transfers["up"], transfers["down"]) == (1, "joint_mask" in options, 1)
    assert_same_tables(result, on_cpu(PREDICTIONS, TARGETS, observed=OBSERVED, **options))


@pytest.mark.parametrize("where", [lambda: CARD, split_over_cards])
def test_numpy_arguments_go_to_the_card(where, transfers):
    predictions, observed = up(PREDICTIONS, where()), OBSERVED.astype(">f4")
    transfers.clear()
    result = motion.evaluate(predictions, TARGETS, observed=observed)
    assert (transfers["bytes_up"], transfers["down"]) == (TARGETS.nbytes + OBSERVED[:, -1].nbytes, 1)
    assert_same_tables(result, expected := on_cpu(PREDICTIONS, TARGETS, observed=OBSERVED))
    assert_same_tables(motion.evaluate(predictions, up(TARGETS, OTHER_CARD), observed=observed), expected)


def test_a_large_numpy_argument_goes_up_in_parts(transfers, monkeypatch):
    monkeypatch.setattr(devices, "_LARGE_UPLOAD_BYTES", TARGETS.nbytes)
    predictions = up(PREDICTIONS)
    transfers.clear()
    result = motion.evaluate(predictions, TARGETS, per_sequence=True)
    assert (transfers["up"], transfers["bytes_up"]) == (16, TARGETS.nbytes)
    assert_same_tables(result, on_cpu(PREDICTIONS, TARGETS, per_sequence=True))


@pytest.mark.parametrize("options", OPTIONS[1:])
def test_host_motion_goes_up_in_tiles(options, transfers, monkeypatch):
    expected = on_cpu(PREDICTIONS, TARGETS, observed=OBSERVED, **options)
    monkeypatch.setattr("mhad_jax.motion.passes.totals._SMALLEST_TILE_BYTES", 3600)
    monkeypatch.setattr("mhad_jax.motion.passes.totals._BUS_TILES", (16, 2))
    result = motion.evaluate(PREDICTIONS, TARGETS, observed=OBSERVED, **options)
    uploads = (
        3 * 4 + 2 + ("joint_mask" in options)
    )  # Three arrays in four tiles; the two small ones mark their padding.
    assert (transfers["up"], transfers["down"], result.devices) == (uploads, 1, 2)
    assert_same_tables(result, expected)


@pytest.mark.parametrize("on_card", [True, False])
def test_masks_and_sampled_futures_on_cards(on_card, transfers):
    mask, place = np.random.default_rng(0).random(TARGETS.shape[:3]) < 0.9, up if on_card else np.asarray
    options = {"metrics": ["mse", "n_mpjpe", "velocity_error", "pck"], "mask": mask, "unit": "m", "observed": OBSERVED}
    masked = motion.evaluate(place(PREDICTIONS), place(TARGETS), **options)
    assert masked.metrics == pytest.approx(on_cpu(PREDICTIONS, TARGETS, **options).metrics, 1e-5)
    samples = np.stack([PREDICTIONS, TARGETS + 0.1], 1)
    options = {"metrics": ["ade", "apd", "mmfde"], "observed": OBSERVED, "unit": "m", "multimodal_threshold": 9}
    sampled = motion.evaluate(place(samples), place(TARGETS), **options)
    assert sampled.metrics == pytest.approx(on_cpu(samples, TARGETS, **options).metrics, 1e-5)


def test_motion_on_a_card_is_checked_and_scaled_as_on_the_host():
    millimetres = (PREDICTIONS * 1000).astype(jnp.bfloat16)
    units = {"unit": "m", "prediction_unit": "mm"}
    assert_same_tables(motion.evaluate(up(millimetres), up(TARGETS), **units), on_cpu(millimetres, TARGETS, **units))
    spoiled = PREDICTIONS.copy()
    spoiled[5, 2] = np.nan
    for cause, arrays in {
        "another unit": (millimetres, TARGETS, None),
        "sequence 5, frame 2": (spoiled, TARGETS, None),
        "just before the targets": (PREDICTIONS, TARGETS, WALK),
        "complex": (PREDICTIONS + 0j, TARGETS, None),
        "bool": (PREDICTIONS > 0, TARGETS, None),
    }.items():
        predictions, targets, observed = up(arrays)
        with pytest.raises(InputError, match=cause):
            motion.evaluate(predictions, targets, observed=observed)
    assert motion.evaluate(up(np.full_like(TARGETS, 1e30)), up(TARGETS)).metrics["mse"] == pytest.approx(1e60)


@pytest.mark.parametrize("x64", [False, True])
def test_the_unrolled_alignment_is_the_looped_one(x64):
    with jax.enable_x64(x64):
        arrays = jnp.asarray(PREDICTIONS[:4], float), jnp.asarray(TARGETS[:4], float)
        looped = motion.pa_mpjpe(*arrays)
        with accelerator_branches():
            np.testing.assert_allclose(motion.pa_mpjpe(*arrays), looped, rtol=1e-12 if x64 else 1e-5)
