"""What `motion.evaluate` returns."""

import dataclasses

import numpy as np

from mhad_jax.core.results import NOT_STORED, Result

HORIZONS = (2, 4, 8, 10, 13, 15)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MotionResult(Result):
    """Every table is keyed by metric, zero velocity's included, and is in that metric's unit.

    Attributes:
        at_frame: The error at each frame alone; entry 0 is frame 1.
        up_to_frame: The mean error over frames 1 to each frame.
        horizons: Both of those at the customary frames, as `horizons["at_frame"]["mse"][2]`.
        by_joint: The error of each joint, if asked for; NaN for a masked one.
        by_label: For each label and each of its values, the metrics and `windows`.
        per_sequence: (sequences, frames) errors, kept if asked for or if there are labels. Not stored.
    """

    kind = "motion"
    at_frame: dict[str, np.ndarray]
    up_to_frame: dict[str, np.ndarray]
    horizons: dict[str, dict[str, dict[int, float]]]
    by_joint: dict[str, np.ndarray]
    by_label: dict[str, dict[int | str, dict[str, float]]]
    per_sequence: dict[str, np.ndarray] = dataclasses.field(metadata=NOT_STORED, repr=False)


def at_horizons(per_frame: np.ndarray) -> dict[int, float]:
    """The customary frames that exist, and the last one."""
    frames = sorted({frame for frame in HORIZONS if frame < len(per_frame)} | {len(per_frame)})
    return {frame: float(per_frame[frame - 1]) for frame in frames}
