"""LiCC as a running state for use inside `jit`."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Real, Shaped

from mhad_jax.core.accumulation import Accumulator, Total, padding_mask, static_field
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.schema import Schema, load_schema


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LiccAccumulator(Accumulator):
    """LiCC for people who are already paired with detections, as in a top-down model."""

    tally: Total
    confidence_range: Array
    schema: Schema = static_field()

    @classmethod
    def empty(cls, schema: Schema | PathLike = "inclusive") -> LiccAccumulator:
        return cls(Total.zeros((len(licc.Tally._fields),)), jnp.full(2, -jnp.inf, float), load_schema(schema))

    @takes_any_array
    @jax.jit
    @on_any_mesh()
    def update(
        self,
        confidences: Real[ArrayLike, "*batch K"],
        visibility: Shaped[ArrayLike, "*batch K"],
        *,
        mask: Shaped[ArrayLike, "*batch"] | None = None,
        matched: Shaped[ArrayLike, "*batch"] | None = None,
    ) -> Self:
        """Adds the people where `mask` is true. `matched` is false for those whom the model missed."""
        real = padding_mask(mask, jnp.shape(confidences)[:-1])
        counts, limits = licc.paired_tally(confidences, visibility, self.schema, matched, real)
        return type(self)(self.tally.add(counts), jnp.maximum(self.confidence_range, limits), self.schema)

    def _merged(self, other: LiccAccumulator) -> LiccAccumulator:
        limits = jnp.maximum(self.confidence_range, other.confidence_range)
        return LiccAccumulator(self.tally.merge(other.tally), limits, self.schema)

    def compute(self) -> dict[str, Array]:
        """The figures of `pose.licc`; NaN if empty."""
        with jax.debug_nans(False):
            return licc.figures(self.tally.value, licc.is_scorable(self.confidence_range, self.schema))
