"""AP, AR and LiCC as a running state that takes any detections in any batches."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Real, Shaped

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.numerics import as_floats
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.device import scoring
from mhad_jax.pose.device.figures import with_faults
from mhad_jax.pose.device.repeats import ROUNDING, SAME_NUMBER, are_other_detections, features_of
from mhad_jax.pose.device.slot_accumulator import SlotAccumulator, unused
from mhad_jax.pose.device.slots import form
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.detections import box_areas, measure
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import Options, Protocol
from mhad_jax.pose.schema import Schema, keypoint_mismatch, load_schema

_NO_CATEGORY = -1


class _Record(NamedTuple):
    image: Any
    category: Any
    keypoints: Any
    score: Any
    box: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DetectionAccumulator(SlotAccumulator):
    """Keeps each detection in a slot of its own, and scores them all as `pose.score` does."""

    @classmethod
    def empty(cls, capacity: int, schema: Schema | PathLike = "coco") -> DetectionAccumulator:
        """`capacity` is the number of detections, or more. Each costs 12 bytes a keypoint and 84 more, in float32."""
        chosen = load_schema(schema)
        whole, real = form((), np.int32), form((), float)
        forms = _Record(whole, whole, form((len(chosen), 3), float), real, form((4,), float))
        return cls(*unused(capacity, "detections", forms, 2 + len(ROUNDING.relative)), chosen)

    @takes_any_array
    @jax.jit
    @on_any_mesh()
    def update(
        self,
        detection_index: Int[ArrayLike, " N"],
        index: Int[ArrayLike, " N"],
        keypoints: Real[ArrayLike, "N K C"],
        scores: Real[ArrayLike, " N"],
        mask: Shaped[ArrayLike, " N"] | None = None,
        boxes: Real[ArrayLike, "N 4"] | None = None,
        *,
        category_index: Int[ArrayLike, " N"] | None = None,
    ) -> Self:
        """Adds a batch. The other arguments are those of `pose.score`.

        Args:
            detection_index: Each detection's number in the whole set, from 0 to below the capacity, such as
                its row in your data set. One that comes again counts once. It also breaks ties between scores.
        """
        given = scoring.checked_detections(self.schema, index, keypoints, scores, mask, boxes, category_index)
        slot = scoring.checked_column("detection_index", detection_index, given.mask.shape, jnp.integer)
        poses, score = as_floats(given.keypoints, given.scores)
        # An index that is out of range must stay so, and not be taken for no category at all.
        category = jnp.full_like(slot, _NO_CATEGORY) if given.category is None else given.category
        category -= 0 if given.category is None else given.category < 0
        boxes = jnp.full_like(score, jnp.nan, shape=(len(score), 4)) if given.boxes is None else given.boxes
        points = jnp.concatenate([poses[..., :2], licc.confidences_of(poses)[..., None]], -1)
        record = _Record(given.image, category, points, score, boxes)
        features = jnp.column_stack([given.image, category, features_of(poses, score)])
        finite = measure(poses, box_areas(boxes), None).finite & jnp.isfinite(score)
        return self._put(slot, given.mask, finite, record, features)

    def compute(
        self,
        labels: Labels,
        **options: Unpack[Options],
    ) -> dict[str, Array]:
        """What `pose.score` gives for the detections seen, or NaN before any update; and two more flags.

        `overflowed` means that a detection had no slot, and `conflicting` that different ones had the same
        number. Any flag raises `InputError`; inside `jit`, it makes every score NaN.
        """
        scoring.check_labels(labels, has_categories=True)
        if mismatch := keypoint_mismatch(len(self.schema), labels.schema):
            raise InputError(f"make the accumulator with the labels' schema, {labels.schema.name}: its {mismatch}")
        faults = {
            "overflowed": f"a detection_index lay outside the capacity of {self.slots.capacity}",
            "conflicting": SAME_NUMBER,
            **scoring.FAULTS,
        }
        if labels.categories > 1:
            faults["unlisted"] += "; with several categories, every update needs a `category_index`"
        protocol = Protocol.of(**options)
        if protocol.nms and protocol.input_size:
            faults["boxless"] = "`input_size` gives the crops of the detections' boxes, but `update` was given none"
        return self._computed(lambda state: _compute(state, labels, protocol), faults)


@functools.partial(jax.jit, static_argnames="protocol")
@on_any_mesh()
def _compute(state: DetectionAccumulator, labels: Labels, protocol: Protocol) -> dict[str, Array]:
    record, filled = state.slots.records, state.slots.filled
    category = record.category
    if labels.categories == 1:
        category = jnp.where(category == _NO_CATEGORY, 0, category)
    poses = record.keypoints[:, : len(labels.schema)]
    scored = scoring.score_detections(
        labels, scoring.Detections(record.image, category, poses, record.score, filled, record.box), protocol
    )
    faults = scored.faults | {
        "invalid": state.invalid,
        "overflowed": state.overflowed,
        "conflicting": are_other_detections(state.slots.differing, filled.sum()),
    }
    if protocol.nms and protocol.input_size:
        faults["boxless"] = filled.any() & (jnp.isnan(record.box[:, 0]) | ~filled).all()
    scores = with_faults(scored.scores, faults | {"empty": ~filled.any()})
    del scores["empty"]
    return scores
