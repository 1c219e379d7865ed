"""The UTD-MHAD skeleton recordings (Chen, Jafari and Kehtarnavaz, ICIP 2015) and their splits."""

import dataclasses
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.data.windows import Recording, Windows, cut_windows
from mhad_jax.io.arrays import ZIP_ERRORS, read_mat

SPLITS = {"train": (1, 3, 5, 7), "fit": (1, 3, 5), "validation": (7,), "test": (2, 4, 6, 8)}


@dataclasses.dataclass(frozen=True)
class Split:
    """A split's recordings, ordered by action, subject and trial, and the files left out of a subset."""

    recordings: list[Recording]
    left_out: list[str]

    def windows(self, *, skip_last_window: bool = False) -> Windows:
        return cut_windows(self.recordings, skip_last_window=skip_last_window)

    @property
    def notes(self) -> list[str]:
        if not self.left_out:
            return []
        count, listed = len(self.left_out), first_few(self.left_out)
        return [f"SUBSET, not comparable with the full protocol: {count} recordings left out ({listed})."]


@functools.cache
def checksums() -> dict[str, str]:
    """The SHA-256 of every official recording, by file name."""
    lines = resources.files("mhad_jax.data").joinpath("utd_mhad.sha256").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def read_split(data: PathLike, split: str | Iterable[int] = "test", *, allow_subset: bool = False) -> Split:
    """Reads a named split, or the given subjects, from Skeleton.zip, its folder or that folder's parent.

    Files of other subjects are never opened.
    """
    if isinstance(split, str) and split not in SPLITS:
        raise InputError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    subjects = SPLITS[split] if isinstance(split, str) else tuple(split)
    names = sorted((name for name in checksums() if _numbers(name)[1] in subjects), key=_numbers)
    contents, problems = verified_contents(data, names)
    if problems and not (allow_subset and contents):
        raise InputError(
            f"{data}: {len(problems)} of {len(names)} recordings cannot be used: {first_few(problems, 20)}. "
            "Fetch them with `mhad-jax download`, or use the rest with `allow_subset` (--allow_subset)"
        )
    recordings = [
        Recording(
            np.ascontiguousarray(read_mat(io.BytesIO(content), name, "d_skel").transpose(2, 0, 1)), *_numbers(name)
        )
        for name, content in contents.items()
    ]
    return Split(recordings, problems)


def verified_contents(data: PathLike, names: Iterable[str]) -> tuple[dict[str, bytes], list[str]]:
    """The bytes of the recordings that match their checksums, and what is wrong with the others."""
    contents, problems = {}, []
    with _openers(Path(data)) as openers:
        if not openers.keys() & checksums().keys():
            raise InputError(
                f"{data}: holds no UTD-MHAD skeleton recordings; name Skeleton.zip or its folder, "
                "or fetch them with `mhad-jax download`"
            )
        for name in names:
            if name not in openers:
                problems.append(f"{name} is missing")
                continue
            try:
                with openers[name]() as file:
                    content = file.read(limits.RECORDING_BYTES)
            except (OSError, *ZIP_ERRORS):
                content = b""
            if hashlib.sha256(content).hexdigest() == checksums()[name]:
                contents[name] = content
            else:
                problems.append(f"{name} is damaged")
    return contents, problems


@contextmanager
def _openers(data: Path) -> Iterator[dict[str, Callable[[], IO[Any]]]]:
    if data.is_dir():
        paths = [*sorted(data.glob("*/*/*_skeleton.mat")), *sorted(data.glob("*/*_skeleton.mat"))]
        paths += data.glob("*_skeleton.mat")  # The nearest copy of a name wins.
        if paths or not (data / "Skeleton.zip").exists():
            yield {path.name: functools.partial(path.open, "rb") for path in paths}
            return
        data = data / "Skeleton.zip"
    with blame(data, *ZIP_ERRORS, problem="neither a folder nor a whole zip archive"):
        archive = zipfile.ZipFile(data)
    with archive:
        entries = {entry: PurePosixPath(entry.replace("\\", "/")) for entry in archive.namelist()}
        for entry, path in entries.items():
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{data}: the entry {entry!r} points outside the archive's folder")
        yield {path.name: functools.partial(archive.open, entry) for entry, path in entries.items()}


def _numbers(name: str) -> tuple[int, int, int]:
    action, subject, trial = map(int, re.findall(r"\d+", name))
    return action, subject, trial
