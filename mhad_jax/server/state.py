"""A server's folder: its teams, their submissions, and the queue."""

import dataclasses
import hashlib
import json
import secrets
import shutil
import sqlite3
import time
from pathlib import Path
from typing import Any

from mhad_jax.core.errors import InputError, blame, printable
from mhad_jax.core.files import PathLike, new_folder, staged_contents
from mhad_jax.server import database

LONGEST_TEXT = 200
_DAY = 86_400


class RefusalError(Exception):
    """What a team is told, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclasses.dataclass(frozen=True)
class Limits:
    """Quotas are for one team on one test set, and a day runs from midnight UTC. The last two are the worker's."""

    daily_quota: int = 5
    total_quota: int = 50
    upload_bytes: int = 512 * 2**20
    seconds: float = 120
    memory_bytes: int = 8 * 2**30


class State:
    def __init__(self, folder: PathLike, *, create: bool = False) -> None:
        self.folder = Path(folder)
        self.uploads, path = self.folder / "uploads", self.folder / database.NAME
        with blame(f"cannot use the state folder {folder}"):
            if not path.exists():
                if not create:
                    raise InputError(f"{folder}: holds no server's state")
                if self.uploads.exists() and any(self.uploads.iterdir()):
                    raise InputError(
                        f"{folder}: has uploads but no {database.NAME}; restore that, or choose a new folder"
                    )
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = database.Database(path)
            self.uploads.mkdir(mode=0o700, exist_ok=True)

    def make_token(self, team: str) -> str:
        """A team's earlier tokens stay valid."""
        team, token = team.strip(), f"mhad_{secrets.token_urlsafe(32)}"
        if not team or len(team) > LONGEST_TEXT or printable(team) != team:
            raise InputError(f"a team's name needs 1 to {LONGEST_TEXT} printable characters")
        with self.database.writing() as db:
            db.execute("INSERT OR IGNORE INTO teams VALUES (?)", (team,))
            db.execute("INSERT INTO tokens VALUES (?, ?, ?, NULL)", (_hashed(token), team, time.time()))
        return token

    def revoke_tokens(self, team: str) -> int:
        with self.database.writing() as db:
            if not db.execute("SELECT 1 FROM teams WHERE name = ?", (printable(team),)).fetchone():
                raise InputError(f"there is no team {team!r}")
            return db.execute(
                "UPDATE tokens SET revoked = ? WHERE team = ? AND revoked IS NULL", (time.time(), team)
            ).rowcount

    def teams(self) -> list[tuple[str, int, int]]:
        """Each with its numbers of valid tokens and of submissions."""
        with self.database.reading() as db:
            tokens = "SELECT COUNT(*) FROM tokens WHERE team = teams.name AND revoked IS NULL"
            submissions = "SELECT COUNT(*) FROM submissions WHERE team = teams.name"
            return list(map(tuple, db.execute(f"SELECT name, ({tokens}), ({submissions}) FROM teams ORDER BY name")))

    def team_of(self, token: str) -> str:
        with self.database.reading() as db:
            found = db.execute(
                "SELECT team FROM tokens WHERE hash = ? AND revoked IS NULL", (_hashed(token),)
            ).fetchone()
        if not found:
            raise RefusalError(401, "the token is missing, wrong or revoked; send it as `Authorization: Bearer TOKEN`")
        return found["team"]

    def check_room(self, team: str, test_set: str, limits: Limits) -> str:
        """Refuses early what `accept` would, and gives the test set's kind."""
        with self.database.reading() as db:
            return _check_room(db, team, test_set, limits)

    def accept(self, upload: Path, team: str, test_set: str, name: str, details: dict[str, str], limits: Limits) -> str:
        """Queues a file that is already safe in `uploads`, named by its id. The quota is checked under the lock."""
        identifier, dot, suffix = upload.name.partition(".")
        with self.database.writing() as db:
            _check_room(db, team, test_set, limits)
            values = identifier, team, test_set, name, json.dumps(details), dot + suffix, time.time()
            db.execute("INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, 'queued', NULL, 0)", values)
        return identifier

    def claim(self) -> sqlite3.Row | None:
        """The next to be scored, which is marked so. Those that are being scored again give way to new ones."""
        query = """SELECT s.*, t.version FROM submissions s JOIN test_sets t ON t.name = s.test_set
            WHERE status IN ('queued', 'scoring') AND position IS NOT NULL
            ORDER BY EXISTS (SELECT 1 FROM scores WHERE submission = s.id), created LIMIT 1"""
        with self.database.reading() as db:
            job = db.execute(query).fetchone()
        if job:
            with self.database.writing() as db:
                db.execute("UPDATE submissions SET status = 'scoring' WHERE id = ?", (job["id"],))
        return job

    def file_of(self, submission: Any) -> Path:
        return self.uploads / (submission["id"] + submission["suffix"])

    def record_scores(self, job: Any, public: dict[str, Any], private: dict[str, Any] | None) -> None:
        with self.database.writing() as db:
            values = job["id"], job["version"], json.dumps(public), private and json.dumps(private)
            db.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", values)
            db.execute("UPDATE submissions SET status = 'scored', reason = NULL WHERE id = ?", (job["id"],))

    def record_refusal(self, job: Any, reason: str) -> None:
        """The file is kept only if it was scored against earlier labels."""
        with self.database.writing() as db:
            db.execute("UPDATE submissions SET status = 'refused', reason = ? WHERE id = ?", (reason, job["id"]))
            was_scored = db.execute("SELECT 1 FROM scores WHERE submission = ?", (job["id"],)).fetchone()
        if not was_scored:
            self.file_of(job).unlink(missing_ok=True)

    def requeue(self, job: Any, *, crashed: bool = False) -> None:
        with self.database.writing() as db:
            db.execute(
                "UPDATE submissions SET status = 'queued', crashes = crashes + ? WHERE id = ?", (crashed, job["id"])
            )

    def recover(self) -> None:
        """After a kill: queues again what was being scored, and removes uploads that were never acknowledged.

        The host's own entries get another try, since a limit may have been raised and nobody can send them again.
        """
        with self.database.writing() as db:
            db.execute("UPDATE submissions SET status = 'queued' WHERE status = 'scoring'")
            db.execute(
                """UPDATE submissions SET status = 'queued', reason = NULL, crashes = 0
                WHERE team IS NULL AND status = 'refused'"""
            )
        for path in self.uploads.glob("*.partial"):
            path.unlink()

    def close(self, test_set: str | None) -> list[str]:
        """Ends submissions and shows the private scores, for good."""
        with self.database.writing() as db:
            names = [row["name"] for row in db.execute("SELECT name FROM test_sets WHERE position IS NOT NULL")]
            if not names or test_set not in (None, *names):
                raise InputError(f"there is no such test set to close; there are {', '.join(names) or 'none'}")
            names = names if test_set is None else [test_set]
            db.executemany(
                "UPDATE test_sets SET closed = ? WHERE name = ? AND closed IS NULL", [(time.time(), x) for x in names]
            )
        return names

    def back_up(self, folder: PathLike) -> None:
        """A consistent copy, even while the server runs: an upload is whole before the database names it."""
        with new_folder(folder) as output, staged_contents(output) as copy:
            output.chmod(0o700)
            self.database.copy_to(copy / database.NAME)
            (copy / self.uploads.name).mkdir(mode=0o700)
            for path in self.uploads.iterdir():
                try:
                    if path.suffix != ".partial":
                        shutil.copyfile(path, copy / self.uploads.name / path.name)
                except FileNotFoundError:  # It has just been refused.
                    continue


def quota_used(db: sqlite3.Connection, team: str, test_set: str) -> tuple[int, int]:
    """Today's and the total. What is queued counts until it is refused."""
    query = (
        "SELECT TOTAL(created >= ?), COUNT(*) FROM submissions WHERE team = ? AND test_set = ? AND status != 'refused'"
    )
    today, total = db.execute(query, (time.time() // _DAY * _DAY, team, test_set)).fetchone()
    return int(today), total


def _check_room(db: sqlite3.Connection, team: str, test_set: str, limits: Limits) -> str:
    known = {
        row["name"]: row for row in db.execute("SELECT name, kind, closed FROM test_sets WHERE position IS NOT NULL")
    }
    if test_set not in known:
        raise RefusalError(400, f"there is no test set {test_set!r}; there are {', '.join(known)}")
    if known[test_set]["closed"]:
        raise RefusalError(409, f"{test_set} is closed")
    today, total = quota_used(db, team, test_set)
    if total >= limits.total_quota:
        raise RefusalError(429, f"your team has used its total quota of {limits.total_quota} on {test_set}")
    if today >= limits.daily_quota:
        raise RefusalError(
            429, f"your team has used its daily quota of {limits.daily_quota} on {test_set}, until midnight UTC"
        )
    return known[test_set]["kind"]


def _hashed(token: str) -> str:
    """A token has 256 random bits, so a plain hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
