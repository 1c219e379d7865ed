"""A model's results, as arrays."""

import copy
import functools
from typing import Any

import jax
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import float_dtype
from mhad_jax.core.parallel.devices import on_accelerator, own_settings
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import to_array, to_numpy
from mhad_jax.io.ids import as_ids

_NUMBERS = ("keypoints", "scores", "whole_scores", "boxes")


class Predictions:
    """N detections, from NumPy, JAX or PyTorch arrays.

    Keypoints are not copied, and `evaluate` checks them. If they are on an accelerator, they stay there.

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
        points = to_array(keypoints, f"{source}: keypoints")

        def column(values: Any, name: str) -> Any:
            if values is None:
                return None
            array = (to_array if on_accelerator(points) else to_numpy)(values, f"{source}: {name}")
            return array if on_accelerator(array) else array.astype(np.float64, copy=name != "boxes")

        self.scores, self.whole_scores = column(scores, "scores"), column(whole_scores, "whole_scores")
        self.boxes = column(boxes, "boxes")
        if not on_accelerator(points):
            points = np.ascontiguousarray(points, float_dtype(points.dtype))
        count = len(self.image_ids)
        self._was_flat = points.ndim == 2
        if not count and not points.size:
            points = np.zeros((0, 0, 3))
        elif self._was_flat and points.shape[1] % 6 in (0, 2, 3, 4):
            points = _in_points(points, 2 if points.shape[1] % 3 else 3)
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

    def keypoints_for(self, count: int) -> Any:
        """The keypoints, read as x, y pairs if they came flattened and that gives `count` of them."""
        if not len(self):
            return np.zeros((0, count, 3))
        if self._was_flat and self.keypoints.size == 2 * count * len(self):
            return _in_points(self.keypoints, 2)
        return self.keypoints

    def select(self, rows: np.ndarray | slice) -> "Predictions":
        """Some of the detections."""
        chosen, positions = copy.copy(self), np.arange(len(self))[rows]
        for name in ("image_ids", "category_ids", *_NUMBERS):
            if on_accelerator(array := getattr(self, name)):
                with own_settings(float64=True):
                    setattr(chosen, name, _take_rows(array, positions))
            elif array is not None:
                setattr(chosen, name, array[rows])
        return chosen

    def on_host(self) -> "Predictions":
        """The same detections in NumPy arrays."""
        if not on_accelerator(self.keypoints):
            return self
        fetched = copy.copy(self)
        for name, array in jax.device_get({name: getattr(self, name) for name in _NUMBERS}).items():
            dtype = float_dtype(array.dtype) if name == "keypoints" else np.float64
            setattr(fetched, name, None if array is None else np.ascontiguousarray(array, dtype))
        return fetched


def _in_points(keypoints: Any, width: int) -> Any:
    if not on_accelerator(keypoints):
        return keypoints.reshape(len(keypoints), -1, width)
    with own_settings(float64=True):
        return _reshaped(keypoints, width)


@functools.partial(jax.jit, static_argnames="width")
@on_any_mesh()
def _reshaped(keypoints: jax.Array, width: int) -> jax.Array:
    return keypoints.reshape(len(keypoints), -1, width)


@jax.jit
@on_any_mesh()
def _take_rows(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array[rows]
