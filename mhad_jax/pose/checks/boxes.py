"""Telling boxes that were given in another form from COCO's x, y, width and height."""

import numpy as np

# What turns each into two corners. Corners themselves have no name here, since `are_corners` tells them.
_FORMS: dict[str | None, np.ndarray] = {
    None: np.eye(4),
    "y1, x1, y2, x2": np.eye(4)[:, [1, 0, 3, 2]],
    "x1, x2, y1, y2": np.eye(4)[:, [0, 2, 1, 3]],
    "y, x, height, width": np.array([[0, 1, 0, 1], [1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 0]]),
    "a centre, a width and a height": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_ENOUGH_BOXES = 8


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


def other_form(boxes: np.ndarray, poses: np.ndarray) -> str | None:
    """The form in which the boxes fit closely around their poses, if they do not in COCO's."""
    if len(boxes) < _ENOUGH_BOXES or not poses.size:
        return None
    middle = poses[:, :, :2].mean(1)
    if (np.abs(middle - boxes[:, :2] - boxes[:, 2:] / 2) < boxes[:, 2:] / 4).all(1).mean() > 0.5:
        return None
    own = extents(poses, poses[..., 0] > 0)
    with np.errstate(invalid="ignore"):
        around, tolerance = np.concatenate([own[:, :2], own[:, :2] + own[:, 2:]], 1), 0.2 * own[:, 2:].mean(1)
        fitting = {form: (np.abs(boxes @ x - around).mean(1) < tolerance).mean() for form, x in _FORMS.items()}
    best = max(fitting, key=fitting.__getitem__)
    return best if fitting[best] > 0.5 else None
