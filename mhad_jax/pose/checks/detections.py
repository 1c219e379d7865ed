"""Everything that stops detections from being scored."""

from collections.abc import Iterable, Iterator

import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.io.coco_records import BOX_FORMAT_HELP
from mhad_jax.io.ids import IdIndex
from mhad_jax.pose.checks.boxes import are_corners, extents, other_form
from mhad_jax.pose.inputs import Inputs, Sample

# Normalised coordinates may stray a little outside the image.
LARGEST_NORMALISED = 2
_SAMPLED_BOXES = 64


def refuse(problems: Iterable[str]) -> None:
    for problem in problems:
        raise InputError(problem)


def all_problems(inputs: Inputs) -> Iterator[str]:
    """For detections on the host, when time matters less than a full list."""
    yield from listing_problems(inputs)
    if not inputs.mismatch:
        yield from number_problems(inputs)
        yield from sample_problems(inputs, inputs.sample())


def listing_problems(inputs: Inputs) -> Iterator[str]:
    """Keypoints, images and categories that the ground truth does not have, and what the protocol needs."""
    detections, truth = inputs.detections, inputs.truth
    if mismatch := inputs.mismatch:
        yield mismatch
    yield from _unknown(detections.image_ids, inputs.image, truth.images, "images", inputs)
    if detections.category_ids is not None:
        yield from _unknown(detections.category_ids, inputs.category, truth.categories, "categories", inputs)
    elif len(truth.categories) > 1 and len(detections):
        yield f"{detections.source}: detections need a category_id, since {truth.source} has several categories"
    protocol = inputs.protocol
    if len(detections) and protocol.nms and protocol.input_size:
        boxes = detections.boxes
        if boxes is None or (isinstance(boxes, np.ndarray) and np.isnan(boxes[:, 0]).any()):
            yield f"{detections.source}: NMS with `input_size` (--input_size) needs a box for each; some have no boxes"
    if protocol.rescore not in (None, "bbox") and inputs.given_keypoints.shape[2] == 2:
        yield f"{detections.source}: rescoring needs keypoints with confidences"


def number_problems(inputs: Inputs) -> Iterator[str]:
    """Names the detections that are not finite. Slow, so called only once a kernel has seen one."""
    source = inputs.detections.source
    finite_poses, boxes = np.isfinite(inputs.scored_keypoints).all((1, 2)), inputs.detections.boxes
    if boxes is not None:
        with np.errstate(all="ignore"):
            finite_poses &= np.isfinite(boxes.sum(1) + boxes[:, 2] * boxes[:, 3]) | np.isnan(boxes).all(1)
    for finite, part in ((finite_poses, "keypoints or box"), (np.isfinite(inputs.scores), "score")):
        if not finite.all():
            records = first_few(np.flatnonzero(~finite))
            yield f"{source}: detection {records} (counting from 0): NaN, null or infinity in its {part}"


def sample_problems(inputs: Inputs, sample: Sample) -> Iterator[str]:
    """Coordinates and boxes that are not in COCO's form."""
    if sample.boxes is not None and not inputs.detections.has_stated_boxes:
        poses = sample.keypoints[:: -(-len(sample.boxes) // _SAMPLED_BOXES) or 1]
        boxes = sample.boxes[:: -(-len(sample.boxes) // _SAMPLED_BOXES) or 1]
        spans = np.ptp(poses[..., :2], axis=1).max(-1) if poses.size else np.zeros(1)
        if (np.abs(boxes[:, 2:]) <= LARGEST_NORMALISED).all() and np.median(spans) > 5 * LARGEST_NORMALISED:
            yield (
                f"{inputs.detections.source}: its boxes are at most {LARGEST_NORMALISED} wide, though the poses are in "
                "pixels; give them in pixels, or leave them out"
            )
        if form := other_form(boxes, poses):
            yield f"{inputs.detections.source}: its boxes look like {form}; convert them to x, y, width and height"
        elif not (boxes[:, 2:] < boxes[:, :2]).any() and are_corners(boxes, extents(poses, poses[..., 0] > 0)):
            yield f"{inputs.detections.source}: its boxes look like two corners; {BOX_FORMAT_HELP}"
    values = np.concatenate([sample.keypoints[..., 0], sample.keypoints[..., 1]])
    # Models put a keypoint that they did not find at 0, at -1, or at some value far below.
    is_found = (values != 0) & (values != -1) & (values != values.min(initial=0))
    small, found = np.count_nonzero(is_found & (np.abs(values) <= LARGEST_NORMALISED)), np.count_nonzero(is_found)
    if found and small / found >= 0.9 and (inputs.is_blind or inputs.truth.is_in_pixels):
        yield (
            f"{inputs.detections.source}: the coordinates lie around 0 to 1, but {inputs.truth.source} is in pixels; "
            "multiply them by each image's width and height"
        )


def _unknown(ids: np.ndarray, positions: np.ndarray, known: IdIndex, kind: str, inputs: Inputs) -> Iterator[str]:
    if len(positions) and positions.min() < 0:
        unknown = positions < 0
        yield (
            f"{inputs.detections.source}: {unknown.sum()} detections, first detection {unknown.argmax()} (counting "
            f"from 0), are on {kind} that {inputs.truth.source} does not list: {first_few(np.unique(ids[unknown]))} "
            f"(it has {first_few(known.ids, 3)})"
        )
