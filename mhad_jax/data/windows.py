"""Recordings, and the windows of observed and target frames cut from them."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.tiling import aligned
from mhad_jax.motion.skeleton import Skeleton

Name = int | str
Length = Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class Signature(msgspec.Struct, frozen=True):
    """What a data set's windows are like, and so what a model that is trained on them takes and gives."""

    skeleton: Skeleton
    observed_frames: Length
    target_frames: Length
    frame_rate: float | None = None
    actions: tuple[Name, ...] = ()

    @property
    def frames(self) -> tuple[int, int]:
        return self.observed_frames, self.target_frames


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """One performance: `frames` is (frames, joints, 3), in metres. 0 is for what is not known."""

    frames: np.ndarray
    action: Name = 0
    subject: Name = 0
    trial: Name = 0

    @property
    def fingerprint(self) -> str:
        """The same under any name and order of joints."""
        return hashlib.sha256(np.sort(np.asarray(self.frames, np.float32).ravel()).tobytes()).hexdigest()[:12]


@dataclasses.dataclass(frozen=True, eq=False)
class Windows:
    """`observed` and `targets` are (N, frames, joints, 3); `labels` has action, subject, trial and start."""

    observed: np.ndarray
    targets: np.ndarray
    labels: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.targets)


def window_starts(recordings: Sequence[Recording], length: int, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """For every window of `length` frames: which recording it is from, and its first frame there."""
    starts = [np.arange(0, len(each.frames) - length + 1, stride) for each in recordings]
    if not sum(map(len, starts)):
        raise InputError(f"no recording is long enough for a window of {length} frames")
    return np.repeat(np.arange(len(starts)), list(map(len, starts))), np.concatenate(starts)


def cut_windows(
    recordings: Iterable[Recording],
    frames: tuple[int, int],
    *,
    stride: int = 1,
    skip_last_window: bool = False,
    scale: float = 1,
) -> Windows:
    """Windows of so many observed and target `frames`, in the recordings' order; none spans two recordings."""
    listed = list(recordings)
    source, start = window_starts(listed, sum(frames) + skip_last_window * stride, stride)
    offsets = np.cumsum([0] + [len(each.frames) for each in listed])
    first = (offsets[source] + start)[:, None]
    poses = np.concatenate([each.frames for each in listed]) * scale
    labels = {name: np.array([getattr(each, name) for each in listed]) for name in ("action", "subject", "trial")}
    observed, targets = (
        aligned(poses, (first + steps).ravel()).reshape(len(first), -1, *poses.shape[1:])
        for steps in np.split(np.arange(sum(frames)), [frames[0]])
    )
    return Windows(observed, targets, {name: values[source] for name, values in labels.items()} | {"start": start})
