"""What every accumulator is made of: exact running totals, and merging across axes and hosts."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel import distributed
from mhad_jax.core.parallel.devices import own_settings
from mhad_jax.core.parallel.meshes import on_any_mesh


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Total:
    """A sum held as two floats, the second being the rounding error of the first.

    In float32 that is 48 bits: counts stay exact up to 2.8e14 and small terms never vanish.
    """

    high: Array
    low: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...] = ()) -> Total:
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, value: Array) -> Total:
        high = value.astype(self.high.dtype)
        return self.merge(Total(high, (value - high.astype(value.dtype)).astype(high.dtype)))

    def merge(self, other: Total) -> Total:
        high, error = _two_sum(self.high, other.high)
        return Total(*_two_sum(high, error + (self.low + other.low)))

    @property
    def value(self) -> Array:
        return self.high + self.low


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part_of_b = total - a
    return total, (a - (total - part_of_b)) + (b - part_of_b)


class Accumulator(abc.ABC):
    """A pytree of fixed shape that has seen some data. A subclass's `empty` makes one that has seen none.

    No method changes a state. `merge` is associative and commutative with `empty` as its identity, so how the data
    was batched or shared out changes nothing but rounding. Everything but `merge_across_processes` runs under `jit`.
    """

    @abc.abstractmethod
    def update(self, *batch: Any, **options: Any) -> Self:
        """The state that has seen a batch too, with the same shapes. Entries outside `mask` may hold anything."""

    @abc.abstractmethod
    def compute(self, *arguments: Any, **options: Any) -> dict[str, Array]:
        """The scores by name. One that is undefined, or that a fault has spoilt, is NaN, never a plausible number."""

    def merge(self, other: Self) -> Self:
        """The state that has seen the data of both."""
        self._check_mergeable(other)
        return _merge(self, other)

    def _merged(self, other: Self) -> Self:
        return jax.tree.map(Total.merge, self, other, is_leaf=lambda node: isinstance(node, Total))

    @jax.jit
    @on_any_mesh()
    def merge_stacked(self) -> Self:
        """Merges states stacked on a leading axis, as `vmap` returns them."""
        first = jax.tree.map(lambda leaf: leaf[0], self)
        rest = jax.tree.map(lambda leaf: leaf[1:], self)
        return lax.scan(lambda merged, state: (merged.merge(state), None), first, rest)[0]

    def merge_across(self, axis_name: str | tuple[str, ...]) -> Self:
        """Inside `shard_map`, gives every shard the merged state of all shards on the axis."""

        def stack(leaf: Array) -> Array:
            # Unlike all_gather, psum tells shard_map that every shard holds the same result.
            slots = jnp.zeros_like(leaf, shape=(lax.axis_size(axis_name), *leaf.shape))
            return lax.psum(slots.at[lax.axis_index(axis_name)].set(leaf), axis_name)

        return jax.tree.map(stack, self).merge_stacked()

    def merge_across_processes(self) -> Self:
        """Outside `jit`, gives every process of a `jax.distributed` job the merge of all their states."""
        with own_settings(float64=jax.config.jax_enable_x64):  # type: ignore[attr-defined]
            return jax.tree.map(lambda leaf: jnp.asarray(distributed.stack(leaf)), self).merge_stacked()

    def _check_mergeable(self, other: Self) -> None:
        def form(state: Any) -> Any:
            return jax.tree.structure(state), [leaf.shape for leaf in jax.tree.leaves(state)]

        if form(self) != form(other):
            raise InputError("accumulators merge only when `empty` made them with the same settings")


@jax.jit
@on_any_mesh()
def _merge(state: Any, other: Any) -> Any:
    return state._merged(other)


def static_field() -> Any:
    return dataclasses.field(metadata={"static": True})


def padding_mask(mask: ArrayLike | None, shape: tuple[int, ...], name: str = "mask") -> Array:
    """True for real entries; with no mask, all are."""
    if mask is None:
        return jnp.ones(shape, bool)
    if jnp.shape(mask) != shape:
        raise InputError(f"{name} has shape {jnp.shape(mask)}, but the batch needs {shape}")
    return jnp.asarray(mask, bool)
