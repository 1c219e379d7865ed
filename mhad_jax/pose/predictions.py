"""A model's detections, as arrays."""

import copy
import functools
import json
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike, staged
from mhad_jax.core.numerics import float_dtype
from mhad_jax.core.parallel.devices import on_accelerator, own_settings
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import to_array, to_numpy
from mhad_jax.io.ids import as_ids
from mhad_jax.pose.schema import BUILT_IN, Schema, load_schema

BoxFormat = Literal["xywh", "xyxy"]
NPZ_FORMAT_VERSION = 1
COLUMNS = ("image_ids", "keypoints", "scores", "boxes", "category_ids", "whole_scores", "file_names")
_NUMBERS = ("keypoints", "scores", "whole_scores", "boxes")


class Predictions:
    """N detections, from NumPy, JAX or PyTorch arrays.

    Keypoints are not copied, and `evaluate` checks them. If they are on an accelerator, they stay there.

    Args:
        image_ids: (N,) numbers or strings.
        keypoints: (N, K, 3) as x, y and confidence, or (N, K, 2), in pixels; or either, flattened.
        scores: (N,); higher is surer.
        boxes: (N, 4) as x, y, width and height, with a row of NaN for a detection that has none. A
            box, or else the keypoints' extent, decides whether an unmatched detection is medium or large.
        category_ids: (N,); needed only when the truth has several categories.
        schema: The detections' own, if it is not the ground truth's. Keypoints are then matched by name.
        box_format: "xyxy" for boxes given as two corners. Unless it is stated, "xywh" is checked against the poses.
        file_names: (N,); if the ground truth has them all, they decide the images in place of the ids.
        body_keypoints: How many leading keypoints make a pose by themselves, as WholeBody's 17 do.
        whole_scores: (N,); used in place of `scores` when more than the body, by default 17 points, is scored.
        source: What to call the detections in a message.
    """

    def __init__(
        self,
        image_ids: Any,
        keypoints: Any,
        scores: Any,
        boxes: Any = None,
        category_ids: Any = None,
        *,
        schema: Schema | PathLike | None = None,
        box_format: BoxFormat | None = None,
        file_names: Any = None,
        body_keypoints: int | None = None,
        whole_scores: Any = None,
        source: str = "predictions",
    ) -> None:
        self.source = source
        if box_format not in (None, "xywh", "xyxy"):
            raise InputError(f"box_format is {box_format!r}; choose xywh or xyxy")
        self.schema = None if schema is None else load_schema(schema)
        self.has_stated_boxes, self.body_keypoints = box_format is not None, body_keypoints
        self.file_names = None if file_names is None else np.asarray(file_names, str)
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
        for name in ("scores", "whole_scores", "category_ids", "file_names", "boxes"):
            shape = (count, 4) if name == "boxes" else (count,)
            if (array := getattr(self, name)) is not None and array.shape != shape:
                raise InputError(f"{source}: {name} need shape {shape}; got {array.shape}")
        if box_format == "xyxy" and self.boxes is not None:
            self.boxes = _from_corners(self.boxes)
            if not on_accelerator(self.boxes) and (self.boxes[:, 2:] < 0).any(1).sum() > count / 10:
                raise InputError(f"{source}: as two corners, many of its boxes have a negative size; are they xywh?")
        if whole_scores is not None and body_keypoints is None:
            self.body_keypoints = len(load_schema("coco"))

    def __len__(self) -> int:
        return len(self.scores)

    def keypoints_for(self, count: int) -> Any:
        """The keypoints, read as x, y pairs if they came flattened and that gives `count` of them."""
        if not len(self):
            return np.zeros((0, count, 3))
        if self._was_flat and self.keypoints.size == 2 * count * len(self):
            return _in_points(self.keypoints, 2)
        return self.keypoints

    def select(self, rows: np.ndarray | slice) -> Predictions:
        """Some of the detections."""
        chosen, positions = copy.copy(self), np.arange(len(self))[rows]
        for name in COLUMNS:
            if on_accelerator(array := getattr(self, name)):
                with own_settings(float64=True):
                    setattr(chosen, name, _take_rows(array, positions))
            elif array is not None:
                setattr(chosen, name, array[rows])
        return chosen

    def save(self, path: PathLike) -> None:
        """Writes a .npz file, which `read_predictions` and every command open."""
        if Path(path).suffix.lower() != ".npz":
            raise InputError(f"{path}: the name must end in .npz")
        own = self.on_host()
        stored = {name: getattr(own, name) for name in (*COLUMNS, "body_keypoints")}
        if self._was_flat and len(self):  # Only the ground truth can settle whether these are pairs or triples.
            stored["keypoints"] = own.keypoints.reshape(len(self), -1)
        if self.schema is not None:
            is_built_in = (
                self.schema.name in BUILT_IN and self.schema.keypoints == load_schema(self.schema.name).keypoints
            )
            stored["schema"] = self.schema.name if is_built_in else json.dumps(self.schema.keypoints)
        stored |= {"box_format": "xywh" if self.has_stated_boxes else None, "format_version": NPZ_FORMAT_VERSION}
        with staged(path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **{name: array for name, array in stored.items() if array is not None})

    def on_host(self) -> Predictions:
        """The same detections in NumPy arrays."""
        if not on_accelerator(self.keypoints):
            return self
        fetched = copy.copy(self)
        for name, array in jax.device_get({name: getattr(self, name) for name in _NUMBERS}).items():
            dtype = float_dtype(array.dtype) if name == "keypoints" else np.float64
            setattr(fetched, name, None if array is None else np.ascontiguousarray(array, dtype))
        return fetched


def _from_corners(boxes: Any) -> Any:
    library = jnp if on_accelerator(boxes) else np
    with own_settings(float64=True):
        return library.concatenate([boxes[:, :2], boxes[:, 2:].astype(float) - boxes[:, :2]], 1)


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
