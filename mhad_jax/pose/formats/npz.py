"""Detections as a NumPy archive, which opens far sooner than JSON. `docs/formats.md` defines it."""

from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.core.results import check_format_version
from mhad_jax.io.arrays import read_npz
from mhad_jax.io.ids import as_text
from mhad_jax.pose.predictions import COLUMNS, NPZ_FORMAT_VERSION, Predictions
from mhad_jax.pose.schema import BUILT_IN, Schema

_REQUIRED, _SETTINGS = COLUMNS[:3], ("format_version", "schema", "box_format", "body_keypoints")


def read_archive(path: PathLike, **options: Any) -> Predictions:
    """`options` are those of `Predictions`. Unless they are None, they take the place of the file's own."""
    arrays = read_npz(path)
    stored = {name: _scalar(arrays.pop(name), name, path) for name in _SETTINGS if name in arrays}
    check_format_version({"format_version": stored.pop("format_version", 1)}, NPZ_FORMAT_VERSION, path)
    # A misspelt `boxes` or `category_ids` would change the score, so nothing is passed over.
    if (unknown := arrays.keys() - set(COLUMNS)) or not arrays.keys() >= set(_REQUIRED):
        found = f"{first_few(sorted(unknown))}, which is not known" if unknown else first_few(arrays) or "nothing"
        raise InputError(f"{path}: needs {', '.join(_REQUIRED)}, and may have {', '.join(COLUMNS[3:])}; it has {found}")
    if not isinstance(stored.get("body_keypoints", 0), int):
        raise InputError(f"{path}: body_keypoints must be a whole number")
    if stored.get("schema", BUILT_IN[0]) not in BUILT_IN:  # Never a path: a file must not make us open another.
        with blame(path, msgspec.DecodeError, problem=f"its schema is none of {', '.join(BUILT_IN)}"):
            names = tuple(msgspec.json.decode(str(stored["schema"]), type=list[str]))
        stored["schema"] = Schema("own", names, (1.0,) * len(names))
    if options.get("box_format") and stored.get("box_format", options["box_format"]) != options["box_format"]:
        raise InputError(f"{path}: says that its boxes are {stored['box_format']}, and not {options['box_format']}")
    given: dict[str, Any] = arrays | stored | {name: value for name, value in options.items() if value is not None}
    return Predictions(**given, source=str(path))


def _scalar(array: np.ndarray, name: str, path: PathLike) -> Any:
    if array.size != 1:
        raise InputError(f"{path}: {name} must be one value; got shape {array.shape}")
    return (as_text(array.ravel()) if array.dtype.kind == "S" else array).item()
