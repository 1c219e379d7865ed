"""The SQLite file: its schema, and transactions that survive a kill."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mhad_jax.core.errors import InputError

NAME = "server.sqlite"
# Entry i takes a database from version i to version i + 1. Add to it; never change what is there.
MIGRATIONS = (
    (
        "CREATE TABLE teams (name TEXT PRIMARY KEY)",
        """CREATE TABLE tokens (
            hash TEXT PRIMARY KEY, team TEXT NOT NULL REFERENCES teams, created REAL NOT NULL, revoked REAL)""",
        """CREATE TABLE test_sets (
            name TEXT PRIMARY KEY, position INTEGER, title TEXT NOT NULL, kind TEXT NOT NULL, version TEXT NOT NULL,
            columns TEXT NOT NULL, private_share REAL NOT NULL, closed REAL)""",
        """CREATE TABLE shares (
            test_set TEXT NOT NULL REFERENCES test_sets, key TEXT NOT NULL, is_private INTEGER NOT NULL,
            PRIMARY KEY (test_set, key)) WITHOUT ROWID""",
        """CREATE TABLE submissions (
            id TEXT PRIMARY KEY, team TEXT REFERENCES teams, test_set TEXT NOT NULL REFERENCES test_sets,
            name TEXT NOT NULL, details TEXT NOT NULL, suffix TEXT NOT NULL, created REAL NOT NULL,
            status TEXT NOT NULL, reason TEXT, crashes INTEGER NOT NULL DEFAULT 0)""",
        "CREATE TABLE inputs (path TEXT PRIMARY KEY, sha256 TEXT)",
        "CREATE INDEX submissions_by_team ON submissions (team, test_set)",
        "CREATE INDEX submissions_by_status ON submissions (status, created)",
        """CREATE TABLE scores (
            submission TEXT NOT NULL REFERENCES submissions ON DELETE CASCADE, version TEXT NOT NULL,
            public TEXT NOT NULL, private TEXT, PRIMARY KEY (submission, version))""",
    ),
)
_FULL = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


class Database:
    """Each use has a connection of its own, so threads and processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        with self.reading() as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise InputError(f"{path}: has schema version {version}; upgrade mhad_jax to open it")
        if version < len(MIGRATIONS):
            self._migrate()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view."""
        with self._connected() as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Takes the write lock at once, so that what it reads still holds when it writes. All or nothing."""
        with self._connected() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def copy_to(self, path: Path) -> None:
        with self._connected() as connection, closing(sqlite3.connect(path)) as copy:
            connection.backup(copy)

    def _migrate(self) -> None:
        with self._connected() as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        with self.writing() as connection:
            for statements in MIGRATIONS[connection.execute("PRAGMA user_version").fetchone()[0] :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
                connection.row_factory = sqlite3.Row
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA foreign_keys = ON")
                yield connection
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise InputError(f"{self.path}: damaged ({error}); restore it from a backup") from error
            if isinstance(error, sqlite3.OperationalError):
                raise OSError(errno.ENOSPC if name.startswith(_FULL) else errno.EIO, str(error), self.path) from error
            raise
