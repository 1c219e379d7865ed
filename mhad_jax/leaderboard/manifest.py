"""A manifest: test sets, and submissions with the columns that describe them."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.files import PathLike, real_path
from mhad_jax.io.toml_files import convert, read_toml
from mhad_jax.leaderboard.test_sets import MotionTestSet, PoseTestSet, TestSet, located

DETAILS = ("method", "backbone", "input_size", "training_set")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    title: str = "Leaderboard"
    columns: tuple[str, ...] = ()
    test_set: list[dict[str, Any]] = []
    submission: list[dict[str, Any]] = []


class _Entry(msgspec.Struct):
    name: str = ""
    file: str = ""
    files: dict[str, str] = {}
    settings: dict[str, Any] = {}
    public: bool = False


@dataclasses.dataclass(frozen=True)
class Submission:
    """`files` are by test set; "" stands for one that the manifest does not describe. `public` is for the server."""

    name: str
    files: dict[str, str]
    details: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    public: bool = False

    def settings_for(self, test_set: TestSet) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name in test_set.per_submission}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """`columns` are those that lead each row of the table, if they are chosen."""

    test_sets: tuple[TestSet, ...] = ()
    submissions: tuple[Submission, ...] = ()
    title: str = "Leaderboard"
    columns: tuple[str, ...] = ()

    def inputs(self) -> list[str]:
        listed = (path for each in self.test_sets for path in each.given(*each.paths).values())
        return [*listed, *(path for each in self.submissions for path in each.files.values())]


def read_manifest(path: PathLike | None, files: Iterable[PathLike] = ()) -> Manifest:
    """Paths in it are relative to it. `files` are further submissions, which go by their names."""
    file, folder = convert(read_toml(path), _File, path) if path else _File(), Path(path or "").parent
    test_sets = tuple(
        convert(
            table, PoseTestSet if "ground_truth" in table else MotionTestSet, f"{path}: test set {number}"
        ).relative_to(folder)
        for number, table in enumerate(_with_labels(file.test_set, path), 1)
    )
    names = [each.name for each in test_sets]
    if "" in names or "/" in "".join(names) or len(set(names)) < len(names):
        raise InputError(f"{path}: each test set needs a `name` of its own, without a slash")
    shown = {*DETAILS, *file.columns, *(name for each in test_sets for name in each.columns)}
    listed = [
        _submission(table, names, shown, folder, f"{path}: submission {number}")
        for number, table in enumerate(file.submission, 1)
    ]
    if unknown := set(file.columns) - {"name", *DETAILS}.union(*(each.details for each in listed)):
        raise InputError(
            f"{path}: no submission has the column {first_few(sorted(unknown))}; scores go in a test set's `columns`"
        )
    known = {real_path(each) for submission in listed for each in submission.files.values()}
    listed += [
        _submission({"file": str(each)}, names, shown, Path(), each) for each in files if real_path(each) not in known
    ]
    return Manifest(test_sets, _named(listed), file.title, file.columns)


def _with_labels(tables: list[dict[str, Any]], path: Any) -> list[dict[str, Any]]:
    for number, table in enumerate(tables, 1):
        if not table.keys() & {"ground_truth", "data", "targets"}:
            raise InputError(
                f"{path}: test set {number} needs `ground_truth`, for poses, or `data` or `targets`, for motion"
            )
    return tables


def _submission(table: dict[str, Any], test_sets: list[str], shown: set[str], folder: Path, source: Any) -> Submission:
    entry = convert(table, _Entry, source)
    details = {name: value for name, value in table.items() if name not in entry.__struct_fields__}
    if unknown := details.keys() - shown:
        raise InputError(
            f"{source}: unknown field {first_few(sorted(unknown))}; to make it a column, list it in `columns`"
        )
    if bool(entry.file) == bool(entry.files) or (entry.file and len(test_sets) > 1):
        raise InputError(f"{source}: needs `files`, by test set; or, with only one test set, `file`")
    if unknown := entry.files.keys() - set(test_sets):
        raise InputError(
            f"{source}: there is no test set {first_few(sorted(unknown))}; there are {first_few(test_sets) or 'none'}"
        )
    allowed = *PoseTestSet.per_submission, *MotionTestSet.per_submission
    if unknown := entry.settings.keys() - set(allowed):
        raise InputError(
            f"{source}: a submission cannot set {first_few(sorted(unknown))}; it can set {', '.join(allowed)}"
        )
    for kind, needed in ((PoseTestSet, "ground_truth"), (MotionTestSet, "data")):
        convert({k: v for k, v in entry.settings.items() if k in kind.per_submission} | {needed: "."}, kind, source)
    files = entry.files or {(test_sets or [""])[0]: entry.file}
    texts = convert(details, dict[str, str | int | float], source)
    return Submission(
        entry.name,
        {name: str(folder / path) for name, path in files.items()},
        {name: str(texts[name]) for name in dict.fromkeys((*DETAILS, *texts)) if texts.get(name, "") != ""},
        {name: located(name, value, folder) for name, value in entry.settings.items()},
        entry.public,
    )


def _named(listed: list[Submission]) -> tuple[Submission, ...]:
    """Without a name, a submission goes by its file's stem, or by its path if that is not enough."""
    paths = [next(iter(each.files.values())) for each in listed]
    stems = [Path(Path(path).name.removesuffix(".gz")).stem for path in paths]
    named = [
        dataclasses.replace(each, name=each.name or (stem if stems.count(stem) == 1 else path))
        for each, stem, path in zip(listed, stems, paths, strict=True)
    ]
    seen = set()
    for name, test_set in ((each.name, test_set) for each in named for test_set in each.files):
        if (name, test_set) in seen:
            raise InputError(f"two submissions are called {name!r}")
        seen.add((name, test_set))
    return tuple(named)
