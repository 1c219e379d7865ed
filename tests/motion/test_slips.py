"""Each guard against the slip that it names, and against honest work that looks like it."""

import jax.numpy as jnp
import numpy as np
import pytest

from mhad_jax import InputError, motion

RNG = np.random.default_rng(0)
WALK = (
    RNG.normal(0, 2, (12, 1, 1, 3)) + RNG.normal(0, 0.3, (1, 1, 9, 3)) + RNG.normal(0, 0.01, (12, 14, 9, 3)).cumsum(1)
).astype(np.float32)
OBSERVED, TARGETS = WALK[:, :6], WALK[:, 6:]
PREDICTIONS = TARGETS + RNG.normal(0, 0.04, TARGETS.shape).astype(np.float32)
DISTANCES = np.linalg.norm(np.float64(PREDICTIONS) - TARGETS, axis=-1)


def test_a_confidence_is_not_taken_for_depth():
    predictions, targets = PREDICTIONS.copy(), TARGETS.copy()
    predictions[..., 2], targets[..., 2] = RNG.random(DISTANCES.shape), 1
    with pytest.raises(InputError, match="confidence"):
        motion.evaluate(predictions, targets)
    assert motion.evaluate(predictions, targets, layout="NTKD").metrics["mpjpe"] > 0.4
    targets[..., 2] = RNG.random(DISTANCES.shape)
    assert motion.evaluate(predictions, targets).metrics["mpjpe"] > 0.3
    with pytest.raises(InputError, match="confidence"):
        motion.evaluate(*(each * np.reshape([200, 200, 1], (1, 1, 1, 3)) for each in (predictions, targets)))


def test_observed_joints_in_another_order():
    with pytest.raises(InputError, match="joints are in another order"):
        motion.evaluate(PREDICTIONS, TARGETS, observed=OBSERVED[:, :, ::-1])


@pytest.mark.parametrize("frames", [np.arange(14) % 5, np.arange(1, 15) // 2], ids=["periodic", "doubled"])
def test_frames_that_come_again_are_not_an_overlap(frames):
    observed, targets = np.split(WALK[:, frames], [6], 1)
    expected = np.square(targets - observed[:, -1:]).mean()
    assert motion.evaluate(None, targets, observed=observed).metrics["mse"] == pytest.approx(expected, 1e-5)


def test_targets_that_span_one_period_are_not_an_overlap():
    swing = WALK[:, :1] + np.sin(np.arange(14) * np.pi / 4 + RNG.uniform(0, 6, (12, 1)))[..., None, None]
    assert motion.evaluate(None, swing[:, 6:], observed=swing[:, :6]).metrics["mse"] == pytest.approx(1, 0.3)
    with pytest.raises(InputError, match="one of theirs"):
        motion.evaluate(None, swing[:, 6:12], observed=swing[:, :12])


def test_a_users_metric_follows_what_it_reads_from_outside():
    def within(predicted, true):
        return jnp.linalg.norm(predicted - true, axis=-1) < threshold

    metric = motion.Metric("within", within)
    for threshold in (0.05, 0.1):
        found = motion.evaluate(PREDICTIONS, TARGETS, metrics=[metric]).metrics["within"]
        assert found == pytest.approx((threshold > DISTANCES).mean())


def test_a_users_metric_that_masks_or_jit_would_spoil():
    def centred(predicted, true):
        return jnp.abs(predicted - true - (predicted - true).mean(-2, keepdims=True)).sum(-1)

    metrics, lengths = [motion.Metric("centred", centred, "cm2")], np.arange(12) % 8 + 1
    with pytest.raises(InputError, match="mixes joints"):
        motion.evaluate(PREDICTIONS, TARGETS, metrics=metrics, joint_mask=np.arange(9) > 2)
    expected = 1e4 * np.asarray(centred(PREDICTIONS, TARGETS))[np.arange(8) < lengths[:, None]].mean()
    result = motion.evaluate(PREDICTIONS, TARGETS, metrics=metrics, lengths=lengths, unit="m")
    assert result.metrics["centred"] == pytest.approx(expected, 1e-5)
    with pytest.raises(InputError, match="`root` of its own"):
        motion.evaluate(PREDICTIONS, TARGETS, metrics=[motion.Metric("own", centred, root=1)], root=2)
    with pytest.raises(InputError, match="write it with jax"):
        motion.evaluate(PREDICTIONS, TARGETS, metrics=[motion.Metric("own", lambda p, t: np.hypot(p, t)[..., 0])])


def test_an_accumulators_float_mask_holds_weights():
    weights = np.linspace(0, 1, 12) ** 2
    scores = motion.MotionAccumulator.empty(8).update(PREDICTIONS, TARGETS, mask=weights).compute()
    assert scores["windows"] == 11
    assert scores["mpjpe"] == pytest.approx(np.average(DISTANCES.mean((1, 2)), weights=weights), 1e-5)


def test_kernels_read_every_kind_of_array():
    expected = motion.zero_velocity(OBSERVED)  # After such a call, `jit` reads the other byte order as this one.
    np.testing.assert_array_equal(motion.zero_velocity(OBSERVED.astype(OBSERVED.dtype.newbyteorder())), expected)
    with pytest.raises(InputError, match="masked entries"):
        motion.mpjpe(PREDICTIONS, np.ma.masked_less(TARGETS, 0))
    tensor = pytest.importorskip("torch").tensor(PREDICTIONS, requires_grad=True)
    np.testing.assert_array_equal(motion.zero_velocity(tensor)[:, 0], PREDICTIONS[:, -1])
    assert motion.evaluate(list(tensor), TARGETS).metrics["mpjpe"] == pytest.approx(DISTANCES.mean(), 1e-5)
