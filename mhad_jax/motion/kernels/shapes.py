"""What the motion kernels ask of their arguments."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats


def check_shapes(predictions: tuple[int, ...], targets: tuple[int, ...], axes: int = 3) -> None:
    if predictions != targets or len(targets) < axes:
        names = ", ".join(("frames", "joints", "coordinates")[-axes:])
        raise InputError(f"predictions and targets need one shape, (..., {names}); got {predictions} and {targets}")


def check_coordinates(shape: tuple[int, ...]) -> None:
    if not 1 <= shape[-1] <= 3:
        raise InputError(
            f"distances need up to three coordinates on the last axis, but the shape is {shape}; put the axes in "
            "order, as `layout` (--layout) does for `evaluate`, and leave out any confidence"
        )


def joint_weights(mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A mask of floats holds weights; any other holds flags, and comes back as booleans."""
    weights = jnp.asarray(mask)
    if jnp.issubdtype(weights.dtype, jnp.complexfloating):
        raise InputError("joint_mask holds complex numbers, not flags or weights")
    if jnp.issubdtype(weights.dtype, jnp.floating):
        weights = jnp.where(weights < 0, jnp.nan, as_floats(weights)[0])
    else:
        weights = weights.astype(bool)
    try:
        return jnp.broadcast_to(weights, shape)
    except ValueError:
        raise InputError(f"joint_mask has shape {weights.shape}, which does not fit {shape}") from None


def weighted(values: Array, weights: Array | None) -> Array:
    """For values that are 0 already where the weight is."""
    return values if weights is None or weights.dtype == bool else values * weights.astype(values.dtype)
