"""Stable sorts inside `jit`. XLA's own is a radix sort on a GPU, but on a CPU ten times slower than one."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from mhad_jax.core.numerics import float_bits, read_at, take, write_at

_DIGIT_BITS = 13


def ascending(keys: Int[Array, " N"], largest: int) -> Int[Array, " N"]:
    """The stable order of keys from 0 to `largest`."""
    return _order(keys.astype(jnp.uint32), max(1, largest.bit_length()))


def descending(values: Float[Array, " N"]) -> Int[Array, " N"]:
    """The stable order of floats, greatest first. 0 and -0 tie."""
    bits = float_bits(values)
    limits = jnp.iinfo(bits.dtype)
    negated = jnp.where(bits < 0, bits & limits.max, -bits)
    return _order(lax.bitcast_convert_type(negated ^ limits.min, f"uint{limits.bits}"), limits.bits)


def _order(keys: Array, bits: int) -> Array:
    # Under `vmap` the loop would no longer compile to one kernel, so each set of keys is sorted in turn.
    on_cpu = jax.custom_batching.sequential_vmap(functools.partial(_radix_order, bits=bits))
    return lax.platform_dependent(keys, cpu=on_cpu, default=functools.partial(_library_order, bits=bits))


def _library_order(keys: Array, bits: int) -> Array:
    narrowed = keys.astype(jnp.uint16) if bits <= 16 else keys  # A radix sort takes a pass for each byte.
    return lax.sort([narrowed, _positions(keys)], num_keys=1, is_stable=True)[1]


def _radix_order(keys: Array, bits: int) -> Array:
    passes = -(-bits // _DIGIT_BITS)
    width = -(-bits // passes)

    def by_digit(order: Array, shift: Array) -> tuple[Array, None]:
        digits = ((take(keys, order) >> shift) & (2**width - 1)).astype(jnp.int32)
        return take(order, _counting_order(digits, 2**width)), None

    return lax.scan(by_digit, _positions(keys), width * jnp.arange(passes, dtype=keys.dtype))[0]


def _counting_order(digits: Array, count: int) -> Array:
    sizes = jnp.zeros_like(digits, shape=count).at[digits].add(1, mode="promise_in_bounds")
    starts = jnp.cumsum(sizes, dtype=jnp.int32) - sizes

    # Each step loads the next one's values, which lets XLA compile the loop as a single CPU kernel.
    def place(row: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        free, order, digit, slot = state
        free, order = write_at(free, digit, slot + 1), write_at(order, slot, row.astype(jnp.int32))
        digit = read_at(digits, row + 1)
        return free, order, digit, read_at(free, digit)

    return lax.fori_loop(0, len(digits), place, (starts, jnp.zeros_like(digits), digits[0], starts[digits[0]]))[1]


def _positions(keys: Array) -> Array:
    """Built on `keys`, so that inside `shard_map` it varies as they do."""
    return jnp.zeros_like(keys, jnp.int32) + jnp.arange(len(keys), dtype=jnp.int32)
