"""The versioned JSON form that every result is stored in."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, ClassVar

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

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def save(self, path: PathLike) -> None:
        write_texts({path: self.to_json()})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Validation(Result):
    kind = "validation"
    problems: list[str]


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
