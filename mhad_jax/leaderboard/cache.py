"""Scorecards on disk, under a key made of all that they depend on. The folder may be deleted at any time."""

import contextlib
import functools
import hashlib
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mhad_jax.core.errors import blame
from mhad_jax.core.files import PathLike, Stamp, staged
from mhad_jax.core.task import Scorecard

_SAMPLES = "samples/"


class Fingerprint:
    """A hash of some files' contents and some settings. A folder stands for the files in it."""

    def __init__(self, paths: Iterable[PathLike], *settings: Any) -> None:
        self._paths = list(map(Path, paths))
        self.stamps = self._stamps()
        self.digests = {str(stamp.path): digest(Path(stamp.path)) for stamp in self.stamps}
        roots = [path for path in self._paths if path.is_dir()]
        contents = [[_name(Path(path), roots), content] for path, content in self.digests.items()]
        self.key = hashlib.sha256(json.dumps([contents, settings], sort_keys=True).encode()).hexdigest()

    @property
    def still_holds(self) -> bool:
        return self._stamps() == self.stamps

    def _stamps(self) -> list[Stamp]:
        files = (x for path in self._paths for x in (sorted(path.rglob("*")) if path.is_dir() else [path]))
        return [Stamp.of(file) for file in files if not file.is_dir()]


@functools.cache
def code_key() -> str:
    """Changes with any line of this package, so that no score outlives a fix."""
    return Fingerprint(sorted(x for x in Path(__file__).parents[1].rglob("*") if x.suffix in (".py", ".toml"))).key


def load(folder: Path, key: str) -> Scorecard | None:
    """None if it is not there, or is damaged."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(folder / f"{key}.npz") as stored,
    ):
        samples = {name.removeprefix(_SAMPLES): stored[name] for name in stored if name.startswith(_SAMPLES)}
        return Scorecard(samples=samples, **json.loads(stored["card"].item()))
    return None


def store(folder: Path, key: str, card: Scorecard) -> None:
    """A cache that cannot be written only costs time."""
    text = json.dumps({name: value for name, value in vars(card).items() if name != "samples"})
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with staged(folder / f"{key}.npz") as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, card=text, **{_SAMPLES + name: x for name, x in card.samples.items()})


def _name(path: Path, folders: list[Path]) -> str:
    return next((path.relative_to(each).as_posix() for each in folders if path.is_relative_to(each)), path.name)


def digest(path: Path) -> str | None:
    """A pipe can be read only once, so it has none."""
    if not path.is_file():
        return None
    with blame(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
