"""All that is ever shown of the state. Private scores leave it only once their test set is closed."""

import datetime
import itertools
import json
import sqlite3
from pathlib import Path
from typing import Any

from mhad_jax.core.comparison import Entry
from mhad_jax.core.errors import InputError
from mhad_jax.core.metric import Column
from mhad_jax.leaderboard.board import Board
from mhad_jax.leaderboard.cache import digest
from mhad_jax.server.state import Limits, State, quota_used

_SUBMISSIONS = """
    SELECT s.*, t.columns, scores.public, CASE WHEN t.closed THEN scores.private END AS private
    FROM submissions s JOIN test_sets t ON t.name = s.test_set
    LEFT JOIN scores ON scores.submission = s.id AND scores.version = t.version AND s.status = 'scored'"""


def history(state: State, team: str, limits: Limits) -> dict[str, Any]:
    with state.database.reading() as db:
        rows = db.execute(f"{_SUBMISSIONS} WHERE team = ? ORDER BY created DESC LIMIT 1000", (team,)).fetchall()
        used = {each["name"]: quota_used(db, team, each["name"]) for each in _test_sets(db)}
    left = {
        name: {
            "today": max(0, min(limits.daily_quota - today, limits.total_quota - total)),
            "total": max(0, limits.total_quota - total),
        }
        for name, (today, total) in used.items()
    }
    return {"team": team, "quota_left": left, "upload_limit": limits.upload_bytes, "submissions": list(map(_own, rows))}


def submission(state: State, team: str, identifier: str) -> dict[str, Any] | None:
    with state.database.reading() as db:
        row = db.execute(f"{_SUBMISSIONS} WHERE team = ? AND id = ?", (team, identifier)).fetchone()
    return row and _own(row)


def leaderboard(state: State) -> dict[str, Any]:
    with state.database.reading() as db:
        test_sets = _test_sets(db)
        rows = db.execute(f"{_SUBMISSIONS} WHERE public IS NOT NULL ORDER BY created").fetchall()
    return {
        "title": test_sets[0]["title"] if test_sets else "Leaderboard",
        "test_sets": [_ranked(each, [row for row in rows if row["test_set"] == each["name"]]) for each in test_sets],
    }


def final_table(state: State) -> Board:
    """The leaderboard as a paper's table: by the private scores where they are shown, or else by the public ones."""
    board, (notes, failures) = leaderboard(state), _what_is_missing(state)
    entries: list[tuple[str, Entry]] = []
    baselines: list[tuple[str, Entry]] = []
    columns = {}
    for test_set in board["test_sets"]:
        name = test_set["name"] + f" ({test_set['ranked_by']})" * bool(test_set["private_share"])
        key, taken = "private_metrics" if test_set["ranked_by"] == "private" else "metrics", set[str]()
        columns[name] = {each.pop("name"): Column(**each) for each in test_set["columns"]}
        for each in sorted(test_set["entries"], key=lambda entry: entry["submitted"]):
            called = _distinct(_called(each), taken)
            (entries if each["team"] or each["details"] else baselines).append(
                (name, Entry(called, each[key], {}, each["details"]))
            )
    if not (entries or baselines or failures):
        raise InputError(f"{state.folder}: nothing has been scored yet")
    described = [name for name in ("method", "backbone", "input_size") if any(name in x.details for _, x in entries)]
    shown = {name: list(own) for name, own in columns.items()}
    fields: dict[str, Any] = {"settings": {"title": board["title"]}, "devices": 1, "notes": notes, "failures": failures}
    return Board.of(entries, shown, columns, baselines=baselines, leading=["name", *described], **fields)


def _what_is_missing(state: State) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Notes on test sets that are no longer served; and submissions that wait, or that changed labels have refused."""
    query = """SELECT s.*, position FROM submissions s JOIN test_sets t ON t.name = s.test_set
        WHERE status != 'refused' OR team IS NULL OR EXISTS (SELECT 1 FROM scores WHERE submission = id)"""
    with state.database.reading() as db:
        rows, inputs = db.execute(query).fetchall(), db.execute("SELECT * FROM inputs").fetchall()
    for path, before in inputs:
        if digest(Path(path)) not in (None, before):
            raise InputError(
                f"{path} has changed since the scores were made; run the server, so that it makes them again"
            )
    failures: dict[str, dict[str, str]] = {}
    for row in (row for row in rows if row["position"] is not None and row["status"] != "scored"):
        own = failures.setdefault(row["test_set"], {})
        own[_distinct(_called(row), set(own))] = row["reason"] or "it is still to be scored"
    dropped = dict.fromkeys(row["test_set"] for row in rows if row["position"] is None and row["team"])
    return [f"{name} has submissions, but is no longer in the manifest." for name in dropped], failures


def _called(entry: Any) -> str:
    return f"{entry['team']}: {entry['name']}" if entry["team"] else entry["name"]


def _distinct(name: str, taken: set[str]) -> str:
    """Adds it to those `taken`."""
    candidates = (name if number == 1 else f"{name} ({number})" for number in itertools.count(1))
    taken.add(chosen := next(each for each in candidates if each not in taken))
    return chosen


def _test_sets(db: sqlite3.Connection) -> list[sqlite3.Row]:
    return db.execute("SELECT * FROM test_sets WHERE position IS NOT NULL ORDER BY position").fetchall()


def _ranked(test_set: sqlite3.Row, rows: list[sqlite3.Row]) -> dict[str, Any]:
    columns = json.loads(test_set["columns"])
    by_private, first = test_set["closed"] and test_set["private_share"], next(iter(columns))
    entries = [_shown(row, columns) for row in rows]
    losses = [
        Column(**columns[first]).loss(each["private_metrics" if by_private else "metrics"][first]) for each in entries
    ]
    order, ranks = sorted(range(len(entries)), key=losses.__getitem__), {}  # type: ignore[var-annotated]
    return {
        "name": test_set["name"],
        "task": test_set["kind"],
        "closed": bool(test_set["closed"]),
        "private_share": test_set["private_share"],
        "ranked_by": "private" if by_private else "public",
        "columns": [{"name": name, **column} for name, column in columns.items()],
        "entries": [{"rank": ranks.setdefault(losses[i], place), **entries[i]} for place, i in enumerate(order, 1)],
    }


def _shown(row: sqlite3.Row, columns: Any) -> dict[str, Any]:
    def chosen(text: str | None) -> dict[str, Any] | None:
        scores = json.loads(text or "null")
        return scores and {name: scores.get(name) for name in columns}

    return {
        "team": row["team"],
        "name": row["name"],
        "details": json.loads(row["details"]),
        "submitted": datetime.datetime.fromtimestamp(row["created"], datetime.UTC).isoformat(timespec="seconds"),
        "metrics": chosen(row["public"]),
        **({"private_metrics": chosen(row["private"])} if row["private"] else {}),
    }


def _own(row: sqlite3.Row) -> dict[str, Any]:
    return {name: row[name] for name in ("id", "test_set", "status", "reason")} | _shown(
        row, json.loads(row["columns"])
    )
