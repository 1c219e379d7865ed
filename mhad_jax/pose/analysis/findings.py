"""What `analyse` returns."""

import dataclasses
from typing import Any

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Calibration:
    """For each of ten equal bins that holds anything: its mean confidence, the share that is right, and its size.

    `error` is the expected calibration error: the mean gap between the first two, by size. It is None if some
    confidence lies far outside 0 to 1, and so is no probability; the bins then span the values.
    """

    error: float | None
    confidence: list[float]
    accuracy: list[float]
    count: list[int]


@dataclasses.dataclass(frozen=True)
class Case:
    """A badly predicted person, by position in the ground truth; `result` is their detection's, or None if missed."""

    image_id: int | str
    person: int
    result: int | None
    oks: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Analysis:
    """Rows of people have AP, AP50, AP75, AR, LiCC, their `intervals` and their sample size. Rates run from 0 to 1.

    Attributes:
        by_keypoint: Mean similarity and PCK over matched people; LiCC, and the partner most often lost to.
        errors: The share of labelled keypoints that are good, jitter, inversion, swap and miss.
        phantoms: How often a joint that the labels rule out is reported with confidence; None without LiCC.
        costs: The AP that is gained by mending each kind of error alone.
        calibration: Of the detections' "scores" and, if they have them, their "keypoints"' confidences.
    """

    settings: dict[str, Any]
    by_keypoint_group: dict[str, Row]
    by_limb_difference_count: dict[str, Row]
    by_limb_difference_place: dict[str, Row]
    by_occluded_keypoints: dict[str, Row]
    by_field: dict[str, dict[str, Row]]
    by_keypoint: dict[str, dict[str, Any]]
    errors: dict[str, float | None]
    phantoms: dict[str, float | None] | None
    worst_cases: list[Case]
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    calibration: dict[str, Calibration] = dataclasses.field(default_factory=dict)
