"""Image and category ids. 1, 1.0 and "1" are the same id, whichever file they are in."""

import contextlib
import functools
import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError
from mhad_jax.io.arrays import to_host

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,17})(\.0*)?")
_LARGEST_TABLE = 2**22


def as_ids(values: Any, name: str) -> np.ndarray:
    """int64 if every id is a number, else the ids as text."""
    values = to_host(values)
    if isinstance(values, list | tuple):
        with contextlib.suppress(struct.error, TypeError):
            return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # The usual case, in one pass.
        if any(len(value) > limits.ID_CHARACTERS for value in values if isinstance(value, str)):
            raise InputError(f"{name}: an id is longer than the limit of {limits.ID_CHARACTERS} characters")
        # Left to itself NumPy would round a mix of large integers and floats.
        values = np.array(values, None if set(map(type, values)) in ({str}, {float}) else object)
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"{name}: ids need shape (N,); got {array.shape}")
    if array.dtype.kind in "US":
        return as_text(array)
    if (
        array.dtype.kind in "iuf"
        and (np.abs(array) < 2**63).all()
        and (array.dtype.kind != "f" or not (array % 1).any())
    ):
        return array.astype(np.int64)
    items = [int(item) if isinstance(item, float) and item.is_integer() else item for item in array.tolist()]
    fit = all(isinstance(item, int) and abs(item) < 2**63 for item in items)
    return np.array(items, np.int64) if fit else as_text(np.array(items, object))


def as_text(array: np.ndarray) -> np.ndarray:
    """Bytes, as HDF5 and older NumPy files hold text, are read as UTF-8."""
    if array.dtype.kind == "U":
        return array
    return np.array([x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.tolist()], str)


class IdIndex:
    """Distinct ids in sorted order, which is the order that breaks ties between scores."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = np.unique(ids)
        if ids.dtype.kind != "i":  # Text can spell one number in several ways.
            self.ids = self.ids[np.sort(np.unique(_canonical(self.ids), return_index=True)[1])]

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The position of each id, or -1."""
        if not len(self.ids):
            return np.full(len(ids), -1, np.int32)
        if ids.dtype.kind == self.ids.dtype.kind == "i":
            if self._table is None:
                return _search(self.ids, np.arange(len(self.ids), dtype=np.int32), ids)
            return self._table.take(ids - (self.ids[0] - 1), mode="clip")
        # Results come image by image, so only the first of each run needs converting.
        starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]])[: len(ids)])
        return np.repeat(_search(*self._sorted_text, _canonical(ids[starts])), np.diff(starts, append=len(ids)))

    @functools.cached_property
    def _table(self) -> np.ndarray | None:
        """Positions by id, with -1 at both ends for ids out of range. Ten times quicker than a search."""
        span = int(self.ids[-1]) - int(self.ids[0])
        if span > _LARGEST_TABLE:
            return None
        table = np.full(span + 3, -1, np.int32)
        table[self.ids - (self.ids[0] - 1)] = np.arange(len(self.ids))
        return table

    @functools.cached_property
    def _sorted_text(self) -> tuple[np.ndarray, np.ndarray]:
        text = _canonical(self.ids)
        order = np.argsort(text).astype(np.int32)
        return text[order], order


def _canonical(ids: np.ndarray) -> np.ndarray:
    if ids.dtype.kind == "i":
        return ids.astype(str)
    texts: Sequence[str] = ids.tolist()
    return np.array([number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text for text in texts], str)


def _search(known: np.ndarray, positions: np.ndarray, ids: np.ndarray) -> np.ndarray:
    at = np.searchsorted(known, ids).clip(max=len(known) - 1)
    return np.where(known[at] == ids, positions[at], -1).astype(np.int32)
