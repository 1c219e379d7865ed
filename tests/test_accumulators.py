import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from references import accelerator_branches, awkward_scenes, joint_errors, licc_by_loops

from mhad_jax import InputError, motion, pose
from mhad_jax.core.accumulation import Total
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.flax_metrics import AccumulatorMetric

SAMPLE = synthetic_poses(21, "inclusive", results_per_image=6)
TRUTH = SAMPLE.truth()
STORED = pose.prediction_batch(TRUTH, SAMPLE.predictions())
PREDICTIONS, TARGETS, OBSERVED = np.random.default_rng(0).normal(size=(3, 24, 15, 5, 3)).astype(np.float32)


def with_results(batches, stored=STORED):
    return [(batch, *(array[batch.image_index] for array in stored)) for batch in batches]


def accumulate(batches, state=None):
    return functools.reduce(
        lambda state, batch: state.update(*batch), batches, state or pose.PoseAccumulator.empty(21, "inclusive")
    )


def stack(items):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *items)


def assert_identical(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def assert_scores_as(computed, result, tolerance):
    for name, expected in result.metrics.items():
        if name.startswith("ap_crowd"):  # Padded batches have no crowdIndex.
            continue
        np.testing.assert_allclose(
            computed[name], np.nan if expected is None else expected, atol=tolerance, err_msg=name
        )
    np.testing.assert_allclose(computed["precision"], result.precision[:, :, 0], atol=tolerance)
    np.testing.assert_allclose(computed["recall"], result.recall[:, 0], atol=tolerance)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("x64, tolerance", [(False, 1e-6), (True, 1e-14)])
def test_pose_accumulator_equals_evaluate(seed, x64, tolerance, write_json):
    labels, results = awkward_scenes(seed, keypoints=25, images=21)
    truth = pose.read_ground_truth(write_json("gt.json", labels), "inclusive")
    found = pose.read_predictions(write_json("dt.json", results))
    # Worst first, but with ties in their order, and more results than count.
    stored = pose.prediction_batch(truth, found, max_results=30)
    order = np.argsort(stored.scores, axis=1, kind="stable")
    stored = [array[np.arange(21)[:, None], order] for array in stored]
    with jax.enable_x64(x64):
        computed = accumulate(with_results(pose.truth_batches(truth, 8), stored)[::-1]).compute()
    assert_scores_as(computed, pose.evaluate(truth, found), tolerance)


@pytest.mark.slow
def test_order_batching_and_repeats_change_nothing():
    tied = STORED._replace(scores=STORED.scores.round(1))
    whole = accumulate(with_results(pose.truth_batches(TRUTH, 21), tied))
    ids = np.random.default_rng(0).permutation(np.concatenate([SAMPLE.image_ids, SAMPLE.image_ids[:9]]))
    batches = with_results(pose.truth_batches(TRUTH, 8, image_ids=ids), tied)
    parts = [accumulate([batch]) for batch in batches]
    for state in (
        accumulate(batches),
        stack(parts).merge_stacked(),
        parts[3].merge(parts[1]).merge(parts[0].merge(parts[2])),
    ):
        assert_identical(state.compute(), whole.compute())
    assert whole.compute()["images"] == 21


def test_visits_that_disagree_resolve_the_same_in_any_order():
    first = with_results(pose.truth_batches(TRUTH, 8))
    second = with_results(pose.truth_batches(TRUTH, 8), STORED._replace(keypoints=STORED.keypoints + 3))
    assert_identical(accumulate(first + second), accumulate(second + first))
    assert_identical(accumulate(first + second), accumulate(second).merge(accumulate(first)))


@pytest.mark.slow
def test_an_image_split_over_rows_is_an_error_and_a_rounded_repeat_is_not():
    batches = pose.truth_batches(TRUTH, 8)
    halves = [STORED._replace(mask=STORED.mask & (np.arange(20) % 2 == half)) for half in (0, 1)]
    single = [STORED._replace(mask=STORED.mask & (np.arange(20) == i), scores=STORED.scores * 0 + 1) for i in (0, 1)]
    for parts in (halves, single):
        state = accumulate(with_results(batches, parts[0])).merge(accumulate(with_results(batches, parts[1])))
        with pytest.raises(InputError, match="DetectionAccumulator"):
            state.compute()
        assert np.isnan(jax.jit(pose.PoseAccumulator.compute)(state)["ap"])
    rounded = STORED._replace(keypoints=STORED.keypoints.astype(np.float16).astype(float), scores=STORED.scores + 1e-4)
    computed = accumulate(with_results(batches) + with_results(batches, rounded)).compute()
    assert computed["ap"] == pytest.approx(pose.evaluate(TRUTH, SAMPLE.predictions()).metrics["ap"], abs=0.01)


@pytest.mark.parametrize("people_per_image, largest", [(1, 40), (3, 12), (12, 0)])
@pytest.mark.slow
def test_any_share_of_padding_gives_evaluates_figure(people_per_image, largest):
    sample = synthetic_poses(21, "inclusive", people_per_image=people_per_image + largest / 21, results_per_image=6)
    sample.people["image_ids"][:largest] = sample.image_ids[0]
    truth, found = sample.truth(), sample.predictions()
    batches = with_results(pose.truth_batches(truth, 21), pose.prediction_batch(truth, found))
    assert_scores_as(accumulate(batches).compute(), pose.evaluate(truth, found), 1e-6)


@pytest.mark.slow
def test_the_pose_accumulator_as_an_accelerator_runs_it():
    with accelerator_branches():
        stored = pose.prediction_batch(TRUTH, SAMPLE.predictions(), max_results=4)
        batches = with_results(pose.truth_batches(TRUTH, 8), stored)
        computed = accumulate(batches, pose.PoseAccumulator.empty(21, "inclusive", 4)).compute()
    assert_scores_as(computed, pose.evaluate(TRUTH, SAMPLE.predictions(), max_results=4), 1e-6)


@pytest.mark.slow
def test_scan_and_vmap_over_checkpoints_trace_once():
    batches, traces = with_results(pose.truth_batches(TRUTH, 8)), []

    @jax.jit
    def step(state, batch):
        traces.append(None)
        return state.update(*batch)

    stepped = functools.reduce(step, batches, pose.PoseAccumulator.empty(21, "inclusive"))
    assert len(traces) == 1 and not batches[-1][0].mask.all()

    def run(shift):
        def body(state, batch):
            return state.update(batch[0], batch[1] + shift, *batch[2:]), None

        return jax.lax.scan(body, pose.PoseAccumulator.empty(21, "inclusive"), stack(batches))[0]

    both = jax.jit(jax.vmap(run))(jnp.array([0.0, 4000.0])).compute()
    assert both["ap"].tolist() == pytest.approx([float(stepped.compute()["ap"]), 0])


@pytest.mark.parametrize("fault", ["overflowed", "invalid"])
def test_faults_never_give_a_plausible_number(fault):
    stored = (
        STORED._replace(scores=np.where(STORED.scores > 0.7, np.nan, STORED.scores)) if fault == "invalid" else STORED
    )
    empty = pose.PoseAccumulator.empty(20 if fault == "overflowed" else 21, "inclusive")
    state = empty.merge(accumulate(with_results(pose.truth_batches(TRUTH, 8), stored), empty))
    with pytest.raises(InputError):
        state.compute()
    computed = jax.jit(pose.PoseAccumulator.compute)(state)
    assert computed[fault] and np.isnan(computed["ap"]) and np.isnan(computed["licc"])


def test_an_accumulator_of_another_schema_or_precision_is_refused():
    (batch,) = with_results(pose.truth_batches(TRUTH, 21))
    with pytest.raises(InputError, match="truth.schema"):
        pose.PoseAccumulator.empty(21, "body25").update(*batch)
    with jax.enable_x64(True):
        state = pose.PoseAccumulator.empty(21, "inclusive")
    with pytest.raises(InputError, match="64-bit"):
        state.compute()
    nothing = pose.PoseAccumulator.empty(21, "inclusive").update(batch[0], *(array[:, :0] for array in batch[1:]))
    assert nothing.compute()["ap"] == 0


def test_padding_may_hold_nan():
    clean = with_results(pose.truth_batches(TRUTH, 8))
    spoiled = [
        (truth, np.where(mask[..., None, None], poses, np.nan), np.where(mask, scores, np.nan), mask, boxes)
        for truth, poses, scores, mask, boxes in clean
    ]
    assert_identical(accumulate(spoiled).compute(), accumulate(clean).compute())


def test_empty_accumulators_give_nan():
    assert np.isnan(motion.MotionAccumulator.empty().compute()["mse"])
    assert np.isnan(pose.LiccAccumulator.empty().compute()["licc"])
    assert all(np.isnan(pose.PoseAccumulator.empty(21, "inclusive").compute()[name]) for name in ("ap", "ar", "licc"))


def test_states_of_other_settings_do_not_merge():
    with pytest.raises(InputError, match="same settings"):
        motion.MotionAccumulator.empty(1).merge(motion.MotionAccumulator.empty(15))


def test_motion_accumulator_skips_padding():
    metrics, mask, joints = ("mse", "mpjpe", "pa_mpjpe"), np.arange(24) < 19, np.arange(5) != 1
    padded = np.where(mask[:, None, None, None], PREDICTIONS, np.nan)

    def update(predictions, targets, observed, mask):
        return motion.MotionAccumulator.empty(15, metrics).update(
            predictions, targets, observed=observed, mask=mask, joint_mask=joints
        )

    batches = [array.reshape(3, 8, *array.shape[1:]) for array in (padded, TARGETS, OBSERVED, mask)]
    computed = jax.jit(lambda *arrays: jax.vmap(update)(*arrays).merge_stacked().compute())(*batches)
    for metric in metrics:
        errors = joint_errors(metric, PREDICTIONS[:19], TARGETS[:19], joints)
        np.testing.assert_allclose(computed[metric], errors.mean(), rtol=1e-6)
        np.testing.assert_allclose(computed[f"{metric}_at_frame"], errors.mean((0, 2)), rtol=1e-6)
    assert computed["windows"] == 19
    assert computed["zero_velocity_mse"] == pytest.approx(np.square(OBSERVED[:, -1:] - TARGETS)[:19, :, joints].mean())


def test_ten_billion_sequences_lose_nothing():
    one = motion.MotionAccumulator.empty().update(PREDICTIONS[:1], TARGETS[:1])
    batch = jax.lax.fori_loop(1, 10_007, lambda _, state: state.merge(one), one)
    total = jax.lax.fori_loop(1, 1_000_003, lambda _, state: state.merge(batch), batch)
    assert float(total.windows.high) + float(total.windows.low) == 10_007 * 1_000_003
    assert total.compute()["mse"] == pytest.approx(float(one.compute()["mse"]), rel=3e-7)
    assert np.isnan(total.compute()["zero_velocity_mse"])
    odd = Total.zeros().add(jnp.int32(2**30 + 1))
    assert float(odd.high) + float(odd.low) == 2**30 + 1


def test_licc_accumulator_matches_plain_loops():
    rng = np.random.default_rng(0)
    confidences, visibility, matched = rng.random((20, 25)), rng.integers(0, 3, (20, 25)), rng.random(20) < 0.8
    halves = [
        pose.LiccAccumulator.empty().update(confidences, visibility, matched=matched, mask=np.arange(20) % 2 == i)
        for i in (0, 1)
    ]
    expected = licc_by_loops((v, c if m else None) for v, c, m in zip(visibility, confidences, matched, strict=True))
    computed = halves[0].merge(halves[1]).compute()
    assert {name: computed[name] for name in expected} == pytest.approx(expected)


def test_multimetric_updates_and_resets():
    metrics = nnx.MultiMetric(
        motion=AccumulatorMetric(motion.MotionAccumulator.empty(), "targets", predictions="output")
    )
    step = nnx.jit(lambda metrics, output: metrics.update(output=output, targets=TARGETS, unrelated=1))
    step(metrics, TARGETS + 1)
    step(metrics, TARGETS + 3)
    assert metrics.compute()["motion"]["mse"] == pytest.approx(5)
    metrics.reset()
    assert np.isnan(metrics.compute()["motion"]["mse"])


def whole_pose_step(truth, *results):
    empty = pose.PoseAccumulator.empty(21, "inclusive")
    return empty.update(truth, *results).merge(empty).compute()


def whole_motion_step(predictions, targets):
    empty = motion.MotionAccumulator.empty(15, ("mse", "mpjpe", "pa_mpjpe"))
    return empty.update(predictions, targets, observed=motion.constant_velocity(targets)).merge(empty).compute()


EXPORTED = {
    "pose accumulator": (whole_pose_step, with_results(pose.truth_batches(TRUTH, 4))[0]),
    "motion accumulator": (whole_motion_step, (PREDICTIONS, TARGETS)),
    "score": (pose.score, (TRUTH.on_device(), np.zeros(9, np.int32), np.ones((9, 25, 3)), np.ones(9))),
    "detection accumulator": (
        lambda labels, *x: pose.DetectionAccumulator.empty(9, "inclusive").update(x[0], *x).compute(labels),
        (TRUTH.on_device(), np.arange(9), np.ones((9, 25, 3)), np.ones(9)),
    ),
    "licc accumulator": (lambda c, v: pose.LiccAccumulator.empty().update(c, v).compute(), np.ones((2, 3, 25))),
    **{name: (getattr(motion, name), (PREDICTIONS, TARGETS)) for name in ("mse", "mpjpe", "pa_mpjpe", "align")},
    "pa_mpjpe gradient": (jax.grad(lambda x, y: motion.pa_mpjpe(x, y).sum()), (PREDICTIONS, TARGETS)),
    "oks": (pose.oks, (np.ones((4, 17, 2)), np.ones((4, 17, 3)), np.ones(4), np.ones(17), np.ones((4, 4)))),
    "greedy_match": (pose.greedy_match, (np.ones((4, 3)),)),
    "precision_recall": (pose.precision_recall, (np.ones(5, bool), np.ones(5, bool), 3)),
    "licc": (pose.licc, np.ones((2, 3, 25))),
}


@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.slow
def test_lowers_for_accelerators_without_float64_or_callbacks(name, platform):
    function, arguments = EXPORTED[name]
    module = jax.export.export(jax.jit(function), platforms=[platform])(
        *jax.tree.map(jnp.asarray, tuple(arguments))
    ).mlir_module()
    assert not re.search(r"[<x]f64>|custom_call @\w*callback", module)


@pytest.mark.slow
def test_float32_stays_close_on_the_real_files(real_data):
    paths = sorted((real_data / "keypoints").glob("*/model*.json"))
    assert paths
    for path in paths:
        truth, found = pose.read_ground_truth(path.with_name("truth.json")), pose.read_predictions(path)
        batches = with_results(pose.truth_batches(truth, len(truth.images)), pose.prediction_batch(truth, found))
        computed = accumulate(batches, pose.PoseAccumulator.empty(len(truth.images), truth.schema)).compute()
        assert_scores_as(computed, pose.evaluate(truth, found), 1e-6)
