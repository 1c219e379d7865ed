"""Predictions that need no model. `frames` defaults to the number observed."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array

ZERO_VELOCITY = "zero_velocity_"


@takes_any_array
@functools.partial(jax.jit, static_argnames="frames")
@on_any_mesh(item_axes=3)
def zero_velocity(observed: Real[ArrayLike, "*batch S K D"], frames: int | None = None) -> Float[Array, "*batch T K D"]:
    """Repeats the last observed frame, from (..., observed frames, K, D) to (..., `frames`, K, D).

    >>> zero_velocity(np.array([1, 3]).reshape(2, 1, 1), frames=3).ravel().tolist()
    [3.0, 3.0, 3.0]
    """
    past, shape = _past_and_future_shape(observed, frames, needed=1)
    return jnp.broadcast_to(past[..., -1:, :, :], shape)


@takes_any_array
@functools.partial(jax.jit, static_argnames="frames")
@on_any_mesh(item_axes=3)
def constant_velocity(
    observed: Real[ArrayLike, "*batch S K D"], frames: int | None = None
) -> Float[Array, "*batch T K D"]:
    """Repeats the step between the last two observed frames: x[-1] + t (x[-1] - x[-2]), for t from 1.

    >>> constant_velocity(np.array([1, 3]).reshape(2, 1, 1)).ravel().tolist()
    [5.0, 7.0]
    """
    past, shape = _past_and_future_shape(observed, frames, needed=2)
    last, before = past[..., -1:, :, :], past[..., -2:-1, :, :]
    steps = jnp.broadcast_to(jnp.arange(1, shape[-3] + 1, dtype=past.dtype)[:, None, None], shape)
    return last + steps * (last - before)


def _past_and_future_shape(observed: ArrayLike, frames: int | None, needed: int) -> tuple[Array, tuple[int, ...]]:
    (past,) = as_floats(observed)
    if past.ndim < 3 or past.shape[-3] < needed:
        raise InputError(
            f"observed needs shape (..., frames, joints, coordinates) with at least {needed} frames; got {past.shape}"
        )
    return past, (*past.shape[:-3], past.shape[-3] if frames is None else frames, *past.shape[-2:])
