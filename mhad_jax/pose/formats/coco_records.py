"""The records of COCO files, and their keypoints and boxes as arrays.

Arrays of numbers stay as raw JSON until they are parsed in bulk.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, first_few
from mhad_jax.io.json_files import count_numbers, number_rows

Id = int | float | str
PARTS = ("foot_kpts", "face_kpts", "lefthand_kpts", "righthand_kpts")
_ABSENT = msgspec.Raw(b"[]")


class PoseRecord(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    keypoints: msgspec.Raw = _ABSENT
    bbox: msgspec.Raw = _ABSENT
    foot_kpts: msgspec.Raw = _ABSENT
    face_kpts: msgspec.Raw = _ABSENT
    lefthand_kpts: msgspec.Raw = _ABSENT
    righthand_kpts: msgspec.Raw = _ABSENT


class ResultRecord(PoseRecord, gc=False):
    score: float | None = None
    wholebody_score: float | None = None


class Annotation(PoseRecord, gc=False):
    area: float | None = None
    iscrowd: bool | float | None = None
    num_keypoints: float | None = None


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: Any = None
    video_id: Any = None
    vid_id: Any = None


class Category(msgspec.Struct):
    id: Id
    keypoints: list[str] | None = None


def is_absent(raw: msgspec.Raw) -> bool:
    return len(raw) < 8 and bytes(raw).translate(None, b" \t\r\n") in (b"[]", b"null")


def has_parts(record: PoseRecord) -> bool:
    return not any(is_absent(getattr(record, part)) for part in PARTS)


def keypoint_rows(records: Sequence[PoseRecord], with_parts: bool) -> list[Any]:
    if not with_parts:
        return [record.keypoints for record in records]
    return [b",".join((r.keypoints, r.foot_kpts, r.face_kpts, r.lefthand_kpts, r.righthand_kpts)) for r in records]


def point_width(record: PoseRecord, source: str) -> int | None:
    """2 or 3 if the record's keypoints are nested a point to a list, or None if they are flat."""
    if len(record.keypoints) > 256 * limits.KEYPOINTS:
        raise InputError(f"{source}: a record has more than the limit of {limits.KEYPOINTS} keypoints")
    points = msgspec.json.decode(record.keypoints)
    if not isinstance(points, list) or not any(isinstance(point, list) for point in points):
        return None
    widths = {len(point) if isinstance(point, list) else 1 for point in points}
    if widths not in ({2}, {3}):
        raise InputError(f"{source}: nested keypoints need one [x, y] or [x, y, value] list for each point")
    return widths.pop()


def read_table(rows: Sequence[Any], width: int, kind: str, field: str, source: str) -> np.ndarray:
    table = number_rows(rows, width)
    if table is None:
        raise InputError(next(row_problems(faulty_rows(rows, (width,)), (width,), kind, field, source)))
    return table


def read_boxes(records: Sequence[PoseRecord], kind: str, source: str) -> np.ndarray | None:
    """(N, 4), with NaN for records that have no box; None if none has one."""
    rows: list[Any] = [record.bbox for record in records]
    if rows.count(_ABSENT) == len(rows):
        return None
    if (boxes := number_rows(rows, 4)) is not None:
        return boxes
    absent = np.array([is_absent(row) for row in rows])
    boxes = read_table(
        [b"[0,0,0,0]" if gone else row for row, gone in zip(rows, absent, strict=True)], 4, kind, "bbox", source
    )
    boxes[absent] = np.nan
    return boxes


def faulty_rows(rows: Sequence[Any], widths: Sequence[int]) -> dict[int | None, list[int]]:
    """Rows that are not a list of one of `widths` numbers, by how many they hold."""
    faulty: dict[int | None, list[int]] = {}
    for index, row in enumerate(rows):
        count = 0 if row == msgspec.Raw(b"null") else count_numbers(row)
        if count not in widths:
            faulty.setdefault(count, []).append(index)
    return faulty


def row_problems(
    faulty: dict[int | None, list[int]], widths: Sequence[int], kind: str, field: str, source: str
) -> Iterator[str]:
    for count, records in faulty.items():
        wanted = " or ".join(str(width) for width in widths if width)
        found = "something that is not a finite number" if count is None else f"{count} numbers, not {wanted}"
        yield f"{source}: {kind} {first_few(records)} (counting from 0): `{field}` holds {found}"


def missing_values(values: list[Any], kind: str, field: str, source: str) -> Iterator[str]:
    if not all(values) and None in values:  # `all` is several times quicker than `in`.
        records = first_few(index for index, value in enumerate(values) if value is None)
        yield f"{source}: {kind} {records} (counting from 0): no `{field}`"
