"""What the two accumulators of AP have in common."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from mhad_jax.core.accumulation import Accumulator, static_field
from mhad_jax.core.errors import InputError
from mhad_jax.pose.device.figures import raise_faults
from mhad_jax.pose.device.slots import Slots
from mhad_jax.pose.schema import Schema


@dataclasses.dataclass(frozen=True)
class SlotAccumulator(Accumulator):
    """Slots make the order of updates and merges irrelevant, and count a repeat once.

    Attributes:
        overflowed, invalid: 1 once a record has had no slot, or a number that is not finite.
    """

    slots: Slots
    overflowed: Array
    invalid: Array
    schema: Schema = static_field()

    def _merged(self, other: Self) -> Self:
        overflowed, invalid = self.overflowed | other.overflowed, self.invalid | other.invalid
        return dataclasses.replace(self, slots=self.slots.merge(other.slots), overflowed=overflowed, invalid=invalid)

    def merge_across(self, axis_name: str | tuple[str, ...]) -> Self:
        overflowed, invalid = lax.pmax((self.overflowed, self.invalid), axis_name)
        slots = self.slots.merge_across(axis_name)
        return dataclasses.replace(self, slots=slots, overflowed=overflowed, invalid=invalid)

    def _put(self, index: Array, real: Array, finite: Array, records: Any, features: Array) -> Self:
        return dataclasses.replace(
            self,
            slots=self.slots.put(index, real, records, features),
            overflowed=self.overflowed | (real & ~self.slots.fits(index)).any(),
            invalid=self.invalid | (real & ~finite).any(),
        )

    def _computed(self, compute: Callable[[Self], dict[str, Array]], faults: Mapping[str, str]) -> dict[str, Array]:
        """States that `vmap` has stacked are computed one by one."""
        for _ in self.overflowed.shape:
            compute = jax.vmap(compute)
        with jax.debug_nans(False), jax.debug_infs(False):
            return raise_faults(compute(self), faults)


def unused(capacity: int, what: str, forms: Any, features: int) -> tuple[Slots, Array, Array]:
    """The first three fields of an empty state."""
    if not isinstance(capacity, int | np.integer) or capacity < 1:
        raise InputError(f"capacity is {capacity!r}; it must be the number of {what}")
    return Slots.empty(capacity, forms, features), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32)
