"""What a bootstrap may treat as independent: frames of one video are not."""

import json
from pathlib import PurePosixPath
from typing import Any

import numpy as np
lazy import scipy.sparse
lazy from scipy.sparse.csgraph import connected_components

from mhad_jax.core.errors import InputError
from mhad_jax.core.task import Units
from mhad_jax.pose.ground_truth import GroundTruth

FEWEST_UNITS = 5  # Resampling fewer tells little about the people who were not among them.
_FEWEST_VIDEOS, _LARGEST_SHARE = 4, 0.9


def independent_units(truth: GroundTruth, by: str | None = None) -> Units:
    """By default videos; without those, the images that a track runs through; or else single images.

    `by` is "image", "folder" (of the file's name) or an image field. An image without a value is a unit by itself.
    """
    if by is None and _has(truth, "video_id"):
        return _numbered(truth, truth.image_fields["video_id"], "video")
    if by is None and truth.track_ids is not None and (tracked := _tracked(truth)) is not None:
        return tracked
    if by in (None, "image"):
        return _numbered(truth, [None] * len(truth.images), "image")
    if by == "folder" and _has(truth, "file_name"):
        return _numbered(truth, _folders(truth), "folder")
    if not _has(truth, by):
        raise InputError(f"{truth.source}: no image has the field {by!r} to resample by; read it with `fields`")
    return _numbered(truth, truth.image_fields[by], by)


def video_units(truth: GroundTruth) -> Units:
    """As by default, but where that finds only single images, the folders of their names, if they look like videos."""
    units = independent_units(truth)
    if units.name == "image" and _has(truth, "file_name"):
        folders = independent_units(truth, "folder")
        return folders if folders.size >= _FEWEST_VIDEOS else units
    return units


def one_holds_nearly_all(unit_of_people: np.ndarray) -> bool:
    """Resamples then hardly differ, however many other units there are."""
    return bool(np.bincount(unit_of_people, minlength=1).max() > _LARGEST_SHARE * len(unit_of_people))


def _has(truth: GroundTruth, field: Any) -> bool:
    return any(value is not None for value in truth.image_fields.get(field, ()))


def _folders(truth: GroundTruth) -> list[Any]:
    names = truth.image_fields.get("file_name", [None] * len(truth.images))
    return [None if name is None else str(PurePosixPath(str(name).replace("\\", "/")).parent) for name in names]


def _tracked(truth: GroundTruth) -> Units | None:
    """Images are joined by each track that they share. Track ids often start again in each folder."""
    folders, tracks = _folders(truth), truth.track_ids
    known = [i for i, track in enumerate(() if tracks is None else tracks) if track not in (None, -1)]
    track = _numbers([(folders[truth.image[i]], truth.track_ids[i]) for i in known])  # type: ignore[index]
    size = len(truth.images) + len(known)
    links = scipy.sparse.coo_array((np.ones(len(known)), (truth.image[known], len(truth.images) + track)), (size, size))
    joined = connected_components(links, directed=False)[1][: len(truth.images)]
    if len(np.unique(joined)) == len(joined):
        return None
    return _numbered(truth, joined.tolist(), "group of tracked frames")


def _numbered(truth: GroundTruth, values: Any, name: str) -> Units:
    """Images without labels add nothing to any score, so they make no unit of their own."""
    unit = np.zeros(len(truth.images), int)
    unit[truth.is_scored] = _numbers([[i] if x is None else x for i, x in enumerate(values) if truth.is_scored[i]])
    return Units(unit, name)


def _numbers(values: list[Any]) -> np.ndarray:
    numbers: dict[Any, int] = {}
    keys = (value if isinstance(value, str | int) else (json.dumps(value, default=str),) for value in values)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
