"""Recordings, and the windows of 15 observed and 15 target frames cut from them."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.tiling import aligned

OBSERVED_FRAMES = 15
TARGET_FRAMES = 15
WINDOW_FRAMES = OBSERVED_FRAMES + TARGET_FRAMES


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """One performance: `frames` is (frames, 20, 3), in metres."""

    frames: np.ndarray
    action: int = 0
    subject: int = 0
    trial: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Windows:
    """`observed` and `targets` are (N, 15, 20, 3); `labels` has action, subject, trial and start."""

    observed: np.ndarray
    targets: np.ndarray
    labels: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.targets)


def window_starts(recordings: list[Recording], skip_last_window: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """For every window: which recording it is from, and its first frame there."""
    counts = [max(0, len(each.frames) - WINDOW_FRAMES + 1 - skip_last_window) for each in recordings]
    if not sum(counts):
        raise InputError(f"no recording is long enough for a window of {WINDOW_FRAMES} frames")
    return np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(count) for count in counts])


def cut_windows(recordings: Iterable[Recording], *, skip_last_window: bool = False) -> Windows:
    """Every window at stride 1, in the recordings' order; none spans two recordings."""
    listed = list(recordings)
    source, start = window_starts(listed, skip_last_window)
    offsets = np.cumsum([0] + [len(each.frames) for each in listed])
    first = (offsets[source] + start)[:, None]
    frames = np.concatenate([each.frames for each in listed])
    labels = {name: np.array([getattr(each, name) for each in listed]) for name in ("action", "subject", "trial")}
    observed, targets = (
        aligned(frames, (first + steps).ravel()).reshape(len(first), -1, *frames.shape[1:])
        for steps in np.split(np.arange(WINDOW_FRAMES), [OBSERVED_FRAMES])
    )
    return Windows(observed, targets, {name: values[source] for name, values in labels.items()} | {"start": start})
