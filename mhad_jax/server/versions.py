"""Taking up what the worker has read: a test set's version, its private share, and the host's own entries."""

import dataclasses
import json
import random
import sqlite3
import time
from pathlib import Path
from typing import Any

from mhad_jax.core.errors import InputError
from mhad_jax.server.state import State


@dataclasses.dataclass(frozen=True)
class Served:
    """A test set without its labels.

    Attributes:
        version: A hash of the labels and of the settings that scores depend on.
        units: With a private share, the keys of the images or subjects in each video or person.
        own_entries: The names and details of the baselines and the manifest's public submissions, by id.
    """

    name: str
    kind: str
    version: str
    columns: dict[str, dict[str, Any]]
    private_share: float
    units: list[list[str]]
    own_entries: dict[str, tuple[str, dict[str, str]]]


def adopt(state: State, title: str, test_sets: list[Served], digests: dict[str, str | None]) -> dict[str, set[str]]:
    """Queues again whatever has no score on the current version. Gives the private keys by test set."""
    with state.database.writing() as db:
        db.execute("UPDATE test_sets SET position = NULL")
        db.execute("DELETE FROM inputs")
        db.executemany(
            "INSERT OR REPLACE INTO inputs VALUES (?, ?)", [(str(Path(x).absolute()), y) for x, y in digests.items()]
        )
        return {each.name: _adopt(db, title, position, each) for position, each in enumerate(test_sets)}


def _adopt(db: sqlite3.Connection, title: str, position: int, served: Served) -> set[str]:
    name = served.name
    before = db.execute("SELECT * FROM test_sets WHERE name = ?", (name,)).fetchone()
    if before and (before["private_share"], before["kind"]) != (served.private_share, served.kind):
        if db.execute("SELECT 1 FROM submissions WHERE test_set = ? AND team IS NOT NULL", (name,)).fetchone():
            raise InputError(
                f"{name} has submissions, so it stays a {before['kind']} test set with a private_share of "
                f"{before['private_share']:g}; set that again, or add a test set with a new name"
            )
        db.execute("DELETE FROM shares WHERE test_set = ?", (name,))
        db.execute("DELETE FROM submissions WHERE test_set = ?", (name,))
    values = name, position, title, served.kind, served.version, json.dumps(served.columns), served.private_share
    db.execute(
        """INSERT INTO test_sets VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, NULL) ON CONFLICT (name) DO UPDATE SET
        (position, title, kind, version, columns, private_share) = (?2, ?3, ?4, ?5, ?6, ?7)""",
        values,
    )
    own = db.execute("SELECT id FROM submissions WHERE test_set = ? AND team IS NULL", (name,)).fetchall()
    db.executemany("DELETE FROM submissions WHERE id = ?", [tuple(x) for x in own if x["id"] not in served.own_entries])
    db.executemany(
        "INSERT OR IGNORE INTO submissions VALUES (?, NULL, ?, ?, ?, '', ?, 'queued', NULL, 0)",
        [
            (key, name, called, json.dumps(details), time.time())
            for key, (called, details) in served.own_entries.items()
        ],
    )
    if before and before["version"] != served.version:
        db.execute(
            """UPDATE submissions SET reason = NULL, crashes = 0, status = CASE
                WHEN EXISTS (SELECT 1 FROM scores WHERE submission = id AND version = ?) THEN 'scored' ELSE 'queued' END
            WHERE test_set = ? AND (team IS NULL OR EXISTS (SELECT 1 FROM scores WHERE submission = id))""",
            (served.version, name),
        )
    return _private_keys(db, served) if served.private_share else set()


def _private_keys(db: sqlite3.Connection, served: Served) -> set[str]:
    """Drawn once, by the system's generator. A key never changes sides, and a new one joins its unit."""
    known = dict(map(tuple, db.execute("SELECT key, is_private FROM shares WHERE test_set = ?", (served.name,))))
    sides = [next((known[key] for key in unit if key in known), None) for unit in served.units]
    undecided = [i for i, side in enumerate(sides) if side is None]
    if known and len(undecided) == len(sides):
        raise InputError(
            f"{served.name}: its private share was drawn over other images or subjects; restore those and "
            "`resample_by`, or serve these under a new name"
        )
    random.SystemRandom().shuffle(undecided)
    wanted = min(max(round(served.private_share * len(sides)), 1), len(sides) - 1) - sides.count(1)
    for place, i in enumerate(undecided):
        sides[i] = int(place < wanted)
    new = {key: side for unit, side in zip(served.units, sides, strict=True) for key in unit if key not in known}
    if len(set(sides)) < 2:
        raise InputError(f"{served.name}: a private share needs two or more videos or subjects, with one on each side")
    db.executemany("INSERT INTO shares VALUES (?, ?, ?)", [(served.name, *each) for each in new.items()])
    return {key for key, side in (known | new).items() if side}
