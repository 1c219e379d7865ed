"""Finding images by file name, which is how several tools identify them."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError, first_few


def find_by_name(own_names: np.ndarray | None, given: Any) -> np.ndarray | None:
    """The position of each of `given` among the ground truth's file names; None unless all are there.

    Whole names are tried first, then those without their folders, and then those without their suffix too.
    """
    if own_names is None or not len(given):
        return None
    wanted, inverse = np.unique(np.asarray(given).astype(str), return_inverse=True)
    keys: tuple[Callable[[str], Any], ...] = _whole, _base, _stem
    for key in keys:
        positions = collections.defaultdict(list)
        for position, name in enumerate(own_names):
            if isinstance(name, str):
                positions[key(name)].append(position)
        # An id that is a stem already may hold a dot of its own.
        keyed = [_number(name) if key is _stem and _number(name) in positions else key(name) for name in wanted]
        if all(each in positions for each in keyed):
            if shared := [name for name, each in zip(wanted, keyed, strict=True) if len(positions[each]) > 1]:
                raise InputError(f"several images of the ground truth are called {first_few(shared)}; give their ids")
            if len(set(keyed)) == len(keyed):
                return np.array([positions[each][0] for each in keyed], np.int32)[inverse]
    return None


def _whole(name: str) -> str:
    return name.replace("\\", "/")


def _base(name: str) -> str:
    return _whole(name).rpartition("/")[2]


def _stem(name: str) -> str:
    return _number(_base(name).rpartition(".")[0] or _base(name))


def _number(stem: str) -> str:
    """Tools turn the stem 000139 into the id 139."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem
