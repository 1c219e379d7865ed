"""AP, AR and LiCC as a running state that takes whole images, and keeps 12 bytes for each detection."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Real, Shaped

from mhad_jax.core.accumulation import padding_mask, static_field
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.numerics import as_floats, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.device.batches import TruthBatch
from mhad_jax.pose.device.figures import NOT_FINITE, figures, with_faults
from mhad_jax.pose.device.pairs import Outcomes, match_people
from mhad_jax.pose.device.repeats import ROUNDING, features_of
from mhad_jax.pose.device.slot_accumulator import SlotAccumulator, unused
from mhad_jax.pose.device.slots import form
from mhad_jax.pose.kernels import licc, sorting
from mhad_jax.pose.kernels.detections import box_areas, measure
from mhad_jax.pose.kernels.lanes import NO_LANES, area_lanes, false_positive_lanes
from mhad_jax.pose.kernels.precision import Ranked, lane_curves
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol
from mhad_jax.pose.schema import Schema, load_schema

# Most of a batch's room for people is padding. A CPU skips it by choosing the least of these shares that will do.
_SHARES_OF_ROOM = (1 / 8, 1 / 3, 1)
_SPLIT_IMAGE = (
    "an image came more than once with different detections, and PoseAccumulator needs all of an image's in one "
    "row; for one crop to a row, use DetectionAccumulator"
)


class _Record(NamedTuple):
    """One image: its best scores, greatest first; their lanes; its people in each area range; and its LiCC."""

    scores: Any
    true_positive: Any
    false_positive: Any
    people: Any
    tally: Any
    confidence_range: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PoseAccumulator(SlotAccumulator):
    """AP, AR and LiCC for one category, with a slot for each image. An image that is repeated counts once."""

    protocol: Protocol = static_field()

    @classmethod
    def empty(
        cls, capacity: int, schema: Schema | PathLike = "coco", max_results: int = MAX_RESULTS
    ) -> PoseAccumulator:
        """`capacity` is the number of images, `len(truth.images)`."""
        protocol = Protocol(max_results)
        lanes, people = form((max_results,), np.uint32), form((len(protocol.area_ranges),), np.int32)
        forms = _Record(
            form((max_results,), float),
            lanes,
            lanes,
            people,
            form((len(licc.Tally._fields),), np.int32),
            form((2,), float),
        )
        return cls(*unused(capacity, "images", forms, 1 + len(ROUNDING.relative)), load_schema(schema), protocol)

    @takes_any_array
    def update(
        self,
        truth: TruthBatch,
        keypoints: Real[ArrayLike, "B D K C"],
        scores: Real[ArrayLike, "B D"],
        mask: Shaped[ArrayLike, "B D"] | None = None,
        boxes: Real[ArrayLike, "B D 4"] | None = None,
    ) -> PoseAccumulator:
        """Adds a batch of images, each with all its detections, in any order. `mask` is false for padding."""
        if not isinstance(truth, TruthBatch):
            raise InputError(f"truth must be one of pose.truth_batches; got {type(truth).__name__}")
        if truth.schema and (truth.schema.sigmas, truth.schema.has_exclusions) != (
            self.schema.sigmas,
            self.schema.has_exclusions,
        ):
            raise InputError(
                f"the ground truth has the {truth.schema.name} schema, but the accumulator {self.schema.name}; "
                "make it with truth.schema, of `truth.with_shared_keypoints()` to score COCO's 17 of 25"
            )
        shape, points = (*jnp.shape(truth.mask), *jnp.shape(scores)[-1:]), len(self.schema)
        if jnp.shape(scores) != shape or jnp.shape(keypoints) not in ((*shape, points, 2), (*shape, points, 3)):
            raise InputError(
                f"{shape[0]} images need scores of shape ({shape[0]}, D) and keypoints of shape "
                f"({shape[0]}, D, {points}, 2 or 3); got {jnp.shape(scores)} and {jnp.shape(keypoints)}"
            )
        if boxes is not None and jnp.shape(boxes) != (*shape, 4):
            raise InputError(f"boxes need shape {(*shape, 4)}; got {jnp.shape(boxes)}")
        return _update(self, truth, keypoints, scores, mask, boxes)

    def compute(self) -> dict[str, Array]:
        """The ten summaries, the LiCC figures, `precision`, `recall`, the `images` seen and three flags.

        `overflowed` means that an image had no slot, `invalid` that a detection was not finite, and
        `conflicting` that an image came again with other detections. Any of them raises `InputError`;
        inside `jit`, it makes every score NaN.
        """
        overflowed = f"an image_index lay outside the capacity of {self.slots.capacity}; use len(truth.images)"
        return self._computed(_compute, {"overflowed": overflowed, "invalid": NOT_FINITE, "conflicting": _SPLIT_IMAGE})


@jax.jit
@on_any_mesh()
def _update(
    state: PoseAccumulator, truth: Any, poses: Array, scores: Array, mask: Array | None, boxes: Array | None
) -> PoseAccumulator:
    protocol, mask = state.protocol, padding_mask(mask, scores.shape)
    if not scores.shape[1]:  # One column of padding, so that there is something to gather from.
        poses, scores, mask, boxes = jax.tree.map(
            lambda leaf: jnp.zeros_like(leaf, shape=(len(leaf), 1, *leaf.shape[2:])), (poses, scores, mask, boxes)
        )
    (poses,), (scores,) = as_floats(poses), as_floats(scores)
    measures = measure(poses, None if boxes is None else box_areas(boxes), truth.body_keypoints)
    finite = (~mask | (measures.finite & jnp.isfinite(scores))).all(1)
    described = features_of(poses, scores)
    count = mask.sum(1, keepdims=True)
    features = jnp.concatenate([count, jnp.where(mask[..., None], described, 0).sum(1) / jnp.maximum(count, 1)], 1)

    scores = jnp.where(mask, scores, -jnp.inf)
    best = jnp.argsort(-scores, axis=1, stable=True)[:, : protocol.max_results].astype(jnp.int32)
    best += jnp.arange(0, scores.size, scores.shape[1], dtype=jnp.int32)[:, None]
    real = take(mask.ravel(), best)
    flat = poses.reshape(scores.size, *poses.shape[2:])
    outcomes = _match_images(truth, flat, jnp.where(real, best, scores.size), state.schema, protocol)
    inside = jnp.where(real, area_lanes(take(measures.area.ravel(), best), protocol), NO_LANES)
    spare = (0, 0), (0, protocol.max_results - best.shape[1])
    record = _Record(
        jnp.pad(take(scores.ravel(), best), spare, constant_values=-jnp.inf),
        jnp.pad(take(outcomes.true_positive, best), spare),
        jnp.pad(false_positive_lanes(inside, take(outcomes.matched, best)), spare),
        outcomes.people,
        outcomes.tally,
        jax.vmap(licc.confidence_range)(licc.confidences_of(poses), mask),
    )
    return state._put(truth.image_index, truth.mask.astype(bool), finite, record, features)


def _match_images(truth: Any, poses: Array, best: Array, schema: Schema, protocol: Protocol) -> Outcomes:
    """The outcomes, with `people` and `tally` summed for each image."""
    images, width = truth.person_mask.shape
    present = truth.person_mask.astype(bool).ravel()
    columns = [
        each.reshape(len(present), *each.shape[2:])
        for each in (truth.keypoints, truth.areas, truth.boxes, truth.crowd.astype(bool), truth.ignored.astype(bool))
    ]

    def match(seats: Array, real: Array) -> Outcomes:
        keypoints, areas, boxes, crowd, ignored = (take(column, seats) for column in columns)
        image = seats // width
        people = keypoints, (keypoints[..., 2] > 0).sum(1), areas, boxes, crowd, ignored | crowd | ~real
        labels = Labels(*people, image, jnp.zeros_like(image), image, None, None, schema, images, 1, images, None, True)
        outcomes = match_people(labels, poses, jnp.where(real[:, None], take(best, image), len(poses)).T, protocol)
        sums = jax.ops.segment_sum(jnp.hstack([outcomes.people, outcomes.tally]), image, images)
        return outcomes._replace(people=sums[:, : outcomes.people.shape[1]], tally=sums[:, outcomes.people.shape[1] :])

    def match_everyone() -> Outcomes:
        return match(jnp.arange(len(present), dtype=jnp.int32), present)

    def match_within(room: int) -> Outcomes:
        (seats,) = jnp.nonzero(present, size=room, fill_value=len(present) - 1)
        return match(seats.astype(jnp.int32), jnp.arange(room) < present.sum())

    def match_those_present() -> Outcomes:
        rooms = np.ceil(np.multiply(_SHARES_OF_ROOM[:-1], len(present))).astype(int)
        branches: list[Any] = [*(functools.partial(match_within, room) for room in rooms), match_everyone]
        return lax.switch((present.sum() > rooms).sum(), branches)

    return lax.platform_dependent(cpu=match_those_present, default=match_everyone)


@jax.jit
@on_any_mesh()
def _compute(state: PoseAccumulator) -> dict[str, Array]:
    records, filled = state.slots.records, state.slots.filled
    order = sorting.descending(records.scores.ravel())
    ranked = Ranked(*(take(lanes.ravel(), order) for lanes in (records.true_positive, records.false_positive)))
    people, tally = (each.sum(0, dtype=jnp.int32) for each in (records.people, records.tally))
    curves = lane_curves(ranked, people[None], state.protocol.lane_bits)
    limits = records.confidence_range.max(0, where=filled[:, None], initial=-jnp.inf)
    scores = figures(curves, tally, licc.is_scorable(limits, state.schema), state.protocol)
    scores |= {"precision": curves.precision[:, :, 0], "recall": curves.recall[:, 0], "images": filled.sum()}
    conflicting = state.slots.differing(ROUNDING.after_exact(1)).any()
    return with_faults(scores, {"overflowed": state.overflowed, "invalid": state.invalid, "conflicting": conflicting})
