"""Finding images by file name, which is how several tools identify them."""

import collections
import itertools
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError, first_few


def find_by_name(own_names: np.ndarray | None, given: Any) -> np.ndarray | None:
    """The position of each of `given` among the ground truth's file names; None unless all are there.

    Whole names are tried first, and then with fewer and fewer of their folders; each with its suffix and without.
    """
    if own_names is None or not len(given):
        return None
    wanted, inverse = np.unique(np.asarray(given).astype(str), return_inverse=True)
    for parts, with_suffix in itertools.product((0, 4, 3, 2, 1), (True, False)):
        positions = collections.defaultdict(list)
        for position, name in enumerate(own_names):
            if isinstance(name, str):
                positions[_key(name, parts, with_suffix)].append(position)
        # A name that has no suffix already may hold a dot of its own.
        bare = (() if with_suffix else _key(f"{name}.", parts, False) for name in wanted)
        keyed = [
            key if key in positions else _key(name, parts, with_suffix) for key, name in zip(bare, wanted, strict=True)
        ]
        if all(each in positions for each in keyed):
            if shared := [name for name, each in zip(wanted, keyed, strict=True) if len(positions[each]) > 1]:
                raise InputError(
                    f"several images of the ground truth fit the name {first_few(shared)}; give their folders"
                )
            if len(set(keyed)) == len(keyed):
                return np.array([positions[each][0] for each in keyed], np.int32)[inverse]
    return None


def have_names(own_names: np.ndarray, given: Any) -> bool:
    """Whether two lists of file names agree, one by one, but for their folders."""
    return all(_key(str(own), 1, True) == _key(name, 1, True) for own, name in zip(own_names, given, strict=True))


def _key(name: str, parts: int, with_suffix: bool) -> tuple[str, ...]:
    """The last `parts` of a path, or all for 0. Tools turn the stem 000139 into the id 139."""
    *folders, base = name.replace("\\", "/").split("/")[-parts:]
    stem = base.rpartition(".")[0] or base
    return *folders, base if with_suffix else stem.lstrip("0") or "0" if stem.isdecimal() else stem
