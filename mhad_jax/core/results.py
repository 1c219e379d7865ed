"""The versioned JSON form that every result is stored in."""

import dataclasses
import json
import math
import re
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, get_args, get_origin, get_type_hints

import numpy as np

from mhad_jax import __version__
from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike, write_texts

FORMAT_VERSION = 1
NOT_STORED = {"stored": False}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """Flat `metrics` (None where undefined, with the reason in `notes`) and what is needed to read them."""

    kind: ClassVar[str]
    metrics: dict[str, Any]
    units: dict[str, str]
    settings: dict[str, Any]
    devices: int
    notes: list[str] = dataclasses.field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and dicts, with None for NaN."""
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "version": __version__, **_plain(self)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`, without what is not stored."""
        return _typed(stored, cls)

    def with_context(self, settings: Mapping[str, Any], notes: Iterable[str] = ()) -> Self:
        """A copy that says more about where it comes from."""
        return dataclasses.replace(self, settings={**self.settings, **settings}, notes=[*self.notes, *notes])

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def save(self, path: PathLike) -> None:
        write_texts({path: self.to_json()})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Validation(Result):
    kind = "validation"
    problems: list[str]

    @classmethod
    def of(cls, problems: list[str], source: object, notes: Iterable[str] = (), **counts: int) -> Validation:
        metrics, settings = {"problems": len(problems), **counts}, {"predictions": str(source)}
        return cls(metrics=metrics, units={}, settings=settings, devices=1, notes=list(notes), problems=problems)


class Demo(Result):
    kind = "demo"


def read_result(path: PathLike) -> dict[str, Any]:
    """Opens a result stored by this or an earlier release, in the form of `Result.to_dict`."""
    with blame(path, ValueError, RecursionError, problem="not a result file"):
        stored = json.loads(Path(path).read_bytes())
    check_format_version(stored, FORMAT_VERSION, path)
    return stored


def check_format_version(stored: Any, newest: int, source: object) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{source}: has no format_version, so mhad_jax did not write it")
    if version > newest:
        raise InputError(f"{source}: has format version {version}; upgrade mhad_jax to open it")


def defined(value: Any) -> float | None:
    """A Python float, or None for NaN."""
    return None if value is None or math.isnan(value) else float(value)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        stored = (field.name for field in dataclasses.fields(value) if field.metadata.get("stored", True))
        return {name: _plain(getattr(value, name)) for name in stored}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return defined(value) if isinstance(value, float) else value


def _typed(value: Any, kind: Any) -> Any:
    """The inverse of `_plain`, by the annotations. JSON has only text for keys, and null for NaN."""
    options, origin = get_args(kind), get_origin(kind)
    if origin is types.UnionType:
        is_whole = int in options and isinstance(value, str) and re.fullmatch(r"-?[1-9]\d*|0", value)
        return int(value) if is_whole else value if value is None or str in options else _typed(value, options[0])
    if dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        given = {each.name for each in dataclasses.fields(kind)} & value.keys()
        return kind(**{name: _typed(value[name], hints[name]) for name in given})  # type: ignore[operator]
    if origin is dict:
        return {_typed(key, options[0]): _typed(item, options[1]) for key, item in value.items()}
    if origin in (list, tuple):
        return origin(_typed(item, options[0]) for item in value)
    if kind is np.ndarray:
        return np.array(value, float)
    return int(value) if kind is int else math.nan if kind is float and value is None else value
