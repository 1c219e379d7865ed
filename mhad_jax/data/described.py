"""A data set that a TOML file describes. `docs/formats.md` defines it."""

import collections
import functools
import glob
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.data.dataset import ADAPTATION, HELD_OUT, Contents, Dataset, canonical
from mhad_jax.data.recordings import read_frames
from mhad_jax.data.windows import Length, Name, Recording, Signature
from mhad_jax.io.toml_files import convert, read_toml
from mhad_jax.motion.skeleton import Skeleton

_PARTS = ("action", "subject", "trial")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    unit: Literal["m", "cm", "mm"]
    recordings: str
    observed_frames: Length
    target_frames: Length
    joints: Annotated[tuple[str, ...], msgspec.Meta(max_length=1024)]
    splits: dict[str, Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]]
    parents: tuple[int, ...] = ()
    up: Literal["x", "y", "z"] = "y"
    stride: Length = 1
    frame_rate: Annotated[float, msgspec.Meta(gt=0, lt=1e6)] | None = None
    layout: str | None = None


def read_description(path: PathLike) -> Dataset:
    file = convert(read_toml(path), _File, path)
    try:
        skeleton = Skeleton(file.joints, file.parents, file.up)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if reserved := file.splits.keys() & {ADAPTATION, HELD_OUT}:
        raise InputError(
            f"{path}: the split {first_few(reserved)} follows from the test split; give yours another name"
        )
    files, strays = _listing(Path(path), file.recordings, [x for each in file.splits.values() for x in each])
    as_named = {str(canonical(key[1])): key[1] for key in files.values()}
    splits = {
        name: tuple(dict.fromkeys(as_named.get(str(canonical(each)), canonical(each)) for each in subjects))
        for name, subjects in file.splits.items()
    }
    actions = tuple(sorted({key[0] for key in files.values()}))
    signature = Signature(skeleton, file.observed_frames, file.target_frames, file.frame_rate, actions)
    reader = functools.partial(_read, file, files, strays)
    return Dataset(
        file.name, signature, splits, reader, lambda _: [Path(path), *files], Path(path), file.unit, file.stride
    )


def _listing(path: Path, pattern: str, subjects: list[Name]) -> tuple[dict[Path, tuple[Name, ...]], list[str]]:
    """Each recording's action, subject and trial, in that order; and files beside them that the pattern misses."""
    pieces = re.split(r"\{(\w+)\}", Path(pattern).as_posix())
    literals, fields = pieces[::2], pieces[1::2]
    if "subject" not in fields:
        raise InputError(f"{path}: `recordings` needs {{subject}} in it, as in s{{subject}}_{{action}}_t{{trial}}.npy")
    # An action's name may hold the separators, so it takes all that it can. So may a listed subject's.
    listed = sorted((re.escape(each) for each in subjects if isinstance(each, str)), key=len, reverse=True)
    forms = {"action": "[^/]+", "subject": "|".join([*listed, "[^/]+?"])}
    groups = [
        f"(?P={name})" if name in fields[:i] else f"(?P<{name}>{forms.get(name, '[^/]+?')})"
        for i, name in enumerate(fields)
    ]
    folder = path.absolute().parent
    start = "" if Path(pattern).is_absolute() else folder.as_posix().rstrip("/") + "/"
    expression = re.escape(start) + "".join(
        re.escape(x) + group for x, group in zip(literals, [*groups, ""], strict=True)
    )
    nearby = Path(glob.escape(start) + "*".join(map(glob.escape, literals))).with_name("*")
    found, strays = {}, []
    for each in sorted(map(Path, glob.glob(str(nearby)))):  # noqa: PTH207
        if match := re.fullmatch(expression, each.as_posix()):
            found[each] = [match.groupdict().get(part, "0") for part in _PARTS]
        elif each.suffix.lower() == Path(pattern).suffix.lower():
            strays.append(each.name)
    is_number = [all(isinstance(canonical(key[i]), int) for key in found.values()) for i in range(len(_PARTS))]
    keys = {each: tuple(int(x) if is_number[i] else x for i, x in enumerate(key)) for each, key in found.items()}
    repeated = [key for key, count in collections.Counter(keys.values()).items() if count > 1]
    if repeated and set(fields) <= set(_PARTS):
        raise InputError(f"{path}: {first_few(x.name for x in keys if keys[x] == repeated[0])} name the same recording")
    return dict(sorted(keys.items(), key=lambda item: item[1])), strays


def _read(
    file: _File,
    files: dict[Path, tuple[Name, ...]],
    strays: list[str],
    path: Path,
    subjects: tuple[Name, ...],
    allow_subset: bool,
) -> Contents:
    recordings, problems = [], []
    for each, key in files.items():
        if key[1] in subjects:
            try:
                (frames,) = read_frames(each, len(file.joints), file.unit, file.layout, one=True)
                recordings.append(Recording(frames, *key))
            except InputError as error:
                problems.append(str(error))
    present = {key[1] for key in files.values()}
    problems += [f"no file of subject {each} fits {file.recordings}" for each in subjects if each not in present]
    if problems and not (allow_subset and recordings):
        raise InputError(
            f"{path}: " + "; ".join(problems[:3]) + f"; and {len(problems) - 3} more" * (len(problems) > 3)
        )
    notes = [f"{len(strays)} files do not fit {file.recordings}, and are left out: {first_few(strays)}."] * bool(strays)
    return Contents(recordings, problems, notes)
