"""`Evaluator`: collects a loop's batches outside `jit`, and scores them all at the end."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel import distributed as cluster
from mhad_jax.core.parallel.devices import on_accelerator, own_settings
from mhad_jax.core.parallel.joining import joined_beside
from mhad_jax.io.arrays import to_array, to_host, to_numpy
from mhad_jax.io.ids import as_ids
from mhad_jax.pose.checks import detections as checks
from mhad_jax.pose.device.repeats import SAME_NUMBER, are_other_detections, features_of
from mhad_jax.pose.evaluation import evaluate
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.predictions import BoxFormat, Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.result import PoseResult
from mhad_jax.pose.schema import Schema, load_schema

_UNNUMBERED = -1


class _Batch(NamedTuple):
    """Copies of a batch's detections. The first three are on the host; `number` is their `detection_index`."""

    image: Any
    category: Any
    number: Any
    keypoints: Any
    scores: Any
    boxes: Any


class Evaluator:
    """Takes NumPy, JAX or PyTorch batches of any size. Those on an accelerator stay there.

    Args:
        distributed: Each process of a `jax.distributed` job gives its own batches, and `compute` scores them all.
        schema, box_format: The detections', as in `Predictions`.
        options: `evaluate`'s, such as `max_results`.
    """

    def __init__(
        self,
        truth: GroundTruth,
        *,
        distributed: bool = False,
        schema: Schema | PathLike | None = None,
        box_format: BoxFormat | None = None,
        **options: Any,
    ) -> None:
        self._protocol = Protocol.of(**{k: v for k, v in options.items() if k != "shared_keypoints"})
        if not isinstance(truth, GroundTruth):
            raise InputError(f"Evaluator takes a GroundTruth, as read_ground_truth gives; got {type(truth).__name__}")
        self.truth, self.distributed, self.options = truth, distributed, options
        self._form: dict[str, Any] = {"schema": schema and load_schema(schema), "box_format": box_format}
        self._batches: list[_Batch] = []

    def __len__(self) -> int:
        """How many detections this process has given since the last `reset`."""
        return sum(len(batch.image) for batch in self._batches)

    def reset(self) -> None:
        """Forgets every batch. Call it before each epoch or checkpoint."""
        self._batches = []

    def update(
        self,
        image_ids: Any,
        keypoints: Any,
        scores: Any,
        boxes: Any = None,
        category_ids: Any = None,
        *,
        mask: Any = None,
        detection_index: Any = None,
    ) -> None:
        """Adds a copy of N detections, as `Predictions` takes them. A batch that is refused adds nothing.

        Args:
            image_ids, category_ids: (N,), or one id for them all.
            mask: (N,), false for padding.
            detection_index: (N,), each detection's number in the whole set. With it, one that a sampler
                repeats counts once; without it, every row counts.
        """
        scores = to_array(scores, "scores")
        image_ids, category_ids = (_for_each(ids, scores.size) for ids in (image_ids, category_ids))
        given = Predictions(image_ids, keypoints, scores, boxes, category_ids, source="the batch", **self._form)
        number = np.full(len(given), _UNNUMBERED) if detection_index is None else _numbers(detection_index, len(given))
        if mask is not None:
            real = _mask(mask, len(given))
            given, number = given.select(np.flatnonzero(real)), number[real]
        if detection_index is not None and (number < 0).any():
            raise InputError("detection_index must not be negative; mask padding out")
        given.image_ids = self.truth.images.ids[self.truth.image_index(given.image_ids)]
        inputs = Inputs.of(self.truth, given, self._protocol, self.options.get("shared_keypoints", False))
        checks.refuse(checks.listing_problems(inputs))
        if not on_accelerator(given.keypoints):  # There it would cost a wait, so `compute` looks.
            checks.refuse(checks.number_problems(inputs))
        if not inputs.is_scored.all():
            given, number = given.select(np.flatnonzero(inputs.is_scored)), number[inputs.is_scored]
        if not len(given):
            return
        poses = given.keypoints_for(inputs.given_keypoints.shape[1])
        batch = _Batch(
            inputs.image[inputs.is_scored], inputs.category[inputs.is_scored], number, poses, given.scores, given.boxes
        )
        if self._batches:
            _check_alike(self._batches[0], batch)
        with own_settings(float64=True):
            self._batches.append(jax.tree.map(_copy, batch))

    def compute(self) -> PoseResult:
        """What `evaluate` gives for all the detections so far. More may be added afterwards."""
        with own_settings(float64=True):
            whole = _joined(self._batches) if self._batches else None
            if self.distributed and jax.process_count() > 1:
                whole = _of_all_processes(whole)
        if whole is None:
            return evaluate(self.truth, Predictions([], [], []), **self.options)
        ids = self.truth.images.ids[whole.image], self.truth.categories.ids[whole.category]
        form: dict[str, Any] = self._form | {"box_format": self._form["box_format"] and "xywh"}
        detections = Predictions(
            ids[0],
            whole.keypoints,
            whole.scores,
            whole.boxes,
            ids[1],
            source="the batches",
            **form,
        )
        if (whole.number != _UNNUMBERED).any():
            detections = detections.select(_first_visits(whole, detections))
        return evaluate(self.truth, detections, **self.options)


def _for_each(ids: Any, count: int) -> Any:
    """One id stands for a whole batch."""
    ids = to_host(ids)
    return np.repeat(np.asarray(ids), count) if ids is not None and math.prod(np.shape(ids)) == 1 else ids


def _numbers(values: Any, count: int) -> np.ndarray:
    numbers = as_ids(values, "detection_index")
    if numbers.shape != (count,) or numbers.dtype.kind != "i":
        raise InputError(f"detection_index needs {count} whole numbers, one for each detection")
    return numbers


def _mask(values: Any, count: int) -> np.ndarray:
    mask = to_numpy(values, "mask", flags=True)
    if mask.shape != (count,):
        raise InputError(f"mask has shape {mask.shape}, but the batch needs ({count},)")
    if not np.isin(mask, (0, 1)).all():
        raise InputError("mask needs true or false, or 1 or 0, for each detection")
    return mask != 0


def _check_alike(first: _Batch, batch: _Batch) -> None:
    if first.keypoints.shape[1:] != batch.keypoints.shape[1:]:
        raise InputError(f"the batch has poses of shape {batch.keypoints.shape[1:]}, not {first.keypoints.shape[1:]}")


def _copy(array: Any) -> Any:
    return jax.device_put(array, may_alias=False).block_until_ready() if on_accelerator(array) else np.array(array)


def _joined(batches: list[_Batch]) -> _Batch:
    if any(batch.boxes is not None for batch in batches):
        batches = [b._replace(boxes=np.full((len(b.image), 4), np.nan)) if b.boxes is None else b for b in batches]

    def join(*parts: Any) -> Any:
        resident = next(filter(on_accelerator, parts), None)
        return np.concatenate(parts) if resident is None else joined_beside(resident, parts)

    return jax.tree.map(join, *batches)


def _of_all_processes(own: _Batch | None) -> _Batch | None:
    forms = cluster.stack(np.array([0, 0] if own is None else own.keypoints.shape[1:]))
    if not forms.any():
        return None
    if len(np.unique(forms[forms.any(1)], axis=0)) > 1:
        raise InputError("the processes gave poses of different shapes")
    shapes = (), (), (), tuple(forms.max(0)), (), (4,)
    count = 0 if own is None else len(own.image)
    columns = [
        np.full((count, *shape), np.nan) if column is None else np.asarray(column)
        for column, shape in zip(own or [None] * len(shapes), shapes, strict=True)
    ]
    types = (np.int64,) * 3 + (np.float64,) * 3
    return _Batch(*(cluster.concatenate(x.astype(kind)) for x, kind in zip(columns, types, strict=True)))


def _first_visits(whole: _Batch, detections: Predictions) -> np.ndarray:
    """The first row with each number, in order of number, so that no order of batches changes a tie."""
    if (whole.number == _UNNUMBERED).any():
        raise InputError("give detection_index with every batch or with none")
    _, first, visited = np.unique(whole.number, return_index=True, return_inverse=True)
    again = np.flatnonzero(first[visited] != np.arange(len(visited)))
    if len(again):
        rows = np.concatenate([again, first[visited[again]]])
        visits = detections.select(rows).on_host()
        features = np.column_stack(
            [whole.image[rows], whole.category[rows], features_of(visits.keypoints, visits.scores)]
        )
        later, earlier = np.split(features, 2)
        if are_other_detections(lambda limit: limit.is_exceeded(np.abs(later - earlier), np.abs(later)), len(first)):
            raise InputError(SAME_NUMBER)
    return first
