"""The metrics of one predicted future. Each has a value for each joint, a `Metric`, and a public kernel.

A sequence is (T frames, K joints, D coordinates), and any leading axes are batch axes. Errors are in the arrays' own
unit. `per` chooses what is kept: "sequence" gives (...), "frame" (..., T) and "joint" (..., K).

`joint_mask` is true for joints that count and broadcasts against (..., T, K). Floats are weights: a joint of weight 2
counts as two would. Masked joints may hold anything, NaN included. A mean over no joints, or with a negative weight,
is NaN.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import fence, safe_sqrt
from mhad_jax.motion import sampled
from mhad_jax.motion.kernels.errors import Metric, mean_error
from mhad_jax.motion.kernels.procrustes import squares_after_alignment
from mhad_jax.motion.kernels.shapes import check_coordinates, weighted

Per = Literal["sequence", "frame", "joint"]
Sequences = Real[ArrayLike, "*batch T K D"]
JointMask = Shaped[ArrayLike, "..."] | None
Errors = Float[Array, "..."]
_FEW_COORDINATES = 3


def _squared_distances(predicted: Array, true: Array) -> Array:
    """A few coordinates are added one by one, which on CPU is twice as fast as a sum over so short an axis."""
    if not 0 < true.shape[-1] <= _FEW_COORDINATES:
        return jnp.square(predicted - true).sum(-1)
    return functools.reduce(jnp.add, (jnp.square(predicted[..., i] - true[..., i]) for i in range(true.shape[-1])))


def _mean_squares(predicted: Array, true: Array) -> Array:
    return _squared_distances(predicted, true) / true.shape[-1]


def _summed_mean_squares(predicted: Array, true: Array, weights: Array | None, axes: tuple[int, ...]) -> Array:
    squares = weighted(jnp.square(predicted - true), None if weights is None else weights[..., None])
    outer_axes = tuple(axis - 1 for axis in axes)
    if -1 in axes:
        return fence(squares.sum((*outer_axes, -1))) / true.shape[-1]
    # Summing axes that are not neighbours in one step is three times slower on CPU.
    return fence(fence(squares.sum(outer_axes)).sum(-1)) / true.shape[-1]


def _distances(predicted: Array, true: Array) -> Array:
    check_coordinates(true.shape)
    return safe_sqrt(_squared_distances(predicted, true))


def _aligned_distances(predicted: Array, true: Array, joint_mask: Array | None) -> Array:
    check_coordinates(true.shape)
    return safe_sqrt(squares_after_alignment(predicted, true, joint_mask))


def _scaled_distances(predicted: Array, true: Array, joint_mask: Array | None) -> Array:
    overlap, size = (weighted((predicted * x).sum(-1), joint_mask).sum(-1) for x in (true, predicted))
    return _distances(predicted * (overlap / jnp.where(size == 0, 1, size))[..., None, None], true)


def _distances_of_differences(predicted: Array, true: Array, order: int) -> Array:
    change = jnp.diff(predicted - true, order, axis=-3)
    return _distances(change, jnp.zeros_like(change))


def _hits(predicted: Array, true: Array, pck_threshold: float) -> Array:
    distances = _distances(predicted, true)
    return jnp.where(jnp.isfinite(distances), distances <= pck_threshold, jnp.nan)


MSE = Metric("mse", _mean_squares, "cm²", title="MSE", total=_summed_mean_squares)
MPJPE = Metric("mpjpe", _distances, "mm", title="MPJPE")
PA_MPJPE = Metric("pa_mpjpe", _aligned_distances, "mm", title="PA-MPJPE", takes=("joint_mask",))
ROOT_MPJPE = dataclasses.replace(MPJPE, name="root_mpjpe", title="Root-relative MPJPE", is_root_relative=True)
N_MPJPE = Metric("n_mpjpe", _scaled_distances, "mm", title="N-MPJPE", takes=("joint_mask",))
VELOCITY, ACCELERATION = (
    Metric(
        f"{name}_error",
        functools.partial(_distances_of_differences, order=lag),
        unit,
        title=f"{name.title()} error",
        lag=lag,
    )
    for name, unit, lag in (("velocity", "mm/frame", 1), ("acceleration", "mm/frame²", 2))
)
PCK = Metric("pck", _hits, "fraction", higher_is_better=True, title="3D PCK", takes=("pck_threshold",))
METRICS = {
    each.name: each
    for each in (MSE, MPJPE, PA_MPJPE, ROOT_MPJPE, N_MPJPE, VELOCITY, ACCELERATION, PCK, *sampled.METRICS)
}


def chosen_metrics(metrics: Iterable[str | Metric] | str | Metric) -> tuple[Metric, ...]:
    listed = [metrics] if isinstance(metrics, str | Metric) else list(metrics)
    chosen = tuple(dict.fromkeys(METRICS.get(each, each) if isinstance(each, str) else each for each in listed))
    if not chosen or not all(isinstance(each, Metric) for each in chosen):
        raise InputError(f"metrics is {listed}; choose from {', '.join(METRICS)}, or give a motion.Metric")
    names = [each.name for each in chosen if isinstance(each, Metric)]
    for each in chosen:
        assert isinstance(each, Metric)
        if each.root is not None:
            raise InputError(f"the metric {each.name!r} has a `root` of its own; give that beside `metrics`")
        is_ours = each.name not in METRICS or METRICS[each.name].kernel is each.kernel
        if names.count(each.name) > 1 or not is_ours or each.name.startswith(("windows", "zero_velocity")):
            raise InputError(f"the name {each.name!r} is taken; give your metric another")
    return chosen  # type: ignore[return-value]


def mse(predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence") -> Errors:
    """The mean of (p - t)² over frames, joints and coordinates: a third of the mean squared distance in 3D.

    >>> mse(np.array([[[1.0, 2.0, 2.0]]]), np.zeros((1, 1, 3))).item()
    3.0
    """
    return mean_error(MSE, predictions, targets, joint_mask, per)


def mpjpe(predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence") -> Errors:
    """Mean per-joint position error: the mean of the distance |p - t| over frames and joints, with no centring.

    >>> mpjpe(np.array([[[3.0, 4.0, 0.0], [0.0, 0.0, 1.0]]]), np.zeros((1, 2, 3))).item()
    3.0
    """
    return mean_error(MPJPE, predictions, targets, joint_mask, per)


def pa_mpjpe(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Errors:
    """`mpjpe` after each predicted frame is rotated, scaled and moved onto its target by least squares; never mirrored.

    >>> targets = np.eye(4, 3)[None]
    >>> round(pa_mpjpe(2 * targets[..., [1, 2, 0]] + 7, targets).item(), 4)
    0.0
    """
    return mean_error(PA_MPJPE, predictions, targets, joint_mask, per)


def root_mpjpe(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, root: int, per: Per = "sequence"
) -> Errors:
    """`mpjpe` after each pose's `root` joint is subtracted from it. The root counts, as 0, unless it is masked.

    >>> root_mpjpe(np.array([[[5.0, 5.0, 5.0], [5.0, 5.0, 8.0]]]), np.zeros((1, 2, 3)), root=0).item()
    1.5
    """
    return mean_error(ROOT_MPJPE.given(root=root), predictions, targets, joint_mask, per)


def n_mpjpe(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Errors:
    """`mpjpe` after each predicted frame is multiplied by sum(t p) / sum(p p). Papers give it root-relative poses.

    >>> n_mpjpe(4 * np.eye(3)[None], np.eye(3)[None]).item()
    0.0
    """
    return mean_error(N_MPJPE, predictions, targets, joint_mask, per)


def velocity_error(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Errors:
    """`mpjpe` of x[t] - x[t - 1], for each frame and not each second. The first frame has none, and is NaN.

    >>> velocity_error(np.array([0.0, 1.0, 4.0]).reshape(3, 1, 1), np.zeros((3, 1, 1)), per="frame").tolist()
    [nan, 1.0, 3.0]
    """
    return mean_error(VELOCITY, predictions, targets, joint_mask, per)


def acceleration_error(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Errors:
    """`mpjpe` of x[t] - 2 x[t - 1] + x[t - 2], likewise. The first two frames have none.

    >>> acceleration_error(np.array([0.0, 1.0, 4.0]).reshape(3, 1, 1), np.zeros((3, 1, 1))).item()
    2.0
    """
    return mean_error(ACCELERATION, predictions, targets, joint_mask, per)


def pck(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, threshold: float, per: Per = "sequence"
) -> Errors:
    """3D PCK: the share of joints with |p - t| at most `threshold`. That is in the arrays' unit; papers use 150 mm.

    >>> pck(np.array([[[0.1, 0.0, 0.0], [0.2, 0.0, 0.0]]]), np.zeros((1, 2, 3)), threshold=0.15).item()
    0.5
    """
    return mean_error(PCK.given(pck_threshold=threshold), predictions, targets, joint_mask, per)
