"""A model's batches, through `DetectionAccumulator` and `Evaluator`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from references import awkward_scenes, flat_arrays, pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.flax_metrics import AccumulatorMetric

SAMPLE = synthetic_poses(20, "inclusive", results_per_image=6)
SAMPLE.results["scores"][:] = SAMPLE.results["scores"].round(1)
TRUTH, FOUND = SAMPLE.truth(), SAMPLE.predictions()
LABELS, EXPECTED = TRUTH.on_device(), pose.evaluate(TRUTH, FOUND)
COLUMNS = np.arange(120), *flat_arrays(TRUTH, FOUND)[0][:3]
CROPS = np.resize(np.random.default_rng(0).permutation(120), (9, 16))
EMPTY = pose.DetectionAccumulator.empty(130, "inclusive")


def batch(rows):
    return [column[rows] for column in COLUMNS]


def accumulate(batches, state=EMPTY):
    return functools.reduce(lambda state, arrays: state.update(*arrays), batches, state)


@pytest.mark.slow
def test_order_batching_and_repeats_change_nothing():
    whole = EMPTY.update(*COLUMNS).compute(LABELS)
    assert {name: whole[name] for name in EXPECTED.metrics} == pytest.approx(EXPECTED.metrics, abs=1e-6)
    assert whole["detections"] == 120
    stacked = jax.vmap(EMPTY.update)(*batch(CROPS))
    scanned = jax.lax.scan(lambda state, arrays: (state.update(*arrays), None), EMPTY, batch(CROPS[::-1]))[0]
    halves = accumulate(map(batch, CROPS[4:])).merge(accumulate(map(batch, CROPS[:4])))
    for state in (stacked.merge_stacked(), scanned, halves):
        jax.tree.map(np.testing.assert_array_equal, state.compute(LABELS), whole)
    assert stacked.compute(LABELS)["detections"].tolist() == [16] * 9


def test_a_repeat_that_differs_by_rounding_counts_once_in_any_order():
    rounded = *COLUMNS[:2], COLUMNS[2].astype(jnp.bfloat16).astype(float), COLUMNS[3] * (1 + 1e-6)
    first, second = (accumulate(visits).compute(LABELS) for visits in ([COLUMNS, rounded], [rounded, COLUMNS]))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    assert first["detections"] == 120


def test_padding_may_hold_anything_and_nothing_seen_is_nan():
    mask = np.arange(16) < 9
    junk = [
        np.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, fill)
        for x, fill in zip(batch(CROPS[0]), (-1, 999, np.nan, np.nan), strict=True)
    ]
    padded, clean = EMPTY.update(*junk, mask), EMPTY.update(*batch(CROPS[0]), mask)
    jax.tree.map(np.testing.assert_array_equal, padded, clean)
    assert padded.compute(LABELS)["detections"] == 9
    assert np.isnan(EMPTY.compute(LABELS)["ap"])


@pytest.mark.parametrize(
    "flag, cause, edit",
    [
        ("overflowed", "capacity of 130", lambda number, *rest: (number + 20, *rest)),
        ("conflicting", "same detection_index", lambda number, *rest: (number % 16, *rest)),
        ("conflicting", "same detection_index", lambda number, index, *rest: (index, index, *rest)),
        (
            "conflicting",
            "same detection_index",
            lambda *x: [
                np.concatenate(pair) for pair in zip(x, (*x[:2], x[2][:, TRUTH.schema.mirrored], x[3]), strict=True)
            ],
        ),
        ("invalid", "mask", lambda *arrays: (*arrays, np.where(arrays[0] < 100, 0, -np.inf))),
        ("normalised", "0 to 1", lambda *x: (*x[:2], x[2] / 640, x[3])),
        ("unlisted", "image_index", lambda number, index, *rest: (number, index + 1, *rest)),
        ("invalid", "NaN", lambda *rest: (*rest[:3], np.where(rest[3] > 0.7, np.nan, rest[3]))),
    ],
)
@pytest.mark.slow
def test_faults_never_give_a_plausible_number(flag, cause, edit):
    state = EMPTY.merge(EMPTY.update(*edit(*COLUMNS)))
    with pytest.raises(InputError, match=cause):
        state.compute(LABELS)
    scores = jax.jit(pose.DetectionAccumulator.compute)(state, LABELS)
    assert scores[flag] and np.isnan(scores["ap"]) and np.isnan(scores["licc"])


@pytest.mark.slow
def test_several_categories_need_their_index(write_json):
    labels, results = awkward_scenes(0, categories=3)
    truth = pose.read_ground_truth(write_json("gt.json", labels), "coco")
    found = pose.read_predictions(write_json("dt.json", results))
    arrays, keywords = flat_arrays(truth, found)
    update = functools.partial(pose.DetectionAccumulator.empty(len(found)).update, np.arange(len(found)), *arrays)
    assert update(**keywords).compute(truth.on_device())["ap"] == pytest.approx(pycocotools(labels, results).stats[0])
    with pytest.raises(InputError, match="category_index"):
        update().compute(truth.on_device())


def test_as_a_flax_metric():
    names = "detection_index", "index", "keypoints", "scores"
    metrics = nnx.MultiMetric(pose=AccumulatorMetric(EMPTY, *names, compute_with=LABELS))
    step = nnx.jit(lambda metrics, arrays: metrics.update(**dict(zip(names, arrays, strict=True))))
    for rows in CROPS:
        step(metrics, batch(rows))
    assert metrics.compute()["pose"]["ap"] == pytest.approx(EXPECTED.metrics["ap"], abs=1e-6)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_evaluator_copies_buffers_that_a_loop_reuses(library):
    convert = functools.partial(pytest.importorskip(library).asarray, copy=True)
    evaluator, arrays = pose.Evaluator(TRUTH), (FOUND.image_ids, FOUND.keypoints, FOUND.scores)
    buffers = [convert(array[:8]) for array in arrays]
    for start in range(0, 120, 8):
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer[:] = convert(array[start : start + 8])
        evaluator.update(*buffers)
    assert (evaluator.compute().metrics, evaluator.compute().counts) == (EXPECTED.metrics, EXPECTED.counts)
    evaluator.reset()
    assert (len(evaluator), evaluator.compute().metrics["ap"]) == (0, 0)


def test_an_evaluator_takes_an_image_at_a_time_empty_ones_and_padding():
    evaluator = pose.Evaluator(TRUTH, max_results=3)
    for image in SAMPLE.image_ids:
        own = FOUND.select(FOUND.image_ids == image)
        evaluator.update(image, jnp.asarray(own.keypoints), own.scores)
        evaluator.update(image, np.zeros((0, 25, 3)), np.zeros(0))
    evaluator.update([-1, -1], np.full((2, 25, 3), np.nan), [1, 1], mask=[False, False])
    assert evaluator.compute().metrics == pose.evaluate(TRUTH, FOUND, max_results=3).metrics


def test_an_evaluator_counts_numbered_repeats_once_and_refuses_what_does_not_fit():
    evaluator = pose.Evaluator(TRUTH)
    for rows in CROPS:
        evaluator.update(FOUND.image_ids[rows], FOUND.keypoints[rows], FOUND.scores[rows], detection_index=rows)
    with pytest.raises(InputError, match="does not list"):
        evaluator.update([0], FOUND.keypoints[:1], [1])
    with pytest.raises(InputError, match="shape"):
        evaluator.update(FOUND.image_ids[:1], FOUND.keypoints[:1, :, :2], [1])
    assert evaluator.compute().metrics == EXPECTED.metrics
    with pytest.raises(InputError, match="NaN"):
        evaluator.update(FOUND.image_ids[:1], FOUND.keypoints[:1], [np.nan])
    with pytest.raises(InputError, match="max_dets"):
        pose.Evaluator(TRUTH, max_dets=3)
    evaluator.update(FOUND.image_ids[:1], FOUND.keypoints[:1] + 200, FOUND.scores[:1], detection_index=[0])
    with pytest.raises(InputError, match="same detection_index"):
        evaluator.compute()
