"""COCO's keypoint protocol, and what is done to detections before it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from mhad_jax.core.errors import InputError, blame

THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
RECALL_LEVELS = np.linspace(0.0, 1.0, 101)
AREA_NAMES = ("all", "medium", "large")
AREA_RANGES = ((0.0, 1e10), (32.0**2, 96.0**2), (96.0**2, 1e10))
MAX_RESULTS = 20
# CrowdPose's images are easy below the first crowdIndex, and hard from the second.
CROWDING_FIGURES, CROWDING_EDGES = ("ap_crowd_easy", "ap_crowd_medium", "ap_crowd_hard"), (0.2, 0.8)
# pycocotools adds this to areas and to precision's denominator.
SPACING = float(np.spacing(1))

Rescoring = Literal["bbox", "bbox_keypoint", "keypoint", "bbox_rle"]
Nms = Literal["oks", "soft_oks"]
Rules = Literal["pycocotools", "xtcocotools"]
RESCORINGS: tuple[str, ...] = get_args(Rescoring)


class Options(TypedDict, total=False):
    """The keywords that `evaluate`, `score`, `compare`, `Evaluator` and `DetectionAccumulator.compute` share.

    Attributes:
        max_results: How many detections count in each image, best first; 20 by default.
        thresholds: Up to ten OKS thresholds.
        area_ranges: The bounds of all, medium and large people, in square pixels.
        rescore, rescore_threshold: The `mode` and `threshold` of `pose.rescore`. By default scores are as given.
        nms, nms_threshold: "oks" or "soft_oks", and the `threshold` of `pose.oks_nms`. By default there is none.
        input_size: A top-down model's (height, width), or "256x192". NMS then takes the areas of its crops.
        rules: "xtcocotools" to follow MMPose's evaluator where it differs from pycocotools.
    """

    max_results: int
    thresholds: Sequence[float]
    area_ranges: Sequence[Sequence[float]]
    rescore: Rescoring | None
    rescore_threshold: float
    nms: Nms | None
    nms_threshold: float
    input_size: Sequence[int] | str | None
    rules: Rules


@dataclasses.dataclass(frozen=True)
class Protocol:
    """`Options`, checked and hashable."""

    max_results: int = MAX_RESULTS
    thresholds: tuple[float, ...] = THRESHOLDS
    area_ranges: tuple[tuple[float, ...], ...] = AREA_RANGES
    rescore: Rescoring | None = None
    rescore_threshold: float = 0.2
    nms: Nms | None = None
    nms_threshold: float = 0.9
    input_size: tuple[int, int] | None = None
    rules: Rules = "pycocotools"

    def __post_init__(self) -> None:
        if not isinstance(self.max_results, int | np.integer) or self.max_results < 1:
            raise InputError(f"max_results is {self.max_results!r}; it must be a whole number, at least 1")
        if not 1 <= len(self.thresholds) <= 10 or not all(0 < value <= 1 for value in self.thresholds):
            raise InputError("thresholds must be 1 to 10 values, each above 0 and at most 1")
        if [len(pair) for pair in self.area_ranges] != [2, 2, 2]:
            raise InputError("area_ranges must be three (smallest, largest) pairs: all, medium and large")
        for name, choices in {
            "rescore": (None, *RESCORINGS),
            "nms": (None, *get_args(Nms)),
            "rules": get_args(Rules),
        }.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}; choose from {', '.join(map(str, choices))}")
        if not (0 < self.nms_threshold <= 1 and np.isfinite(self.rescore_threshold)):
            raise InputError("nms_threshold must be above 0 and at most 1, and rescore_threshold a number")

    @classmethod
    def of(cls, **options: Any) -> Protocol:
        if unknown := options.keys() - Options.__annotations__:
            raise InputError(
                f"{', '.join(sorted(unknown))}: no such option; there are {', '.join(Options.__annotations__)}"
            )
        converters: dict[str, Any] = {
            "thresholds": lambda values: tuple(map(float, values)),
            "area_ranges": lambda pairs: tuple(tuple(map(float, pair)) for pair in pairs),
            "input_size": lambda size: None if size is None else checked_size(size),
            **dict.fromkeys(("rescore", "nms"), lambda name: None if name == "none" else name),
            **dict.fromkeys(("rescore_threshold", "nms_threshold"), float),
        }
        with blame("the options", TypeError, ValueError, problem="need fixed numbers"):
            return cls(**{name: converters.get(name, lambda x: x)(value) for name, value in options.items()})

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

    @property
    def matching(self) -> Protocol:
        """Without what comes before the matching, so that its programs serve every kind of post-processing."""
        return Protocol(self.max_results, self.thresholds, self.area_ranges)

    @property
    def soft_nms_turns(self) -> int:
        """MMPose's soft NMS keeps 20 of an image."""
        return max(MAX_RESULTS, self.max_results)

    def ignored(self, people: Any) -> Any:
        """Who is neither found nor missed. xtcocotools goes by the labels, except on CrowdPose."""
        if self.rules == "xtcocotools" and people.schema.name != "crowdpose":
            return people.crowd | (people.label_counts == 0)
        return people.ignored


def checked_size(size: Sequence[int] | str) -> tuple[int, int]:
    """(height, width), from a pair or from text such as "256x192"."""
    found = re.fullmatch(r"\s*(\d+)\s*[x×,]\s*(\d+)\s*", size, re.I) if isinstance(size, str) else None
    sides: Any = tuple(map(int, found.groups())) if found else size
    if np.shape(sides) != (2,) or not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise InputError(f"input_size is {size!r}; give the height and the width, as in (256, 192) or 256x192")
    return int(sides[0]), int(sides[1])
