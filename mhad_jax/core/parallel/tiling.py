"""Feeding host arrays to jitted kernels in a few fixed shapes, on all local devices.

Fixed shapes keep compilation rare and memory bounded. Wherever it can, a tile is a view of
the caller's array: on CPU, JAX shares memory that is C-contiguous and 64-byte aligned, and a
copy would cost more than the kernel.
"""

import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mhad_jax.core.alignment import ALIGNMENT, aligned_empty
from mhad_jax.core.parallel.devices import Placement

_CALLS_AHEAD = 2
# One thread stages each upload, at a fraction of the bus's speed, and a call waits for that of its own arguments.
_TILES_SENT_AHEAD = 6
_SMALLEST_SIZE = 256
_COPIED_BYTES = 2**15  # JAX copies so little sooner than we could align it.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shifted:
    """A tile off the boundary, as flat memory from the boundary before it. JAX can share that."""

    memory: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def tile(self) -> Any:
        return self.memory[len(self.memory) - math.prod(self.shape) :].reshape(self.shape)


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of `array`, or of `array[index]`, times `scale`, as `dtype`. Read a tile at a time."""

    array: np.ndarray
    index: np.ndarray | None = None
    dtype: np.dtype | None = None
    scale: float = 1.0

    def __len__(self) -> int:
        return len(self.array if self.index is None else self.index)

    @property
    def tile_dtype(self) -> np.dtype:
        return (self.dtype or self.array.dtype).newbyteorder("=")

    @property
    def is_as_stored(self) -> bool:
        unchanged = self.index is None and self.scale == 1 and self.tile_dtype == self.array.dtype
        return unchanged and self.array.flags.c_contiguous

    def is_shared_from(self, start: int) -> bool:
        return self.is_as_stored and (self.array.ctypes.data + start * self.array.strides[0]) % ALIGNMENT == 0

    def shifted(self, start: int, size: int) -> Shifted | None:
        """None if the rows are shared as they are, or cannot be even so."""
        array, row = self.array, math.prod(self.array.shape[1:])
        if not (self.is_as_stored and array.flags.aligned) or size * array.strides[0] % ALIGNMENT:
            return None
        lead = (array.ctypes.data + start * array.strides[0]) % ALIGNMENT // array.itemsize
        if not 0 < lead <= start * row:
            return None
        return Shifted(array.reshape(-1)[start * row - lead : (start + size) * row], (size, *array.shape[1:]))

    def tile(self, start: int, count: int, size: int, aligned: bool = True) -> np.ndarray:
        """`count` rows from `start`, padded with zeros to `size` rows. A tile for a bus need not be `aligned`."""
        if count == size and (self.is_shared_from(start) if aligned else self.is_as_stored):
            return self.array[start : start + size]
        tile = aligned_empty((size, *self.array.shape[1:]), self.tile_dtype)
        if self.index is None:
            tile[:count] = self.array[start : start + count]
        else:  # Any mode but "raise" writes straight into `out`.
            self.array.take(self.index[start : start + count], axis=0, out=tile[:count], mode="clip")
        tile[count:] = 0
        if self.scale != 1:
            tile *= self.scale
        return tile


def padded(array: np.ndarray, size: int) -> np.ndarray:
    if array.nbytes > _COPIED_BYTES:
        return Rows(array).tile(0, len(array), size)
    tile = np.zeros((size, *array.shape[1:]), array.dtype.newbyteorder("="))
    tile[: len(array)] = array
    return tile


def aligned(array: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
    """`array`, or `array[index]`, on a 64-byte boundary.

    Tiles are cut by address, so this also makes float32 sums the same to the last bit in every run.
    """
    rows = Rows(array, index)
    return rows.tile(0, len(rows), len(rows))


def padded_size(usual: int, count: int = 0, growth: int = 4) -> int:
    """`usual` rounded up to one of two sizes an octave, and then grown until it holds `count` rows.

    Callers take `usual` from the ground truth, which is the same for every model, so that another
    model's rows seldom need a program of their own.
    """
    step = 2 ** (max(_SMALLEST_SIZE, usual).bit_length() - 2)
    size = -(-max(_SMALLEST_SIZE, usual) // step) * step
    while size < count:
        size *= growth
    return size


def run_tiles(
    kernel: Callable[..., Any],
    sources: Sequence[Rows],
    sizes: Sequence[int],
    placement: Placement,
    fetch: bool = True,
    marks_padding: bool = False,
    takes_shifted: bool = False,
) -> Iterator[tuple[int, Any]]:
    """Yields, in order, the number of real rows in each tile of this process's share and its output.

    `sizes` are the tile lengths that may be used, largest first.
    Later tiles are read and sent while earlier ones compute. Without `fetch`, outputs stay on the devices.
    Only tiles of the smallest size are padded; with `marks_padding`, those come with a mask of their real rows.
    If the kernel `takes_shifted`, larger tiles on one CPU come as `Shifted` where they would otherwise be copied.
    """

    def finished(count: int, output: Any) -> tuple[int, Any]:
        return count, jax.tree.map(np.asarray, output) if fetch else jax.block_until_ready(output)

    on_cpu = not placement.is_accelerated
    shifts = takes_shifted and on_cpu and len(placement.devices) == 1 and len(sizes) > 1

    def sent(start: int, count: int, size: int) -> tuple[int, Any]:
        tiles = [
            (shifts and size != sizes[-1] and source.shifted(start, size)) or source.tile(start, count, size, on_cpu)
            for source in sources
        ]
        tiles += [np.arange(size) < count] if marks_padding and size == sizes[-1] else []
        return count, placement.send(tiles)

    plan = _plan(sources, placement.share(len(sources[0])), sizes, on_cpu, shifts)
    arriving = _ahead(itertools.starmap(sent, plan), 0 if on_cpu else _TILES_SENT_AHEAD)
    return itertools.starmap(finished, _ahead(((count, kernel(*tiles)) for count, tiles in arriving), _CALLS_AHEAD))


def _ahead(items: Iterable[Any], count: int) -> Iterator[Any]:
    """Makes `count` more items before it hands each one on."""
    made: deque[Any] = deque()
    for item in items:
        made.append(item)
        if len(made) > count:
            yield made.popleft()
    yield from made


def map_rows(kernel: Callable[..., Any], sources: Sequence[Rows], placement: Placement, *shared: Any, tile: int) -> Any:
    """`kernel(*rows, *shared)` over all rows, `tile` to a device, for a kernel whose outputs have a row for each."""
    sizes = [tile * len(placement.devices)]
    if len(sources[0]) <= tile and placement.device_count == 1 and not placement.is_accelerated:
        count = len(sources[0])  # On so few rows, planning would cost as much as the kernel.
        output = kernel(*(source.tile(0, count, tile) for source in sources), *shared)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count].copy(), output)
    outputs = [
        jax.tree.map(lambda leaf, count=count: leaf[:count], output)
        for count, output in run_tiles(lambda *tiles: kernel(*tiles, *shared), sources, sizes, placement)
    ]
    return jax.tree.map(lambda *parts: placement.concatenate(np.concatenate(parts)), *outputs)


def _plan(
    sources: Sequence[Rows], rows: slice, sizes: Sequence[int], shares_memory: bool, shifts: bool
) -> Iterator[tuple[int, int, int]]:
    """Start, real rows and size of each tile. There is always one, so that outputs have a shape."""
    start, smallest = rows.start, sizes[-1]

    def as_they_are(first: int) -> int:
        return sum(each.is_shared_from(first) for each in sources)

    def shared(first: int) -> int:
        return as_they_are(first) + (sum(bool(each.shifted(first, sizes[-2])) for each in sources) if shifts else 0)

    if shares_memory and rows.stop - start > 2 * smallest:
        # NumPy aligns to 16 bytes, so skipping a few rows usually reaches a 64-byte boundary.
        skips = range(1 if as_they_are(start) == len(sources) else min(16, smallest + 1))
        skip = max(skips, key=lambda skip: (shared(start + skip), as_they_are(start + skip)))
        if skip:
            yield start, skip, smallest
            start += skip
    if shares_memory and len(sizes) > 2 and shared(start) < len(sources):
        sizes = sizes[-2:]  # Copies are quickest, and memory smallest, when tiles stay in cache.
    for rung, size in enumerate(sizes):
        # Leaving enough for every smaller size means that all of them are compiled by the first call.
        while rows.stop - start >= size + sum(sizes[rung + 1 :]):
            yield start, size, size
            start += size
    if start < rows.stop or start == rows.start:
        yield start, rows.stop - start, smallest
