"""COCO's keypoint protocol: thresholds, area ranges and the number of detections that count."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mhad_jax.core.errors import InputError, blame

THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
RECALL_LEVELS = np.linspace(0.0, 1.0, 101)
AREA_NAMES = ("all", "medium", "large")
AREA_RANGES = ((0.0, 1e10), (32.0**2, 96.0**2), (96.0**2, 1e10))
MAX_RESULTS = 20
# pycocotools adds this to areas and to precision's denominator.
SPACING = float(np.spacing(1))


@dataclasses.dataclass(frozen=True)
class Protocol:
    """One matching is made for each area range and threshold. Each is a *lane*: one bit of a uint32."""

    max_results: int = MAX_RESULTS
    thresholds: tuple[float, ...] = THRESHOLDS
    area_ranges: tuple[tuple[float, ...], ...] = AREA_RANGES

    def __post_init__(self) -> None:
        if not isinstance(self.max_results, int | np.integer) or self.max_results < 1:
            raise InputError(f"max_results is {self.max_results!r}; it must be a whole number, at least 1")
        if not 1 <= len(self.thresholds) <= 10 or not all(0 < value <= 1 for value in self.thresholds):
            raise InputError("thresholds must be 1 to 10 values, each above 0 and at most 1")
        if [len(pair) for pair in self.area_ranges] != [2, 2, 2]:
            raise InputError("area_ranges must be three (smallest, largest) pairs: all, medium and large")

    @classmethod
    def of(
        cls,
        max_results: int = MAX_RESULTS,
        thresholds: Sequence[float] = THRESHOLDS,
        area_ranges: Sequence[Sequence[float]] = AREA_RANGES,
    ) -> "Protocol":
        """From any sequences of numbers."""
        with blame("thresholds and area_ranges", TypeError, ValueError, problem="need lists of fixed numbers"):
            return cls(max_results, tuple(map(float, thresholds)), tuple(tuple(map(float, x)) for x in area_ranges))

    @property
    def pairs_for_licc(self) -> bool:
        """LiCC pairs people at OKS 0.5, and reads that from the first lane."""
        return self.thresholds[0] == 0.5

    @property
    def cutoffs(self) -> np.ndarray:
        """The least OKS that matches at each threshold; as in pycocotools, 1 allows for rounding."""
        return np.minimum(self.thresholds, 1 - 1e-10)

    @property
    def lane_bits(self) -> np.ndarray:
        """(area ranges, thresholds): the bit of each lane."""
        shape = len(self.area_ranges), len(self.thresholds)
        return (1 << np.arange(shape[0] * shape[1], dtype=np.uint32)).reshape(shape)
