"""Motion error kernels.

A sequence is (T frames, K joints, D coordinates), and any leading axes are batch axes. Errors
are in the arrays' own unit, on raw coordinates. `per` chooses what is kept: "sequence" gives
(...), "frame" (..., T) and "joint" (..., K).

`joint_mask` is true for joints that count and broadcasts against (..., T, K). Masked joints
may hold anything, NaN included. A mean over no joints is NaN.
"""

import functools
import math
from collections.abc import Iterable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from mhad_jax.errors import InputError
from mhad_jax.motion.procrustes import squares_after_alignment
from mhad_jax.numerics import as_floats, fence, safe_sqrt

Per = Literal["sequence", "frame", "joint"]
Sequences = Real[ArrayLike, "*batch T K D"]
JointMask = Shaped[ArrayLike, "..."] | None

METRICS = ("mse", "mpjpe", "pa_mpjpe")
_FEW_COORDINATES = 4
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
def mean_error(metric: str, predictions: Array, targets: Array, joint_mask: Array | None, per: str) -> Array:
    """The kernel called `metric`."""
    if per not in _AVERAGED_AXES:
        raise InputError(f"per is {per!r}; choose from {', '.join(_AVERAGED_AXES)}")
    axes = _AVERAGED_AXES[per]
    sums = summed_error(metric, predictions, targets, joint_mask, axes)
    if joint_mask is None:
        return sums / math.prod(jnp.shape(targets)[axis - 1] for axis in axes)
    counts = jnp.broadcast_to(joint_mask != 0, targets.shape[:-1]).sum(axes).astype(sums.dtype)
    # Dividing by at least 1 keeps NaN out of the gradient of a caller who masks empty means away.
    return jnp.where(counts == 0, jnp.nan, sums / jnp.maximum(counts, 1))


def summed_error(
    metric: str, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None, axes: tuple[int, ...]
) -> Array:
    """Each joint's error, (..., T, K), summed over the negative `axes`. Masked joints add 0."""
    predicted, true = as_floats(predictions, targets)
    check_shapes(predicted.shape, true.shape)
    kept = None if mask is None else _broadcast_mask(mask, true.shape[:-1])
    if metric != "mse":
        squared_distances = squares_after_alignment if metric == "pa_mpjpe" else _squared_distances
        return fence(fence(safe_sqrt(squared_distances(predicted, true, kept))).sum(axes))
    squares = _squares(predicted, true, None if kept is None else kept[..., None])
    outer_axes = tuple(axis - 1 for axis in axes)
    if -1 in axes:
        return fence(squares.sum((*outer_axes, -1))) / true.shape[-1]
    # Summing axes that are not neighbours in one step is three times slower on CPU.
    return fence(fence(squares.sum(outer_axes)).sum(-1)) / true.shape[-1]


def check_shapes(predictions: tuple[int, ...], targets: tuple[int, ...]) -> None:
    if predictions != targets or len(targets) < 3:
        raise InputError(
            "predictions and targets need one shape, (..., frames, joints, coordinates); "
            f"got {predictions} and {targets}"
        )


def check_metrics(metrics: Iterable[str]) -> tuple[str, ...]:
    chosen = (metrics,) if isinstance(metrics, str) else tuple(dict.fromkeys(metrics))
    if not chosen or not set(chosen) <= set(METRICS):
        raise InputError(f"metrics is {list(chosen)}; choose from {', '.join(METRICS)}")
    return chosen


def _squares(predicted: Array, true: Array, kept: Array | None) -> Array:
    return jnp.square(predicted - true if kept is None else jnp.where(kept, predicted - true, 0))


def _squared_distances(predicted: Array, true: Array, kept: Array | None) -> Array:
    """A few coordinates are added one by one, which on CPU is twice as fast as a sum over so short an axis."""
    if not 0 < true.shape[-1] <= _FEW_COORDINATES:
        return _squares(predicted, true, None if kept is None else kept[..., None]).sum(-1)
    return functools.reduce(jnp.add, (_squares(predicted[..., i], true[..., i], kept) for i in range(true.shape[-1])))


def _broadcast_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    try:
        return jnp.broadcast_to(jnp.asarray(mask, bool), shape)
    except ValueError:
        raise InputError(f"joint_mask has shape {jnp.shape(mask)}, which does not fit {shape}") from None
