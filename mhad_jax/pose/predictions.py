"""A model's results, as arrays."""

import copy
from typing import Any

import numpy as np

from mhad_jax import limits
from mhad_jax.data.arrays import to_numpy
from mhad_jax.errors import InputError
from mhad_jax.numerics import float_dtype
from mhad_jax.pose.ids import as_ids


class Predictions:
    """N results, from NumPy, JAX or PyTorch arrays. Keypoints are not copied, and `evaluate` checks them.

    Args:
        image_ids: (N,) numbers or strings.
        keypoints: (N, K, 3) as x, y and confidence, or (N, K, 2), in pixels; or either, flattened.
        scores: (N,); higher is surer.
        boxes: (N, 4) as x, y, width and height, with a row of NaN for a result that has none. A
            box, or else the keypoints' extent, decides whether an unmatched result is medium or large.
        category_ids: (N,); needed only when the truth has several categories.
        body_keypoints: How many leading keypoints make a pose by themselves, as WholeBody's 17 do.
        whole_scores: (N,); used in place of `scores` when more than the body is scored.
        source: What to call the results in a message.
    """

    def __init__(
        self,
        image_ids: Any,
        keypoints: Any,
        scores: Any,
        boxes: Any = None,
        category_ids: Any = None,
        *,
        body_keypoints: int | None = None,
        whole_scores: Any = None,
        source: str = "predictions",
    ) -> None:
        self.source = source
        self.body_keypoints = body_keypoints
        self.image_ids = as_ids(image_ids, f"{source}: image_ids")
        self.category_ids = None if category_ids is None else as_ids(category_ids, f"{source}: category_ids")
        self.scores = to_numpy(scores, f"{source}: scores").astype(np.float64)
        self.whole_scores = None if whole_scores is None else np.asarray(whole_scores, np.float64)
        self.boxes = None if boxes is None else to_numpy(boxes, f"{source}: boxes").astype(np.float64, copy=False)
        points = to_numpy(keypoints, f"{source}: keypoints")
        points = np.ascontiguousarray(points, float_dtype(points.dtype))
        count = len(self.image_ids)
        self._was_flat = points.ndim == 2
        if not count and not points.size:
            points = points.reshape(0, 0, 3)
        elif self._was_flat and points.shape[1] % 6 in (0, 2, 3, 4):
            points = points.reshape(len(points), -1, 2 if points.shape[1] % 3 else 3)
        if points.ndim != 3 or len(points) != count or points.shape[2] not in (2, 3) or (count and not points.size):
            raise InputError(f"{source}: keypoints need shape ({count}, K, 2 or 3); got {points.shape}")
        if points.shape[1] > limits.KEYPOINTS:
            raise InputError(f"{source}: has {points.shape[1]} keypoints; the limit is {limits.KEYPOINTS}")
        self.keypoints = points
        for name in ("scores", "whole_scores", "category_ids", "boxes"):
            shape = (count, 4) if name == "boxes" else (count,)
            if (array := getattr(self, name)) is not None and array.shape != shape:
                raise InputError(f"{source}: {name} need shape {shape}; got {array.shape}")

    def __len__(self) -> int:
        return len(self.scores)

    def keypoints_for(self, count: int) -> np.ndarray:
        """The keypoints, read as x, y pairs if they came flattened and that gives `count` of them."""
        if not len(self):
            return np.zeros((0, count, 3))
        if self._was_flat and self.keypoints[0].size == 2 * count:
            return self.keypoints.reshape(-1, count, 2)
        return self.keypoints

    def select(self, rows: np.ndarray | slice) -> "Predictions":
        """Some of the results."""
        chosen = copy.copy(self)
        for name in ("image_ids", "category_ids", "scores", "whole_scores", "boxes", "keypoints"):
            if (array := getattr(self, name)) is not None:
                setattr(chosen, name, array[rows])
        return chosen
