"""Telling a detection that comes again, changed by rounding at most, from another one."""

from typing import Any, NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    """How far each feature may move between visits: by `relative` times its size, plus `absolute`."""

    relative: np.ndarray
    absolute: np.ndarray

    def after_exact(self, count: int) -> Tolerance:
        """With `count` features in front that must not move at all."""
        return Tolerance(np.pad(self.relative, (count, 0)), np.pad(self.absolute, (count, 0)))

    def is_exceeded(self, spread: Any, size: Any) -> Any:
        return (spread > self.relative[None] * size + self.absolute[None]).any(-1)


# As far as bfloat16, scores of two decimals or whole pixels would move them.
ROUNDING = Tolerance(np.full(5, 2.0**-8), np.array([0.005, 0.5, 0.5, 0.5, 0.5]))
# A heatmap's peak may also jump in a few detections, when the same crop runs in another batch.
_JUMP = Tolerance(np.full(5, 1 / 16), np.array([0.01, 8, 8, 8, 8]))
SAME_NUMBER = (
    "different detections had the same detection_index; number each detection over the whole set, not within its "
    "batch, image or process, and start afresh for each epoch"
)


def features_of(poses: Any, scores: Any) -> Any:
    """(..., 5): the score, and the centres of all and of every other keypoint, which tell left from right."""
    points = poses[..., :2]
    centres = points.mean(-2), points[..., ::2, :].mean(-2)
    return poses.__array_namespace__().concat([scores[..., None], *centres], axis=-1)


def are_other_detections(differing: Any, count: Any) -> Any:
    """`differing` tells, for a tolerance on image, category and features, which numbered detections exceed it."""
    return differing(_JUMP.after_exact(2)).any() | (differing(ROUNDING.after_exact(2)).sum() > 2 + count / 100)
