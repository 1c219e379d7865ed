"""The records of COCO files, and their keypoints and boxes as arrays.

Arrays of numbers stay as raw JSON until they are parsed in bulk. No record is tracked by the garbage collector,
which would otherwise walk them again and again as they are made.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.io.json_numbers import count_lists, count_numbers, number_rows

Id = int | float | str
PARTS = ("foot_kpts", "face_kpts", "lefthand_kpts", "righthand_kpts")
SWAP_HINT = "are the ground truth and the detections swapped?"
BOX_FORMAT_HELP = "state `box_format` (--box_format): xyxy for two corners, or xywh for x, y, width and height"
ABSENT = msgspec.Raw(b"[]")
SAMPLED_ROWS, _SHORT = 5, 8


class PoseRecord(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    keypoints: msgspec.Raw = ABSENT
    bbox: msgspec.Raw = ABSENT
    foot_kpts: msgspec.Raw = ABSENT
    face_kpts: msgspec.Raw = ABSENT
    lefthand_kpts: msgspec.Raw = ABSENT
    righthand_kpts: msgspec.Raw = ABSENT


class Field(NamedTuple):
    """One field of a file's records, to parse or to find fault with."""

    source: str
    kind: str
    name: str

    def table(self, rows: Sequence[Any], width: int, lists: Collection[int] = (1,)) -> np.ndarray:
        table = number_rows(rows, width, lists)
        if table is None:
            raise InputError(next(self.problems(faulty_rows(rows, (width,), lists))))
        return table

    def problems(self, faulty: dict[str, list[int]]) -> Iterator[str]:
        return (f"{self.at(records)}: `{self.name}` holds {fault}" for fault, records in faulty.items())

    def missing(self, values: list[Any]) -> Iterator[str]:
        if not all(values) and None in values:  # `all` is several times quicker than `in`.
            records = [index for index, value in enumerate(values) if value is None]
            yield f"{self.at(records)}: no `{self.name}`, or null, NaN or infinity for it"

    def at(self, records: Sequence[int]) -> str:
        return f"{self.source}: {self.kind} {first_few(records)} (counting from 0)"


def is_absent(raw: msgspec.Raw) -> bool:
    return len(raw) < _SHORT and bytes(raw).translate(None, b" \t\r\n") in (b"[]", b"null")


def absent_among(rows: Sequence[msgspec.Raw]) -> list[int]:
    short = np.flatnonzero(np.fromiter(map(len, rows), np.intp, len(rows)) < _SHORT)
    return [i for i in short.tolist() if is_absent(rows[i])]


def has_parts(record: PoseRecord) -> bool:
    return not any(is_absent(getattr(record, part)) for part in PARTS)


def keypoint_rows(records: Sequence[PoseRecord], with_parts: bool) -> list[Any]:
    if not with_parts:
        return [record.keypoints for record in records]
    return [b",".join((r.keypoints, r.foot_kpts, r.face_kpts, r.lefthand_kpts, r.righthand_kpts)) for r in records]


def keypoint_lists(width: int, per_point: int | None, with_parts: bool) -> tuple[int, int]:
    """How many JSON lists a record's keypoints may be in: flat, or nested by point, but never by coordinate."""
    flat = 1 + len(PARTS) * with_parts
    return flat, flat + width // (per_point or (2 if width % 3 else 3))


def usual_width(rows: Sequence[Any]) -> int | None:
    """Goes by a few records, so that a faulty first one is the one blamed."""
    widths = [count_numbers(row) for row in rows[:SAMPLED_ROWS]]
    return max(widths, key=lambda width: widths.count(width) if width else 0)


def point_width(record: PoseRecord, source: str) -> int | None:
    """2 or 3 if the record's keypoints are nested a point to a list, or None if they are flat."""
    if len(record.keypoints) > 256 * limits.KEYPOINTS:
        raise InputError(f"{source}: a record has more than the limit of {limits.KEYPOINTS} keypoints")
    with blame(source, msgspec.DecodeError, problem="a record's `keypoints` hold something that is not a number"):
        points = msgspec.json.decode(record.keypoints)
    if not isinstance(points, list) or not any(isinstance(point, list) for point in points):
        return None
    widths = {len(point) if isinstance(point, list) else 1 for point in points}
    if widths not in ({2}, {3}):
        raise InputError(f"{source}: nested keypoints need one [x, y] or [x, y, value] list for each point")
    return widths.pop()


def read_boxes(records: Sequence[PoseRecord], kind: str, source: str) -> np.ndarray | None:
    """(N, 4), with NaN for records that have no box; None if none has one. A fifth number, a score, is skipped."""
    rows: list[Any] = [record.bbox for record in records]
    if rows.count(ABSENT) == len(rows):
        return None
    for width in (4, 5):
        if (boxes := number_rows(rows, width, (1, 2))) is not None:
            return boxes[:, :4].astype(np.float64)
    field, boxes = Field(source, kind, "bbox"), np.full((len(rows), 4), np.nan)
    for problem in field.problems(faulty_rows(rows, (0, 4, 5), (0, 1, 2))):
        raise InputError(problem)
    widths = np.array([0 if is_absent(row) else count_numbers(row) for row in rows])
    for width in (4, 5):
        boxes[widths == width] = field.table([rows[i] for i in np.flatnonzero(widths == width)], width, (1, 2))[:, :4]
    return boxes


def faulty_rows(rows: Sequence[Any], widths: Sequence[int], lists: Collection[int]) -> dict[str, list[int]]:
    """Rows that are not a list of one of `widths` numbers, by what they hold."""
    wanted, faulty = " or ".join(str(width) for width in widths if width), dict[str, list[int]]()
    for index, row in enumerate(rows):
        count = 0 if row == msgspec.Raw(b"null") else count_numbers(row)
        if count not in widths:
            fault = "something that is not a finite number" if count is None else f"{count} numbers, not {wanted}"
        elif count and count_lists(row) not in lists:
            fault = "lists that are not nested one to a point"
        else:
            continue
        faulty.setdefault(fault, []).append(index)
    return faulty


def image_and_category_ids(records: Sequence[Any], kind: str, source: str) -> tuple[list[Any], list[Any] | None]:
    images, categories = [record.image_id for record in records], [record.category_id for record in records]
    has_categories = any(category is not None for category in categories)
    for values, name in [(images, "image_id")] + [(categories, "category_id")] * has_categories:
        for problem in Field(source, kind, name).missing(values):
            raise InputError(problem)
    return images, categories if has_categories else None
