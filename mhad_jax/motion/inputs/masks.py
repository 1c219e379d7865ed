"""Which joints of which frames count."""

import dataclasses
import os
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.io.arrays import read_array, to_numpy
from mhad_jax.motion.kernels.errors import lagged


@dataclasses.dataclass(frozen=True, eq=False)
class Coverage:
    """`flags` is None if everything counts, (1, 1, K) if only joints are masked, and otherwise (N, T, K or 1)."""

    shape: tuple[int, ...]
    flags: np.ndarray | None = None

    @classmethod
    def of(cls, shape: tuple[int, ...], joint_mask: Any, mask: Any, lengths: Any, left_out: int | None) -> Coverage:
        """What all of them allow, for (N, T, K). `left_out` is one more joint that does not count."""
        count, frames, joints = shape
        if joint_mask is not None and mask is None and np.ndim(joint_mask) == 3:
            joint_mask, mask = None, joint_mask
        parts = [] if left_out is None else [(np.arange(joints) != left_out)[None, None]]
        if joint_mask is not None:
            parts.append(_flags(joint_mask, "joint_mask", [(joints,)])[None, None])
        if mask is not None:
            given = _flags(
                mask,
                "mask",
                [(count, frames), *((n, t, k) for n in {count, 1} for t in {frames, 1} for k in {joints, 1})],
            )
            given = given if given.ndim == 3 else given[..., None]
            parts.append(np.broadcast_to(given, (count, frames, given.shape[2])))
        if lengths is not None:
            sizes = _read(lengths, "lengths").squeeze().reshape(-1) if np.ndim(lengths) < 3 else np.empty(0)
            if sizes.shape != (count,) or not np.isin(sizes, np.arange(frames + 1)).all():
                raise InputError(f"lengths needs {count} whole numbers of target frames, from 0 to {frames}")
            parts.append((np.arange(frames) < sizes[:, None])[..., None])
        flags = None
        for part in parts:
            flags = part if flags is None else flags & part
        if flags is not None and not flags.any():
            raise InputError("the masks leave nothing to score; true is for what counts")
        return cls(shape, flags)

    @property
    def varies(self) -> bool:
        return self.flags is not None and self.flags.shape[:2] != (1, 1)

    @property
    def joints(self) -> np.ndarray | None:
        """(K,), true for those that count anywhere."""
        return None if self.flags is None else np.broadcast_to(self.flags.any(0).any(0), self.shape[2:])

    def counts(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """How many values there are at each (frame, joint), and at each (sequence, frame)."""
        count, frames, joints = self.shape
        flags = np.ones((1, 1, 1), bool) if self.flags is None else self.flags
        flags = lagged(np.broadcast_to(flags, (len(flags), frames, flags.shape[2])), lag, np)
        over_sequences = flags.sum(0, dtype=np.int32).astype(int) * (count // len(flags))
        over_joints = np.einsum("ntk->nt", flags, dtype=np.int32).astype(int) * (joints // flags.shape[2])
        return np.broadcast_to(over_sequences, (frames, joints)), np.broadcast_to(over_joints, (count, frames))

    def check_root(self, root: int) -> None:
        """A root that is left out everywhere is still known. One that is masked here and there is not."""
        if self.varies and self.flags is not None and self.flags.shape[2] > 1 and self.flags[..., root].any():
            for sequence, frame in np.argwhere(self.flags.any(2) & ~self.flags[..., root])[:1]:
                raise InputError(
                    f"the mask leaves out the root in sequence {sequence}, frame {frame} (counting from 0), so the "
                    "other joints have nothing to be relative to; mask such frames whole"
                )

    def needed(self, role: str, root: int | None) -> np.ndarray:
        """(N or 1, T or 1, K): what must be finite in an input."""
        flags = np.ones((1, 1, 1), bool) if self.flags is None else self.flags
        flags = flags | (flags.any(2, keepdims=True) & (np.arange(self.shape[2]) == root))
        return flags.any(1, keepdims=True) if role == "observed" else flags


def padded_together(*roles: Any) -> tuple[list[Any], np.ndarray | None]:
    """The targets and then any predictions. Lists of sequences of different lengths come back as arrays, with those."""
    lengths = [_ragged_lengths(each) for each in roles]
    if lengths[0] is None and all(each is None for each in lengths):
        return list(roles), None
    if lengths[0] is None or any(each not in (None, lengths[0]) for each in lengths):
        raise InputError("the predictions and the targets are lists of sequences, but their lengths are not the same")

    def padded(sequences: Any) -> np.ndarray:
        arrays = [to_numpy(each, "a sequence") for each in sequences]
        if len({each.shape[1:] for each in arrays}) > 1:
            raise InputError("the sequences differ in more than their first axis, which must be that of the frames")
        longest = max(map(len, arrays))
        return np.stack([np.pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in arrays])

    return [x if own is None else padded(x) for x, own in zip(roles, lengths, strict=True)], np.array(lengths[0])


def common_ending(observed: Any) -> Any:
    """Of observed sequences of different lengths, as many last frames as all have."""
    lengths = _ragged_lengths(observed)
    return observed if lengths is None else [to_numpy(x, "observed")[len(x) - min(lengths) :] for x in observed]


def _ragged_lengths(source: Any) -> list[int] | None:
    if not isinstance(source, list | tuple) or not all(getattr(each, "ndim", 0) >= 2 for each in source):
        return None
    lengths = [len(each) for each in source]
    return lengths if len(set(lengths)) > 1 else None


def _read(source: Any, name: str) -> np.ndarray:
    is_path = isinstance(source, str | os.PathLike)
    return read_array(source, name, flags=True) if is_path else to_numpy(source, name, flags=True)


def _flags(source: Any, name: str, shapes: list[tuple[int, ...]]) -> np.ndarray:
    given = _read(source, name)
    if given.shape not in shapes or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
        wanted = " or ".join(map(str, dict.fromkeys((shapes[0], max(shapes, key=lambda x: (len(x), x))))))
        raise InputError(
            f"{name} needs true or false values, of shape {wanted}; got {given.dtype} of shape {given.shape}"
        )
    return given.astype(bool, copy=False)
