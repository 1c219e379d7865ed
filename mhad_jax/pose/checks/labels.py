"""Ground truth whose areas or boxes cannot belong to its keypoints."""

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.pose.checks.boxes import are_corners, extents

BOX_AREA_SHARE = 0.53
BOX_AREA_HELP = f'set `area="box"` (--area=box) to use {BOX_AREA_SHARE} times the area of each box'
_SAMPLED_PEOPLE = 64


def check_sizes(points: np.ndarray, areas: np.ndarray, boxes: np.ndarray, people: np.ndarray, source: str) -> None:
    """Looks at a few of the labelled `people`, since a slip of this kind runs through a whole file."""
    people = people[:: -(-len(people) // _SAMPLED_PEOPLE) or 1]
    if not len(people):
        return
    own, areas, boxes = extents(points[people], points[people, :, 2] > 0), areas[people], boxes[people]
    remedy = BOX_AREA_HELP if (boxes[:, 2:] > 1).all(1).mean() > 0.5 else "the boxes cannot stand in for them"
    spans = np.square(own[:, 2:].sum(1))
    area, span = (np.median(each[spans > 0]) if spans.any() else 0 for each in (areas, spans))
    if not areas.any() or ((areas <= 1).all() and (span > 64 or (np.isin(areas, (0, 1)).all() and 0 < span < 4))):
        raise InputError(f"{source}: the areas are all from 0 to 1, which does not fit the keypoints; {remedy}")
    if 0 < span <= 4 and area > 100 * span:
        raise InputError(
            f"{source}: the keypoints lie around 0 to 1, but the areas are in pixels; multiply the keypoints of both "
            "files by each image's width and height"
        )
    if are_corners(boxes, own):
        raise InputError(f"{source}: its boxes look like two corners; COCO's are x, y, width and height")
