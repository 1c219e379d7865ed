"""All that is ever shown of the state. Private scores leave it only once their test set is closed."""

import datetime
import json
import sqlite3
from typing import Any

from mhad_jax.core.comparison import Entry
from mhad_jax.core.errors import InputError
from mhad_jax.core.metric import Column
from mhad_jax.leaderboard.board import Board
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
    board = leaderboard(state)
    with state.database.reading() as db:
        waiting = db.execute("SELECT COUNT(*) FROM submissions WHERE status IN ('queued', 'scoring')").fetchone()[0]
    entries: list[tuple[str, Entry]] = []
    baselines: list[tuple[str, Entry]] = []
    columns, notes = {}, [f"{waiting} submissions are still to be scored."] * bool(waiting)
    for test_set in board["test_sets"]:
        name, key = test_set["name"], "private_metrics" if test_set["ranked_by"] == "private" else "metrics"
        columns[name] = {each.pop("name"): Column(**each) for each in test_set["columns"]}
        notes += [f"{name}: these are the scores on its {test_set['ranked_by']} share."] * bool(
            test_set["private_share"]
        )
        seen: dict[str, int] = {}
        for each in sorted(test_set["entries"], key=lambda entry: entry["submitted"]):
            called = f"{each['team']}: {each['name']}" if each["team"] else each["name"]
            seen[called] = seen.get(called, 0) + 1
            called += f" ({seen[called]})" * (seen[called] > 1)
            entry = name, Entry(called, each[key], {}, each["details"])
            (entries if each["team"] or each["details"] else baselines).append(entry)
    if not entries + baselines:
        raise InputError(f"{state.folder}: nothing has been scored yet")
    described = [name for name in ("method", "backbone", "input_size") if any(name in x.details for _, x in entries)]
    shown, settings = {name: list(own) for name, own in columns.items()}, {"title": board["title"]}
    return Board.of(
        entries,
        shown,
        columns,
        baselines=baselines,
        leading=["name", *described],
        settings=settings,
        devices=1,
        notes=notes,
    )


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
