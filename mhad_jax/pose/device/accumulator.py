"""AP, AR and LiCC as running states for use inside `jit`."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Real, Shaped

from mhad_jax.accumulation import Accumulator, Total, padding_mask, static_field
from mhad_jax.errors import InputError
from mhad_jax.files import PathLike
from mhad_jax.pose.device.batches import TruthBatch
from mhad_jax.pose.device.image_records import ImageRecord, blank_records, image_record
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.precision import lane_curves, summaries
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol
from mhad_jax.pose.schema import Schema, load_schema


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PoseAccumulator(Accumulator):
    """AP, AR and LiCC for one category, with a slot for each image.

    Slots make the order of updates and merges irrelevant, and count a repeated image once. If
    its results differ between visits, the same visit is kept whatever the order.
    """

    records: ImageRecord
    overflowed: Array
    invalid: Array
    schema: Schema = static_field()
    protocol: Protocol = static_field()

    @classmethod
    def empty(
        cls, capacity: int, schema: Schema | PathLike = "coco", max_results: int = MAX_RESULTS
    ) -> "PoseAccumulator":
        """`capacity` is the number of images, `len(truth.images)`. It costs 12 bytes for each result."""
        if capacity < 1:
            raise InputError(f"capacity is {capacity}; it must be the number of images")
        protocol, no = Protocol(max_results), jnp.zeros((), jnp.int32)
        return cls(blank_records(capacity, protocol), no, no + 0, load_schema(schema), protocol)

    def update(
        self,
        truth: TruthBatch,
        keypoints: Real[ArrayLike, "B D K C"],
        scores: Real[ArrayLike, "B D"],
        mask: Shaped[ArrayLike, "B D"] | None = None,
        boxes: Real[ArrayLike, "B D 4"] | None = None,
    ) -> "PoseAccumulator":
        """Adds a batch of images, given up to D results for each, in any order. `mask` is false for padding."""
        shape = (*jnp.shape(truth.mask), *jnp.shape(scores)[-1:])
        if jnp.shape(scores) != shape or jnp.shape(keypoints)[:-1] != (*shape, len(self.schema)):
            raise InputError(
                f"{shape[0]} images need scores of shape ({shape[0]}, D) and keypoints of shape "
                f"({shape[0]}, D, {len(self.schema)}, 2 or 3); got {jnp.shape(scores)} and {jnp.shape(keypoints)}"
            )
        return _update(self, truth, keypoints, scores, padding_mask(mask, shape), boxes)

    def merge(self, other: "PoseAccumulator") -> "PoseAccumulator":
        self._check_mergeable(other)
        theirs = other.records.fingerprint > self.records.fingerprint
        return dataclasses.replace(
            self,
            records=jax.tree.map(functools.partial(_where, theirs), other.records, self.records),
            overflowed=self.overflowed | other.overflowed,
            invalid=self.invalid | other.invalid,
        )

    def merge_across(self, axis_name: str | tuple[str, ...]) -> "PoseAccumulator":
        """Inside `shard_map`, merges in the memory of one state, however many shards there are."""
        kept = self.records.fingerprint == lax.pmax(self.records.fingerprint, axis_name)
        blank = blank_records(kept.shape[-1], self.protocol)
        own = dataclasses.replace(self, records=jax.tree.map(functools.partial(_where, kept), self.records, blank))
        return lax.pmax(own, axis_name)

    def compute(self) -> dict[str, Array]:
        """The ten summaries, the LiCC figures, `precision`, `recall`, the `images` seen and two flags.

        `overflowed` means that an image had no slot, and `invalid` that a result was not finite.
        Either raises `InputError`; inside `jit`, it makes every score NaN.
        """
        if not isinstance(self.overflowed, jax.core.Tracer):
            if np.any(self.overflowed):
                capacity = self.records.fingerprint.shape[-1]
                raise InputError(f"an image_index lay outside the capacity of {capacity}; use len(truth.images)")
            if np.any(self.invalid):
                raise InputError("a result had NaN or infinity in its keypoints, score or box")
        compute = _compute
        for _ in self.overflowed.shape:
            compute = jax.vmap(compute)
        return compute(self)


@jax.jit
def _update(state: PoseAccumulator, truth: TruthBatch, *results: Any) -> PoseAccumulator:
    record_of = functools.partial(image_record, schema=state.schema, protocol=state.protocol)
    records, finite = jax.vmap(record_of)(truth, *results)
    capacity, real = len(state.records.fingerprint), jnp.asarray(truth.mask, bool)
    index = jnp.asarray(truth.image_index)
    fits = (index >= 0) & (index < capacity)
    slot = jnp.where(real & fits, index, capacity)
    winners = state.records.fingerprint.at[slot].max(records.fingerprint, mode="drop")
    slot = jnp.where(winners.at[slot].get(mode="clip") == records.fingerprint, slot, capacity)
    return dataclasses.replace(
        state,
        records=jax.tree.map(
            lambda old, new: old.at[slot].set(new.astype(old.dtype), mode="drop"), state.records, records
        ),
        overflowed=state.overflowed | (real & ~fits).any(),
        invalid=state.invalid | (real & ~finite).any(),
    )


@jax.jit
def _compute(state: PoseAccumulator) -> dict[str, Array]:
    records = state.records
    _, found, false = lax.sort(
        [-records.scores.ravel(), records.found.ravel(), records.false.ravel()], num_keys=1, is_stable=True
    )
    curves = lane_curves(found, false, records.people.sum(0, dtype=jnp.int32), state.protocol.lane_bits)
    scorable = licc.is_scorable(records.confidence_range.max(0), state.schema)
    scores = {
        **summaries(curves.precision[None], curves.recall[None], state.protocol),
        **licc.figures(records.tally.sum(0), scorable),
        "precision": curves.precision.transpose(1, 2, 0),
        "recall": curves.recall.T,
    }
    flags = {"overflowed": state.overflowed != 0, "invalid": state.invalid != 0}
    spoiled = flags["overflowed"] | flags["invalid"]
    scores = {name: jnp.where(spoiled, jnp.nan, value) for name, value in scores.items()}
    return {**scores, **flags, "images": jnp.count_nonzero(records.fingerprint)}


def _where(condition: Array, chosen: Array, other: Array) -> Array:
    extra = chosen.ndim - condition.ndim
    return jnp.where(condition.reshape(condition.shape + (1,) * extra), chosen, other.astype(chosen.dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LiccAccumulator(Accumulator):
    """LiCC for people who are already paired with results, as in a top-down model."""

    tally: Total
    confidence_range: Array
    schema: Schema = static_field()

    @classmethod
    def empty(cls, schema: Schema | PathLike = "inclusive") -> "LiccAccumulator":
        return cls(Total.zeros((6,)), jnp.full(2, -jnp.inf, float), load_schema(schema))

    def update(
        self,
        confidences: Real[ArrayLike, "*batch K"],
        visibility: Shaped[ArrayLike, "*batch K"],
        *,
        mask: Shaped[ArrayLike, "*batch"] | None = None,
        matched: Shaped[ArrayLike, "*batch"] | None = None,
    ) -> "LiccAccumulator":
        """Adds the people where `mask` is true. `matched` is false for those whom the model missed."""
        real = padding_mask(mask, jnp.shape(confidences)[:-1])
        counts, limits = licc.paired_tally(confidences, visibility, self.schema, matched, real)
        return LiccAccumulator(self.tally.add(counts), jnp.maximum(self.confidence_range, limits), self.schema)

    def merge(self, other: "LiccAccumulator") -> "LiccAccumulator":
        self._check_mergeable(other)
        limits = jnp.maximum(self.confidence_range, other.confidence_range)
        return LiccAccumulator(self.tally.merge(other.tally), limits, self.schema)

    def compute(self) -> dict[str, Array]:
        """The figures of `pose.licc`; NaN if empty."""
        return licc.figures(self.tally.value, licc.is_scorable(self.confidence_range, self.schema))
