"""Telling boxes that were given as corners from COCO's x, y, width and height."""

import numpy as np


def extents(points: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """(N, 4): the box, in COCO's form, around the (N, K) `shown` points of each pose; not finite without any."""
    xy, where = points[..., :2], shown[..., None]
    low = xy.min(1, where=where, initial=np.inf)
    return np.concatenate([low, xy.max(1, where=where, initial=-np.inf) - low], 1)


def are_corners(boxes: np.ndarray, own_extents: np.ndarray) -> bool:
    """Whether every box could be two corners, and read so, they are centred far better on their poses."""
    known = np.isfinite(boxes).all(1) & np.isfinite(own_extents).all(1) & (own_extents[:, 2:] > 0).all(1)
    first, second, start, size = boxes[known, :2], boxes[known, 2:], own_extents[known, :2], own_extents[known, 2:]
    if not known.any() or (second < first).any() or np.median(size / np.maximum(second - first, 1e-9)) < 0.3:
        return False
    middle, scale = start + size / 2, size.sum(1)
    as_corners, as_sizes = (np.abs(x - middle).sum(1) / scale for x in ((first + second) / 2, first + second / 2))
    return bool(np.median(as_sizes) > max(0.03, 2 * np.median(as_corners)))
