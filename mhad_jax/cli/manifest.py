"""Naming submissions, from bare paths and from a manifest."""

from pathlib import Path

import msgspec

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import real_path
from mhad_jax.io.toml_files import convert, read_toml

_COLUMNS = ("method", "backbone", "input_size", "training_set")


class Submission(msgspec.Struct, forbid_unknown_fields=True):
    file: str
    name: str = ""
    method: str = ""
    backbone: str = ""
    input_size: str | int = ""
    training_set: str = ""

    @property
    def details(self) -> dict[str, str]:
        return {column: str(getattr(self, column)) for column in _COLUMNS if getattr(self, column) != ""}


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    submission: list[Submission]


def named_submissions(files: list[str], manifest: str | None) -> dict[str, Submission]:
    """The manifest's submissions, whose paths are relative to it, and any other files."""
    listed = convert(read_toml(manifest), _Manifest, manifest).submission if manifest else []
    for submission in listed:
        submission.file = str(Path(manifest or "").parent / submission.file)
    known = {real_path(submission.file) for submission in listed}
    listed += [Submission(file) for file in files if real_path(file) not in known]
    if not listed:
        raise InputError("name the submissions' files, or give --manifest")
    stems = [Path(Path(submission.file).name.removesuffix(".gz")).stem for submission in listed]
    named: dict[str, Submission] = {}
    for submission, stem in zip(listed, stems, strict=True):
        name = submission.name or (stem if stems.count(stem) == 1 else submission.file)
        if named.setdefault(name, submission) is not submission:
            raise InputError(f"two submissions are called {name!r}")
    return named
