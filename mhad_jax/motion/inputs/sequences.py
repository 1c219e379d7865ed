"""Reading motion arrays as (sequences, frames, joints, coordinates), without copying or moving them."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import Stamp
from mhad_jax.core.parallel.devices import on_accelerator, own_settings
from mhad_jax.io.arrays import in_native_type, read_array, to_array
from mhad_jax.motion.inputs.layouts import Axes, evident_axes, stated_axes

_SAMPLED_SEQUENCES, _SAMPLED_FRAMES = 16, 31
_WINDOW_HINT = "; the test split has 16,630 windows, or 16,200 with `skip_last_window` (--skip_last_window)"


@dataclasses.dataclass(frozen=True)
class Sequences:
    """An array as it was given, on the host or an accelerator; how to read it; and what to call it in a message."""

    source: Any
    name: str
    axes: Axes
    file: Stamp | None = None

    @classmethod
    def of(cls, source: Any, role: str, layout: str | None = None, like: tuple[int, ...] | None = None) -> Sequences:
        """Takes a file's path or a NumPy, JAX or PyTorch array. `like` is the (K, D) that settles flattened frames."""
        if isinstance(source, Sequences):
            return source
        file = Stamp.of(source) if isinstance(source, str | os.PathLike) else None
        if file:
            name, array = f"{role} ({source})", read_array(source, role)
        else:
            name, array = role, to_array(source, role)
        if 0 in array.shape:
            raise InputError(f"{name}: no sequences to score; the shape is {array.shape}")
        if layout:
            own = layout.upper().replace("S", "") if role in ("targets", "observed") else layout
            return cls(array, name, stated_axes(array.shape, own, name), file)
        return cls(array, name, evident_axes(array.shape, like, name, role == "predictions"), file)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axes.shape

    @property
    def samples(self) -> int | None:
        return self.axes.samples

    @functools.cached_property
    def array(self) -> np.ndarray:
        """(N, T, K, D), or (N, S, T, K, D), on the host. This fetches a source that is on an accelerator."""
        return self.axes.arrange(np.asarray(self.source))

    @property
    def arranged(self) -> Any:
        """The same where it is, in a type that JAX takes."""
        if on_accelerator(self.source):
            return self.axes.arrange(self.source)
        return in_native_type(self.array)

    def needed(self, role: str) -> np.ndarray:
        return self.array[:, -1:] if role == "observed" else self.array

    def sample(self, role: str) -> np.ndarray:
        """What the checks for slips look at."""
        with own_settings(float64=True):
            array = self.arranged if on_accelerator(self.source) else self.array
            return np.asarray(sample(array[:, 0] if self.samples else array, role))

    def select(self, rows: np.ndarray) -> Sequences:
        chosen = self.array[rows]
        return Sequences(
            chosen, self.name, stated_axes(chosen.shape, "NSTKD" if self.samples else "NTKD", self.name), self.file
        )

    def check_unchanged(self) -> None:
        if self.file:
            self.file.check()

    def check_finite(self, frames: slice = slice(None), needed: np.ndarray | None = None) -> None:
        """Names the first NaN or infinity that is `needed`. Slow, so called only once a total has shown one."""
        step = max(1, 2**20 // self.array[0].size)
        numbers = np.arange(self.shape[1])[frames]
        counts = np.broadcast_to(True if needed is None else needed, (self.shape[0], len(numbers), self.shape[2]))
        for start in range(0, self.shape[0], step):
            is_finite = np.isfinite(self.array[start : start + step][..., frames, :, :]).all(
                (1, 4) if self.samples else 3
            )
            for sequence, frame in np.argwhere((~is_finite & counts[start : start + step]).any(2))[:1]:
                where = f"sequence {start + sequence}, frame {numbers[frame]}"
                raise InputError(f"{self.name}: NaN or infinity in {where} (counting from 0)")


def sampled_rows(count: int) -> slice:
    return slice(None, None, -(-count // _SAMPLED_SEQUENCES))


def sample(array: Any, role: str) -> Any:
    """The part of an (N, T, K, D) array that the checks look at. It works in NumPy and inside `jit`."""
    rows, frames = array[sampled_rows(len(array))], array.shape[1]
    if role == "targets":
        return rows if frames <= _SAMPLED_FRAMES else rows[:, [*range(_SAMPLED_FRAMES), frames - 1]]
    return rows[:, :1] if role == "predictions" else rows[:, np.array([0, max(0, frames - 2), frames - 1])]


def read_inputs(predictions: Any, targets: Any, observed: Any, layout: str | None) -> dict[str, Sequences]:
    """The inputs that were given, by role, with shapes that agree."""
    if predictions is None and observed is None:
        raise InputError("give predictions, or the observed frames to score zero velocity")
    true = Sequences.of(targets, "targets", layout)
    inputs = {"targets": true}
    for role, source in (("predictions", predictions), ("observed", observed)):
        if source is None:
            continue
        inputs[role] = given = Sequences.of(source, role, layout, like=true.shape[2:])
        shape = list(true.shape)
        if role == "observed":
            shape[1] = given.shape[1]
        if given.shape != tuple(shape):
            problem = f"{given.name}: has shape {given.shape}, but {true.name} need {tuple(shape)}"
            hint = "; if its samples come first, give `layout` (--layout=SNTKD)" if given.samples == shape[0] else ""
            raise InputError(problem + (_WINDOW_HINT if {given.shape[0], shape[0]} == {16200, 16630} else hint))
    return inputs
