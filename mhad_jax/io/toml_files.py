"""Typed TOML files."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike


def read_toml(path: PathLike) -> dict[str, Any]:
    with blame(path, ValueError, RecursionError, problem="not valid TOML in UTF-8"), Path(path).open("rb") as file:
        content = file.read(limits.TOML_BYTES + 1)
        if len(content) > limits.TOML_BYTES:
            raise InputError(f"{path}: larger than the limit of {limits.in_words(limits.TOML_BYTES)} for TOML")
        if not content.strip():
            raise InputError(f"{path}: the file is empty")
        return tomllib.loads(content.decode("utf-8-sig"))


def convert[Typed](table: Any, kind: type[Typed], source: object) -> Typed:
    """`table` as a `kind`; a wrong type, a value out of range or an unknown key is an error."""
    with blame(source, msgspec.ValidationError):
        return msgspec.convert(table, kind)
