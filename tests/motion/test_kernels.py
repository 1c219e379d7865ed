import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from references import joint_errors

from mhad_jax import InputError, motion

METRICS = ["mse", "mpjpe", "pa_mpjpe"]


def pair(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(2, *shape)).astype(np.float32)


class WorkedByHand(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_one_joint_off_by_three_four(self):
        targets = np.zeros((1, 1, 2, 2), np.float32)
        predictions = np.array([[[[3, 4], [0, 0]]]], np.float32)
        np.testing.assert_allclose(self.variant(motion.mse)(predictions, targets), [25 / 4])
        np.testing.assert_allclose(self.variant(motion.mpjpe)(predictions, targets), [5 / 2])

    @chex.variants(with_jit=True, without_jit=True)
    def test_baselines(self):
        observed = np.array([0.0, 1, 3]).reshape(1, 3, 1, 1)
        np.testing.assert_array_equal(self.variant(motion.zero_velocity)(observed).ravel(), [3, 3, 3])
        np.testing.assert_array_equal(self.variant(motion.constant_velocity)(observed).ravel(), [5, 7, 9])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(6, 15, 20, 3), (3, 1, 5, 2), (2, 3, 6, 1)])
def test_any_shape_matches_float64(metric, shape):
    predictions, targets = pair(*shape)
    expected = joint_errors(metric, predictions, targets)
    for per, axes in {"sequence": (1, 2), "frame": 2, "joint": 1}.items():
        got = getattr(motion, metric)(predictions, targets, per=per)
        np.testing.assert_allclose(got, expected.mean(axes), rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_masked_joints_may_hold_nan(metric):
    predictions, targets = pair(4, 5, 8, 3)
    mask = np.arange(8) % 3 > 0
    expected = joint_errors(metric, predictions, targets, mask).mean((1, 2))
    targets[:, :, ~mask] = np.nan
    kernel = getattr(motion, metric)
    np.testing.assert_allclose(jax.vmap(kernel, (0, 0, None))(predictions, targets, mask), expected, rtol=1e-5)
    assert np.isfinite(jax.grad(lambda x: kernel(x, targets, mask).sum())(predictions)).all()
    assert np.isnan(kernel(predictions, targets, mask, per="joint")[:, ~mask]).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.slow
def test_gradients_are_right_and_finite_at_zero_error(metric):
    kernel = getattr(motion, metric)
    predictions, targets = pair(2, 2, 6, 3)
    for same in (targets, np.zeros_like(targets)):
        assert np.isfinite(jax.grad(lambda x, y: kernel(x, y).sum())(same, same)).all()
    with jax.enable_x64(True):
        check_grads(kernel, (jnp.asarray(predictions, float), jnp.asarray(targets, float)), order=1)


def test_alignment_undoes_a_similarity_but_not_a_mirror():
    targets = pair(5, 2, 20, 3)[0]
    turn = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]], np.float32)
    assert motion.pa_mpjpe(3 * targets @ turn + 7, targets).max() < 1e-5
    assert motion.pa_mpjpe(targets * np.float32([-1, 1, 1]), targets).min() > 0.5


@pytest.mark.parametrize("flattening", [[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1e-3, 1e-3], [1e4, 1e4, 1e4]])
@pytest.mark.parametrize("side", [0, 1])
def test_alignment_of_planes_lines_and_points(flattening, side):
    arrays = pair(40, 2, 7, 3).astype(np.float64)
    arrays[side] = arrays[side] * flattening @ np.linalg.qr(pair(3, 3)[0].astype(np.float64))[0]
    expected = joint_errors("pa_mpjpe", *arrays).mean((1, 2))
    np.testing.assert_allclose(motion.pa_mpjpe(*arrays), expected, rtol=1e-4, atol=1e-6)
    with jax.enable_x64(True):
        np.testing.assert_allclose(motion.pa_mpjpe(*arrays), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.int16, jnp.bfloat16])
def test_narrow_types_do_not_overflow(dtype):
    ones = np.ones((1, 2, 2, 3))
    np.testing.assert_allclose(motion.mse((ones * 24576).astype(dtype), (ones * -24576).astype(dtype)), 49152.0**2)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(InputError, match="one shape"):
        motion.metrics.mean_error(motion.metrics.MSE, np.zeros((1, 3, 4, 3)), np.zeros((5, 3, 4, 3)), None, "sequence")


def test_only_mse_takes_more_than_three_coordinates():
    predictions, targets = pair(2, 3, 17, 243)
    np.testing.assert_allclose(motion.mse(predictions, targets), np.square(predictions - targets).mean((1, 2, 3)), 1e-5)
    for kernel in (motion.mpjpe, motion.pa_mpjpe, motion.align):
        with pytest.raises(InputError, match="three coordinates"):
            kernel(predictions, targets)


@pytest.mark.parametrize("metric", METRICS)
def test_a_weight_counts_a_joint_that_many_times(metric):
    predictions, targets = pair(4, 5, 6, 3)
    times = np.array([2, 0, 1, 3, 1, 1])
    expected = joint_errors(metric, predictions, targets, np.repeat(np.arange(6), times)).mean((1, 2))
    targets[:, :, 1] = np.nan
    kernel, weights = getattr(motion, metric), times / np.float32(40)
    np.testing.assert_allclose(kernel(predictions, targets, weights), expected, rtol=1e-5)
    state = motion.MotionAccumulator.empty(5, [metric]).update(predictions, targets, joint_mask=weights)
    np.testing.assert_allclose(state.compute()[metric], expected.mean(), rtol=1e-5)
    assert np.isnan(kernel(predictions, targets, -weights)).all()
