"""The frames at which errors are tabled."""

import math
import re
from collections.abc import Iterable

from mhad_jax.core.errors import InputError

CUSTOMARY = (2, 4, 8, 10, 13, 15)
MEANINGS = ("up_to_frame", "at_frame")


def chosen_horizons(horizons: Iterable[int | str] | None, frames: int, frame_rate: float | None) -> list[int]:
    """Frames, counting from 1, from numbers or from text such as "80ms". By default the customary ones and the last."""
    if frame_rate is not None and not 0 < frame_rate < math.inf:
        raise InputError(f"frame_rate is {frame_rate}; it must be above 0")
    if horizons is None:
        return sorted({frame for frame in CUSTOMARY if frame < frames} | {frames})
    listed = [horizons] if isinstance(horizons, int | str) else list(horizons)
    chosen = sorted({_frame(each, frame_rate) for each in listed})
    if not chosen or chosen[0] < 1 or chosen[-1] > frames:
        raise InputError(
            f"horizons must lie within the {frames} predicted frames, counting from 1; got frames {chosen}. "
            "Write milliseconds as 80ms"
        )
    return chosen


def horizon_name(frame: int, frame_rate: float | None) -> str:
    return f"{1000 * frame / frame_rate:.0f} ms" if frame_rate else f"frame {frame}"


def _frame(horizon: int | str, frame_rate: float | None) -> int:
    found = re.fullmatch(r"\s*(?:(\d+)|(\d+(?:\.\d+)?)\s*ms)\s*", str(horizon))
    if not found:
        raise InputError(f"{horizon!r} is not a horizon; give a frame, such as 2, or a time, such as 80ms")
    if found[1]:
        return int(found[1])
    if not frame_rate:
        raise InputError(f"the horizon {horizon} needs `frame_rate` (--frame_rate), in frames a second")
    frame = round(float(found[2]) * frame_rate / 1000)
    if abs(1000 * frame / frame_rate - float(found[2])) >= 1:
        raise InputError(
            f"no frame lies at {horizon} at {frame_rate:g} frames a second; the nearest is at "
            f"{horizon_name(max(frame, 1), frame_rate)}"
        )
    return frame
