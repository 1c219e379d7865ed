"""Motion error kernels.

A sequence is (T frames, K joints, D coordinates), and any leading axes are batch axes. Errors
are in the arrays' own unit, on raw coordinates. `per` chooses what is kept: "sequence" gives
(...), "frame" (..., T) and "joint" (..., K).

`joint_mask` is true for joints that count and broadcasts against (..., T, K). Floats are weights:
a joint of weight 2 counts as two would. Masked joints may hold anything, NaN included. A mean over no
joints, or with a negative weight, is NaN.
"""

import functools
import math
from collections.abc import Iterable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, fence, safe_sqrt
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.motion.kernels.procrustes import squares_after_alignment
from mhad_jax.motion.kernels.shapes import check_coordinates, check_shapes, joint_weights, weighted

Per = Literal["sequence", "frame", "joint"]
Sequences = Real[ArrayLike, "*batch T K D"]
JointMask = Shaped[ArrayLike, "..."] | None

METRICS = ("mse", "mpjpe", "pa_mpjpe")
_FEW_COORDINATES = 3
_AVERAGED_AXES = {"sequence": (-2, -1), "frame": (-1,), "joint": (-2,)}


def mse(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Float[Array, "..."]:
    """Mean squared error over frames, joints and coordinates."""
    return mean_error("mse", predictions, targets, joint_mask, per)


def mpjpe(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Float[Array, "..."]:
    """Mean Euclidean distance between predicted and true joints."""
    return mean_error("mpjpe", predictions, targets, joint_mask, per)


def pa_mpjpe(
    predictions: Sequences, targets: Sequences, joint_mask: JointMask = None, *, per: Per = "sequence"
) -> Float[Array, "..."]:
    """MPJPE after each predicted frame is rotated, scaled and moved onto its target; never mirrored."""
    return mean_error("pa_mpjpe", predictions, targets, joint_mask, per)


@functools.partial(jax.jit, static_argnames=("metric", "per"))
@on_any_mesh(item_axes=3)
def mean_error(metric: str, predictions: Array, targets: Array, joint_mask: Array | None, per: str) -> Array:
    """The kernel called `metric`."""
    if per not in _AVERAGED_AXES:
        raise InputError(f"per is {per!r}; choose from {', '.join(_AVERAGED_AXES)}")
    axes = _AVERAGED_AXES[per]
    sums = summed_error(metric, predictions, targets, joint_mask, axes)
    if joint_mask is None:
        return sums / math.prod(jnp.shape(targets)[axis - 1] for axis in axes)
    counts = joint_weights(joint_mask, targets.shape[:-1]).sum(axes).astype(sums.dtype)
    # Never dividing by 0 keeps NaN out of the gradient of a caller who masks empty means away.
    return jnp.where(counts == 0, jnp.nan, sums / jnp.where(counts == 0, 1, counts))


def summed_error(
    metric: str, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None, axes: tuple[int, ...]
) -> Array:
    """Each joint's error, (..., T, K), summed over the negative `axes`. Masked joints add 0."""
    if metric != "mse":
        return fence(fence(joint_errors(metric, predictions, targets, mask)).sum(axes))
    predicted, true, weights = _checked(predictions, targets, mask)
    weights = None if weights is None else weights[..., None]
    squares = weighted(_squares(predicted, true, weights), weights)
    outer_axes = tuple(axis - 1 for axis in axes)
    if -1 in axes:
        return fence(squares.sum((*outer_axes, -1))) / true.shape[-1]
    # Summing axes that are not neighbours in one step is three times slower on CPU.
    return fence(fence(squares.sum(outer_axes)).sum(-1)) / true.shape[-1]


def joint_errors(metric: str, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None) -> Array:
    """(..., T, K); 0 for masked joints."""
    predicted, true, weights = _checked(predictions, targets, mask)
    if metric == "mse":
        return weighted(_squared_distances(predicted, true, weights), weights) / true.shape[-1]
    check_coordinates(true.shape)
    squared_distances = squares_after_alignment if metric == "pa_mpjpe" else _squared_distances
    return weighted(safe_sqrt(squared_distances(predicted, true, weights)), weights)


def _checked(predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array, Array | None]:
    predicted, true = as_floats(predictions, targets)
    check_shapes(predicted.shape, true.shape)
    return predicted, true, None if mask is None else joint_weights(mask, true.shape[:-1])


def check_metrics(metrics: Iterable[str]) -> tuple[str, ...]:
    chosen = (metrics,) if isinstance(metrics, str) else tuple(dict.fromkeys(metrics))
    if not chosen or not set(chosen) <= set(METRICS):
        raise InputError(f"metrics is {list(chosen)}; choose from {', '.join(METRICS)}")
    return chosen


def _squares(predicted: Array, true: Array, kept: Array | None) -> Array:
    return jnp.square(predicted - true if kept is None else jnp.where(kept.astype(bool), predicted - true, 0))


def _squared_distances(predicted: Array, true: Array, kept: Array | None) -> Array:
    """A few coordinates are added one by one, which on CPU is twice as fast as a sum over so short an axis."""
    if not 0 < true.shape[-1] <= _FEW_COORDINATES:
        return _squares(predicted, true, None if kept is None else kept[..., None]).sum(-1)
    return functools.reduce(jnp.add, (_squares(predicted[..., i], true[..., i], kept) for i in range(true.shape[-1])))
