"""Ground truth as fixed-shape batches, for scoring inside `jit`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.ordering import ascending, ranges
from mhad_jax.io.ids import as_ids
from mhad_jax.pose.checks import detections as checks
from mhad_jax.pose.formats.coco_truth import read_ground_truth
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host.ranking import rank
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol
from mhad_jax.pose.schema import Schema


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TruthBatch:
    """B images with room for G people each.

    Attributes:
        image_index: Each image's position in `truth.images.ids`. It breaks ties between scores,
            and tells the accumulator when it has seen an image before.
        mask, person_mask: False for padding, and for an image without labels.
        body_keypoints: How many leading keypoints give a detection its size, if not all do.
    """

    image_index: Int[ArrayLike, " B"]
    mask: Bool[ArrayLike, " B"]
    keypoints: Float[ArrayLike, "B G K 3"]
    areas: Float[ArrayLike, "B G"]
    boxes: Float[ArrayLike, "B G 4"]
    crowd: Bool[ArrayLike, "B G"]
    ignored: Bool[ArrayLike, "B G"]
    person_mask: Bool[ArrayLike, "B G"]
    schema: Schema | None = dataclasses.field(default=None, metadata={"static": True})
    body_keypoints: int | None = dataclasses.field(default=None, metadata={"static": True})


class PredictionBatch(NamedTuple):
    """Detections for B images with room for D each, in the order of `PoseAccumulator.update`'s arguments."""

    keypoints: Float[ArrayLike, "B D K C"]
    scores: Float[ArrayLike, "B D"]
    mask: Bool[ArrayLike, "B D"]
    boxes: Float[ArrayLike, "B D 4"]


def truth_batches(
    truth: GroundTruth | PathLike, batch_size: int, *, image_ids: Any = None, category_id: Any = None
) -> list[TruthBatch]:
    """Batches of one shape, the last one padded.

    Args:
        image_ids: The images in your loader's order; by default all of them, sorted by id.
        category_id: Needed when there are several. An accumulator scores one category.
    """
    labels = truth if isinstance(truth, GroundTruth) else read_ground_truth(truth)
    if batch_size < 1:
        raise InputError(f"batch_size is {batch_size}; it must be at least 1")
    category = _category_position(labels, category_id)
    images = np.arange(len(labels.images), dtype=np.int32) if image_ids is None else labels.image_index(image_ids)
    batches = []
    for start in range(0, len(images), batch_size):
        mask = np.arange(start, start + batch_size) < len(images)
        index = images.take(np.arange(start, start + batch_size), mode="clip")
        mask &= labels.is_scored[index]
        scene = labels.scene_of(index, category)
        sizes = labels.scene_sizes[scene] * mask
        people = ranges(labels.scene_starts[scene], sizes)
        present = np.arange(max(1, labels.scene_sizes.max())) < sizes[:, None]
        columns = labels.keypoints, labels.areas, labels.boxes, labels.crowd, labels.ignored
        keypoints, areas, boxes, crowd, ignored = (_spread(each[people], present) for each in columns)
        batches.append(
            TruthBatch(
                index, mask, keypoints, areas, boxes, crowd, ignored, present, labels.schema, labels.body_keypoints
            )
        )
    return batches


def prediction_batch(
    truth: GroundTruth, found: Predictions, *, max_results: int = MAX_RESULTS, category_id: Any = None
) -> PredictionBatch:
    """Stored detections with a row for each of the truth's images; pick rows by a batch's `image_index`."""
    inputs = Inputs.of(truth, found.on_host(), Protocol(max_results))
    checks.refuse(checks.all_problems(inputs))
    order = rank(inputs)
    order = order[inputs.category[order] == _category_position(truth, category_id)]
    order = order[ascending(inputs.image[order])]
    present = np.arange(max_results) < np.bincount(inputs.image[order], minlength=len(truth.images))[:, None]
    keypoints, scores, own_boxes = inputs.scored_keypoints[order], inputs.scores[order], inputs.detections.boxes
    boxes = np.full((len(order), 4), np.nan) if own_boxes is None else own_boxes[order]
    if inputs.body_keypoints:  # The batches of truth may not know that these came in parts.
        body = keypoints[:, : inputs.body_keypoints, :2]
        boxes = np.where(np.isnan(boxes), np.concatenate([body.min(1), np.ptp(body, 1)], 1), boxes)
    return PredictionBatch(_spread(keypoints, present), _spread(scores, present), present, _spread(boxes, present))


def _category_position(truth: GroundTruth, category_id: Any) -> Any:
    if category_id is None and len(truth.categories) == 1:
        return 0
    (position,) = truth.categories.find(as_ids([category_id], "category_id"))
    if position < 0:
        raise InputError(f"category_id must be one of {truth.categories.ids.tolist()}")
    return position


def _spread(rows: np.ndarray, present: np.ndarray) -> np.ndarray:
    table = np.zeros(present.shape + rows.shape[1:], rows.dtype)
    table[present] = rows
    return table
