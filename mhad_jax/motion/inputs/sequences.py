"""Reading motion arrays as (sequences, frames, joints, coordinates), without copying or moving them."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import Stamp
from mhad_jax.io.arrays import read_array, to_array
from mhad_jax.motion.inputs.layouts import Axes, evident_axes, stated_axes


@dataclasses.dataclass(frozen=True)
class Sequences:
    """An array as it was given, on the host or an accelerator; how to read it; and what to call it in a message."""

    source: Any
    name: str
    axes: Axes
    file: Stamp | None = None

    @classmethod
    def of(cls, source: Any, role: str, layout: str | None = None, like: "Sequences | None" = None) -> "Sequences":
        """Takes a file's path or a NumPy, JAX or PyTorch array. `like` settles flattened frames."""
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
            return cls(array, name, stated_axes(array.shape, layout, name), file)
        return cls(array, name, evident_axes(array.shape, like.shape[2:] if like else None, name), file)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axes.shape

    @functools.cached_property
    def array(self) -> np.ndarray:
        """(N, T, K, D) on the host. This fetches a source that is on an accelerator."""
        return self.axes.arrange(np.asarray(self.source))

    def check_unchanged(self) -> None:
        if self.file:
            self.file.check()

    def check_finite(self, frames: slice = slice(None), joints: Any = slice(None)) -> None:
        """Names the first NaN or infinity. Slow, so called only once a total has shown one."""
        step = max(1, 2**20 // self.array[0].size)
        numbers = np.arange(self.shape[1])[frames]
        for start in range(0, self.shape[0], step):
            part = self.array[start : start + step][:, frames][:, :, joints]
            bad = np.argwhere(~np.isfinite(part).all((2, 3)))
            if len(bad):
                where = f"sequence {start + bad[0, 0]}, frame {numbers[bad[0, 1]]}"
                raise InputError(f"{self.name}: NaN or infinity in {where} (counting from 0)")
