"""The process that holds the labels. It answers with scores, and with reasons that depend on no label."""

import contextlib
import dataclasses
import errno
import hashlib
import json
import os
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import Stamp
from mhad_jax.core.parallel.processes import follow_parent
from mhad_jax.core.task import Task
from mhad_jax.leaderboard.cache import Fingerprint
from mhad_jax.leaderboard.manifest import Manifest, read_manifest
from mhad_jax.leaderboard.test_sets import TestSet
from mhad_jax.server.versions import Served

_MOST_PROBLEMS, _LONGEST_PROBLEM = 10, 600


class Loaded(NamedTuple):
    """`stamps` are of every file that was read, from before it was."""

    title: str
    test_sets: list[Served]
    stamps: list[Stamp]
    digests: dict[str, str | None]
    warnings: list[str]


class Verdict(NamedTuple):
    """Scores; or a `reason` for the team; or neither, to try again later. `detail` is for the host alone."""

    public: dict[str, Any] | None = None
    private: dict[str, Any] | None = None
    reason: str | None = None
    detail: str | None = None


class _Judge:
    def __init__(self, test_set: TestSet, manifest: Manifest) -> None:
        files = test_set.files()
        self.labels = Fingerprint(files, test_set.scoring_settings(), test_set.private_share)
        self._test_set, self._task = test_set, test_set.task()
        self._hidden_paths = sorted(
            {*map(str, files), *test_set.given(*test_set.paths).values()}, key=len, reverse=True
        )
        shown = test_set.chosen_columns(self._task, {name for each in manifest.submissions for name in each.details})
        shown = [name for name in shown if name in self._task.columns and (test_set.columns or self._may_have(name))]
        self._columns = {name: self._task.columns[name] for name in shown}
        self._own = self._own_entries(manifest)
        self._keys, self._units = [], {}  # type: ignore[var-annotated]
        if test_set.private_share:
            keys, units = self._task.sources()
            self._keys = list(map(str, keys))
            for key, unit in zip(self._keys, units.of_row.tolist(), strict=True):
                self._units.setdefault(unit, {})[key] = None
        self._shares: list[np.ndarray | None] = [None]

    def _may_have(self, column: str) -> bool:
        truth = getattr(self._task, "truth", None)
        return not column.startswith("licc") or bool(truth and truth.schema.has_exclusions)

    def _own_entries(self, manifest: Manifest) -> dict[str, tuple[str, dict[str, str], Any, dict[str, Any]]]:
        name = self._test_set.name
        entries: list[Any] = [(called, {}, submission, {}) for called, submission in self._task.baselines.items()]
        listed = (each for each in manifest.submissions if each.public and name in each.files)
        entries += [(x.name, x.details, x.files[name], x.settings_for(self._test_set)) for x in listed]
        texts = (json.dumps([name, each[:2], each[2] and Fingerprint([each[2]], each[3]).key]) for each in entries)
        return {hashlib.sha256(text.encode()).hexdigest()[:32]: each for text, each in zip(texts, entries, strict=True)}

    def served(self) -> Served:
        return Served(
            *(self._test_set.name, self._test_set.kind, self.labels.key),
            columns={name: dataclasses.asdict(column) for name, column in self._columns.items()},
            private_share=self._test_set.private_share,
            units=[list(keys) for keys in self._units.values()],
            own_entries={key: each[:2] for key, each in self._own.items()},
        )

    def warnings(self) -> list[str]:
        settings = getattr(self._task, "settings", {})
        if "stride" in settings and settings["stride"] < settings["observed_frames"] + self._task.targets.shape[1]:  # type: ignore[attr-defined]
            return [
                f"{self._test_set.name}: its windows overlap, so the observed frames of one show the targets of others"
            ]
        return []

    def prepare(self, private: set[str]) -> None:
        """Compiles what a first submission will need, and finds faults in the labels before any team does."""
        if private:
            is_private = np.array([key in private for key in self._keys])
            self._shares = [~is_private, is_private]
        self._parts = self._parts_of(self._task)
        for example in self._task.examples():
            for part in self._parts:
                part.score(example, blind=True)

    def _parts_of(self, task: Task) -> list[Task]:
        return [task if rows is None else task.part(rows) for rows in self._shares]

    def judge(self, identifier: str, path: Any) -> Verdict:
        task, parts = self._task, self._parts
        if identifier in self._own:
            path, task = self._own[identifier][2], self._test_set.varied(task, self._own[identifier][3])
            parts = self._parts_of(task)
        submission = path
        with contextlib.suppress(InputError):  # `validate` then lists every fault.
            submission = path and task.read(path)
        if problems := submission is not None and task.validate(submission).problems:
            if any(os.strerror(errno.ENOSPC) == each.rpartition(": ")[2] for each in problems):
                return Verdict(detail="the disk is full")
            return Verdict(reason="\n".join(self._told(each, path) for each in problems[:_MOST_PROBLEMS]))
        public, *private = (part.scores(part.score(submission, blind=True)) for part in parts)
        return Verdict(public, private[0] if private else None)

    def _told(self, problem: str, path: Any) -> str:
        """Without the names of any files."""
        problem = problem.replace(f"predictions ({path})", "your file").replace(str(path), "your file")
        for hidden in (each for each in self._hidden_paths if Path(each).exists()):
            problem = problem.replace(hidden, self._test_set.name)
        return problem[:_LONGEST_PROBLEM] + ". The server takes no such setting, so convert the file" * (
            "(--" in problem
        )


def work(connection: Connection, manifest_path: str, scratch: str) -> None:
    """Sends `Loaded`, receives the private keys, sends None when warm, and then a `Verdict` for each job."""
    follow_parent()
    tempfile.tempdir = scratch
    if hasattr(os, "nice"):  # The pages come first.
        os.nice(5)
    try:
        own = Fingerprint([manifest_path])
        manifest = read_manifest(manifest_path)
        if not manifest.test_sets:
            raise InputError(f"{manifest_path}: needs at least one [[test_set]]")
        judges = {each.name: _Judge(each, manifest) for each in manifest.test_sets}
        prints = own, *(judge.labels for judge in judges.values())
        stamps = [stamp for each in prints for stamp in each.stamps]
        digests = {path: digest for each in prints for path, digest in each.digests.items()}
        warnings = [each for judge in judges.values() for each in judge.warnings()]
        connection.send(Loaded(manifest.title, [each.served() for each in judges.values()], stamps, digests, warnings))
        for name, private in connection.recv().items():
            judges[name].prepare(private)
    except (InputError, OSError) as error:
        connection.send(InputError(str(error)))
        return
    connection.send(None)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            test_set, *job = connection.recv()
            try:
                verdict = judges[test_set].judge(*job)
            except Exception as error:  # Its text may tell of the labels.
                verdict = Verdict(reason="it could not be scored; the host's log says why", detail=repr(error))
            connection.send(verdict)
