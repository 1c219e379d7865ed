"""Ground truth whose areas or boxes cannot belong to its keypoints."""

import math
from collections.abc import Iterable
from typing import Any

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


@np.errstate(over="ignore")
def check_large_areas(areas: np.ndarray, boxes: np.ndarray, image_sizes: Iterable[Any], source: str) -> None:
    """Two slips of converters that make most areas larger than their boxes, and so every pose look better."""
    areas, boxes = (each[:: -(-len(areas) // _SAMPLED_PEOPLE) or 1] for each in (areas, boxes))
    too_large, most = areas > 1.2 * boxes[:, 2:].prod(1), max(3, len(areas) / 2)
    if too_large.sum() <= most:
        return
    of_images = {math.prod(size) for size in image_sizes if all(isinstance(side, int | float) for side in size)}
    slips = {
        "its box's right edge times its bottom one": np.isclose(areas, (boxes[:, :2] + boxes[:, 2:]).prod(1), 1e-3),
        "that of a whole image": np.isin(areas, list(of_images)),
    }
    for slip, fits in slips.items():
        if (too_large & fits).sum() > most:
            raise InputError(f"{source}: each area is {slip}; {BOX_AREA_HELP}")
