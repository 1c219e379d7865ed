"""Bringing motion arrays to (sequences, frames, joints, coordinates), without copying them."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np

from mhad_jax.data.arrays import read_array, to_numpy
from mhad_jax.errors import InputError

# Flat frames whose meaning is known: UTD-MHAD's 20 joints, with three coordinates or one.
_KNOWN_FLAT_FRAMES = {60: (20, 3), 20: (20, 1)}
_LAYOUT_HELP = (
    "give `layout` (--layout): a letter for each axis from N (sequences), T (frames), K (joints) and "
    "D (coordinates), with F2 or F3 for joints flattened with their 2 or 3 coordinates, as in NTF3 or KDT"
)


@dataclasses.dataclass(frozen=True)
class Sequences:
    """An array on the host or an accelerator, and what to call it in a message."""

    array: Any
    name: str

    @classmethod
    def of(cls, source: Any, role: str, layout: str | None = None, like: "Sequences | None" = None) -> "Sequences":
        """Takes a file's path or a NumPy, JAX or PyTorch array. `like` settles flattened frames."""
        if isinstance(source, Sequences):
            return source
        if isinstance(source, str | os.PathLike):
            name, array = f"{role} ({source})", read_array(source, role)
        else:
            name, array = role, source if on_accelerator(source) else to_numpy(source, role)
        if 0 in array.shape:
            raise InputError(f"{name}: no sequences to score; the shape is {array.shape}")
        frame = like.array.shape[2:] if like else None
        return cls(_arrange(array, layout, name) if layout else _recognise(array, frame, name), name)

    def check_finite(self, frames: slice = slice(None), joints: Any = slice(None)) -> None:
        """Names the first NaN or infinity. Slow, so called only once a total has shown one."""
        step = max(1, 2**20 // self.array[0].size)
        numbers = np.arange(self.array.shape[1])[frames]
        for start in range(0, len(self.array), step):
            part = np.asarray(self.array[start : start + step])[:, frames][:, :, joints]
            bad = np.argwhere(~np.isfinite(part).all((2, 3)))
            if len(bad):
                where = f"sequence {start + bad[0, 0]}, frame {numbers[bad[0, 1]]}"
                raise InputError(f"{self.name}: NaN or infinity in {where} (counting from 0)")


def on_accelerator(array: Any) -> bool:
    return isinstance(array, jax.Array) and next(iter(array.devices())).platform != "cpu"


def _recognise(array: Any, frame: tuple[int, ...] | None, name: str) -> Any:
    shape = array.shape
    coordinates_elsewhere = len(shape) == 4 and shape[3] >= 10 and 3 in shape[1:3]
    if len(shape) == 4 and not coordinates_elsewhere:
        return array
    if len(shape) == 3 and (shape[1:] == frame or shape[2] <= 3):
        return array[None]
    if len(shape) in (2, 3):
        flat = frame if frame and frame[0] * frame[1] == shape[-1] else _KNOWN_FLAT_FRAMES.get(shape[-1])
        if flat and not (len(shape) == 3 and shape[:2] == (20, 3)):
            return array.reshape(-1, shape[-2], *flat)
    raise InputError(f"{name}: the layout of shape {shape} is ambiguous; {_LAYOUT_HELP}")


def _arrange(array: Any, layout: str, name: str) -> Any:
    axes = layout.upper()
    coordinates = next((count for count in (2, 3) if f"F{count}" in axes), None)
    axes = axes.replace(f"F{coordinates}", "K")
    known = set(axes) <= set("NTK" if coordinates else "NTKD") and {"T", "K"} <= set(axes)
    fits = len(set(axes)) == len(axes) == array.ndim
    if not (known and fits) or array.shape[axes.index("K")] % (coordinates or 1):
        raise InputError(f"{name}: layout {layout!r} does not fit shape {array.shape}; {_LAYOUT_HELP}")
    for absent in sorted(set("ND") - set(axes)):
        array, axes = array[None], absent + axes
    array = array.transpose([axes.index(axis) for axis in "NTKD"])
    return array.reshape(*array.shape[:2], -1, coordinates) if coordinates else array
