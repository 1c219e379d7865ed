"""Small array operations that the motion and pose kernels share."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike


def float_dtype(*dtypes: np.dtype) -> np.dtype:
    """float32, or float64 if float32 cannot hold every value of one of the types."""
    wide = any(dtype.itemsize > (2 if dtype.kind in "iu" else 4) for dtype in dtypes)
    return np.dtype(np.float64 if wide else np.float32)


def as_floats(*arrays: ArrayLike) -> list[Array]:
    """Promotes to one float type of at least 32 bits: differences overflow in float16 and int16."""
    converted = [jnp.asarray(array) for array in arrays]
    dtype = jax.dtypes.canonicalize_dtype(float_dtype(*(array.dtype for array in converted)))
    return [array.astype(dtype) for array in converted]


def fence(values: Array) -> Array:
    """The identity, placed after a sum so that XLA does not fuse the sum with what follows.

    On CPU a squared difference that ends in a sum runs at memory bandwidth. Fused with a
    division or a second sum it is up to eight times slower, and `optimization_barrier` does
    not keep them apart.
    """
    info = jnp.finfo(values.dtype)
    return lax.reduce_precision(values, info.nexp, info.nmant)


@jax.custom_jvp
def safe_sqrt(squares: Array) -> Array:
    """A square root whose derivative at 0 is 0, not infinite."""
    return jnp.sqrt(squares)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = safe_sqrt(*primals)
    return root, tangents[0] * jnp.where(root == 0, 0, 0.5 / jnp.where(root == 0, 1, root))


def reduce_together(
    arrays: Sequence[Array],
    starts: Sequence[float],
    operations: Sequence[Callable[[Array, Array], Array]],
    axis: int = -1,
) -> list[Array]:
    """Reduces each array's `axis` with its own operation, all in one pass over memory."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [operation(a, b) for operation, a, b in zip(operations, left, right, strict=True)]

    initial = [np.asarray(start, array.dtype) for start, array in zip(starts, arrays, strict=True)]
    return lax.reduce(list(arrays), initial, combine, (axis % arrays[0].ndim,))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """A quotient that is NaN, never 0 or infinite, when nothing was counted."""
    return jnp.where(jnp.equal(denominator, 0), jnp.nan, jnp.true_divide(numerator, denominator))


def float_bits(values: Array) -> Array:
    """The bits of floats as signed integers. For values that are not negative, the order is the same."""
    return lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")


def take(table: Array, rows: Array) -> Array:
    """`table[rows]` for rows that are known to be in range, which spares the checks."""
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def read_at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def write_at(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
