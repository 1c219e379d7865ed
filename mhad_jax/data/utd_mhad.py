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
from mhad_jax.data.dataset import Contents, Dataset, Split
from mhad_jax.data.windows import Name, Recording, Signature
from mhad_jax.io.archives import ZIP_ERRORS
from mhad_jax.io.arrays import read_mat
from mhad_jax.motion.skeleton import Skeleton

# The joint order is not the Kinect SDK's.
_JOINTS = (
    *("head", "shoulder centre", "spine", "hip centre"),
    *(f"{side} {part}" for side in ("left", "right") for part in ("shoulder", "elbow", "wrist", "hand")),
    *(f"{side} {part}" for side in ("left", "right") for part in ("hip", "knee", "ankle", "foot")),
)
_PARENTS = (1, 2, 3, -1, 1, 4, 5, 6, 1, 8, 9, 10, 3, 12, 13, 14, 3, 16, 17, 18)
_ACTIONS = (
    "swipe left",
    "swipe right",
    "wave",
    "clap",
    "throw",
    "cross arms",
    "basketball shot",
    "draw X",
    "circle clockwise",
    "circle counter-clockwise",
    "triangle",
    "bowling",
    "boxing",
    "baseball swing",
    "tennis forehand",
    "arm curl",
    "tennis serve",
    "push",
    "knock",
    "catch",
    "pick up and throw",
    "jog",
    "walk",
    "sit to stand",
    "stand to sit",
    "lunge",
    "squat",
)


@functools.cache
def checksums() -> dict[str, str]:
    """The SHA-256 of every official recording, by file name."""
    lines = resources.files("mhad_jax.data").joinpath("utd_mhad.sha256").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def read_split(data: PathLike, split: str | Iterable[int] = "test", *, allow_subset: bool = False) -> Split:
    """Reads a named split, or the given subjects, from Skeleton.zip, its folder or that folder's parent.

    Files of other subjects are never opened.
    """
    dataset = dataclasses.replace(UTD_MHAD, location=Path(data))
    return (dataset.read if isinstance(split, str) else dataset.read_subjects)(split, allow_subset=allow_subset)  # type: ignore[arg-type]


def _read(data: Path, subjects: tuple[Name, ...], allow_subset: bool) -> Contents:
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
    return Contents(recordings, problems, [])


def _files(data: Path) -> list[Path]:
    """The nearest copy of a name comes last, and wins. If there are no recordings, it is the archive."""
    paths = [path for depth in (2, 1, 0) for path in sorted(data.glob("*/" * depth + "*_skeleton.mat"))]
    return paths or [path for path in (data, data / "Skeleton.zip") if path.is_file()]


UTD_MHAD = Dataset(
    "UTD-MHAD",
    Signature(Skeleton(_JOINTS, _PARENTS), 15, 15, actions=tuple(range(1, len(_ACTIONS) + 1))),
    {"train": (1, 3, 5, 7), "validation": (7,), "test": (2, 4, 6, 8)},
    _read,
    _files,
    action_names=dict(enumerate(_ACTIONS, 1)),
)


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
        if (paths := _files(data)) != [data / "Skeleton.zip"]:
            yield {path.name: functools.partial(path.open, "rb") for path in paths}
            return
        (data,) = paths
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
