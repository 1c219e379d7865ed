"""A fixed number of slots, each holding one image's or one detection's record, however often it was seen."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from mhad_jax.core.accumulation import static_field
from mhad_jax.core.errors import InputError
from mhad_jax.pose.device.repeats import Tolerance


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Slots:
    """Of several records for one slot, that with the greatest hash stays, so no order of updates matters.

    Attributes:
        words: The bits of each record, all 0 for a blank one. `forms` says how to read them.
        fingerprint: Each record's hash; 0 for a blank one.
        bounds: Minus the least and the greatest of a few features, over the records that each slot was given.
            They tell a repeat, which differs by rounding at most, from different records in one slot.
    """

    words: UInt32[Array, "S W"]
    fingerprint: UInt32[Array, " S"]
    bounds: Float[Array, "S 2 F"]
    forms: Any = static_field()

    @classmethod
    def empty(cls, capacity: int, forms: Any, features: int) -> Slots:
        """`forms` is a named tuple with a `ShapeDtypeStruct` for each part of one record."""
        words = jnp.zeros((capacity, sum(map(_width, forms))), jnp.uint32)
        return cls(words, jnp.zeros(capacity, jnp.uint32), jnp.full((capacity, 2, features), -jnp.inf, float), forms)

    @property
    def capacity(self) -> int:
        return self.fingerprint.shape[-1]

    @property
    def filled(self) -> Bool[Array, " S"]:
        return self.fingerprint != 0

    @property
    def records(self) -> Any:
        """`forms`, filled in, with a leading axis of slots."""
        parts = jnp.split(self.words, np.cumsum([_width(form) for form in self.forms])[:-1], axis=1)
        return self.forms._make(
            lax.bitcast_convert_type(part.reshape(-1, form.dtype.itemsize // 4), form.dtype).reshape(-1, *form.shape)
            for part, form in zip(parts, self.forms, strict=True)
        )

    def fits(self, index: Array) -> Array:
        return (index >= 0) & (index < self.capacity)

    def put(self, index: Int[Array, " B"], real: Bool[Array, " B"], records: Any, features: Array) -> Slots:
        """Adds a batch of records. Those that are not `real`, or do not fit, are passed over."""
        parts = [
            lax.bitcast_convert_type(part.astype(form.dtype), jnp.uint32).reshape(len(index), _width(form))
            for part, form in zip(records, self.forms, strict=True)
        ]
        words = jnp.concatenate(parts, 1)
        hashes, slot = _hashes(words), jnp.where(real & self.fits(index), index, self.capacity)
        fingerprint = self.fingerprint.at[slot].max(hashes, mode="drop")
        won = jnp.where(fingerprint.at[slot].get(mode="clip") == hashes, slot, self.capacity)
        bounds = self.bounds.at[slot].max(jnp.stack([-features, features], 1).astype(self.bounds.dtype), mode="drop")
        return Slots(self.words.at[won].set(words, mode="drop"), fingerprint, bounds, self.forms)

    def merge(self, other: Slots) -> Slots:
        words = jnp.where((other.fingerprint > self.fingerprint)[..., None], other.words, self.words)
        fingerprint = jnp.maximum(self.fingerprint, other.fingerprint)
        return Slots(words, fingerprint, jnp.maximum(self.bounds, other.bounds), self.forms)

    def merge_across(self, axis_name: str | tuple[str, ...]) -> Slots:
        """Inside `shard_map`, merges in the memory of one state, however many shards there are."""
        kept = self.fingerprint == lax.pmax(self.fingerprint, axis_name)
        return lax.pmax(dataclasses.replace(self, words=jnp.where(kept[..., None], self.words, 0)), axis_name)

    def differing(self, tolerance: Tolerance) -> Bool[Array, " S"]:
        """Which slots were given records whose features differ by more than that."""
        return self.filled & tolerance.is_exceeded(self.bounds.sum(1), jnp.abs(self.bounds).max(1))


def form(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))


def _width(part: jax.ShapeDtypeStruct) -> int:
    if jax.dtypes.canonicalize_dtype(part.dtype) != part.dtype:
        raise InputError("this accumulator was made in 64-bit mode, so it must be used under jax.enable_x64(True)")
    return math.prod(part.shape) * part.dtype.itemsize // 4


def _hashes(words: Array) -> Array:
    odd = np.arange(1, 2 * words.shape[1], 2, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (words ^ (words >> 15)) * odd[None]
    return jnp.maximum((mixed ^ (mixed >> 13)).sum(1, dtype=jnp.uint32), 1)
