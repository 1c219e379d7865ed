"""Reading detections from COCO's results format, and the variations on it that tools write.

Nothing here imports JAX, so that a command can parse files while JAX starts.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.io import coco_records as records_of
from mhad_jax.io.coco_records import ABSENT, BOX_FORMAT_HELP, SWAP_HINT, Field, PoseRecord
from mhad_jax.io.json_files import JsonFile
from mhad_jax.io.json_numbers import count_lists, count_numbers


class DetectionRecord(PoseRecord, gc=False):
    """MMPose, torchvision and transformers each have a name for the confidences. Ultralytics adds `file_name`."""

    score: float | None = None
    wholebody_score: float | None = None
    keypoint_scores: msgspec.Raw = ABSENT
    keypoints_scores: msgspec.Raw = ABSENT
    scores: msgspec.Raw = ABSENT
    file_name: msgspec.Raw = ABSENT


class _Wrapped[Record](msgspec.Struct):
    annotations: list[Record] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Parsed(os.PathLike[str]):
    """A path whose `columns_of` are known already."""

    path: str
    columns: dict[str, Any]

    def __fspath__(self) -> str:
        return self.path


def detection_records(text: JsonFile, record: Any = DetectionRecord) -> list[Any]:
    file = text.decode(list[record] | _Wrapped[record], record)
    records = file if isinstance(file, list) else file.annotations
    if records is None:
        raise InputError(f"{text.path}: holds neither a list of detections nor an object with `annotations`")
    return records


def columns_of(records: Sequence[DetectionRecord], source: str, box_format: str | None = None) -> dict[str, Any]:
    """The keywords of `pose.Predictions`."""
    if not records:
        return {"image_ids": [], "keypoints": [], "scores": [], "source": source}
    first, scores = records[0], [record.score for record in records]
    for problem in Field(source, "detection", "score").missing(scores):
        raise InputError(f"{problem}; {SWAP_HINT}" if scores.count(None) == len(scores) else problem)
    image_ids, category_ids = records_of.image_and_category_ids(records, "detection", source)
    if count_lists(first.bbox) > 1 and not box_format:
        raise InputError(
            f"{source}: its boxes are nested, as those that MMPose gives as corners are; {BOX_FORMAT_HELP}"
        )
    with_parts, per_point = records_of.has_parts(first), records_of.point_width(first, source)
    whole_scores = [record.wholebody_score for record in records] if with_parts else [None]
    return {
        "image_ids": image_ids,
        "keypoints": _keypoints(records, per_point, with_parts, source),
        "scores": np.fromiter(scores, float, len(scores)),
        "boxes": records_of.read_boxes(records, "detection", source),
        "category_ids": category_ids,
        "body_keypoints": (count_numbers(first.keypoints) or 0) // (per_point or 3) if with_parts else None,
        "whole_scores": None if None in whole_scores else whole_scores,
        "file_names": None if records_of.is_absent(first.file_name) else _file_names(records),
        "source": source,
    }


def _keypoints(records: Sequence[DetectionRecord], per_point: int | None, with_parts: bool, source: str) -> np.ndarray:
    rows = records_of.keypoint_rows(records, with_parts)
    width = records_of.usual_width(rows)
    if not width:
        raise InputError(f"{source}: detection 0 (counting from 0): `keypoints` is not a list of numbers")
    lists = records_of.keypoint_lists(width, per_point, with_parts)
    keypoints = Field(source, "detection", "keypoints").table(rows, width, lists)
    for name in ("keypoint_scores", "keypoints_scores", "scores"):
        if all(records_of.is_absent(getattr(record, name)) for record in (records[0], records[-1])):
            continue
        confidences = [getattr(record, name) for record in records]
        count = records_of.usual_width(confidences) or 0
        if width in (2 * count, 3 * count):
            table = Field(source, "detection", name).table(confidences, count, (1, 2, 1 + count))
            return np.concatenate([keypoints.reshape(len(rows), count, -1)[..., :2], table[..., None]], -1)
        if name != "scores":
            raise InputError(f"{source}: `{name}` has {count} numbers, which do not fit {width} in `keypoints`")
    return keypoints.reshape(len(rows), -1, per_point) if per_point and not width % per_point else keypoints


def _file_names(records: Sequence[DetectionRecord]) -> list[str] | None:
    try:
        return msgspec.json.decode(b"[%b]" % b",".join([record.file_name for record in records]), type=list[str])
    except msgspec.DecodeError:
        return None
