"""A benchmark's whole table, as a paper prints it."""

from typing import Any

from mhad_jax.core.comparison import Entry
from mhad_jax.core.metric import Column
from mhad_jax.leaderboard.board import Board
from mhad_jax.report.tables.table import ABSENT, Estimate, Table, with_unit, worded


def table(board: Board) -> Table:
    """Fractions are shown as percentages. Scores that look the same as the best are all marked."""
    header = ["Submission" if name == "name" else worded(name) for name in board.leading]
    cells = [[row.details[name] or ABSENT for row in board.rows] for name in board.leading]
    for place, group in enumerate(board.groups):
        entries = [row.entries[place] for row in board.rows]
        for name in group.columns:
            column = board.columns[group.test_set].get(name)
            header.append(with_unit(column.title, column.unit) if column else worded(name))
            cells.append(
                _scores(entries, name, column)
                if column
                else [x.details.get(name, ABSENT) if x else ABSENT for x in entries]
            )  # type: ignore[arg-type]
    groups = [("", len(board.leading)), *((group.title, len(group.columns)) for group in board.groups)]
    return Table(board.settings["title"], header, list(zip(*cells, strict=True)), groups=groups)


def tables(board: Board) -> list[Table]:
    failures = [[test_set, *failure] for test_set, own in board.failures.items() for failure in own.items()]
    return [table(board), *([Table("Not scored", ["Test set", "Submission", "Reason"], failures)] if failures else [])]


def _scores(entries: list[Entry | None], name: str, column: Column) -> list[Any]:
    scale = 100 if column.unit == "fraction" else 1
    scores = (entry.metrics.get(name) if entry else None for entry in entries)
    values = [None if score is None else scale * score for score in scores]
    least = min((abs(value) for value in values if value), default=1)
    decimals = 1 if scale == 100 or least >= 10 else 2 if least >= 1 else 3 if least >= 0.01 else 6
    losses = [column.loss(value and round(value, decimals)) for value in values]
    cells: list[Any] = []
    for entry, value, loss in zip(entries, values, losses, strict=True):
        if entry is None or not entry.metrics:
            cells.append(Estimate(None, None, placeholder=ABSENT if entry is None else "failed"))
            continue
        interval = entry.intervals.get(name)
        is_best = column.ranked and value is not None and loss == min(losses)
        cells.append(Estimate(value, interval and (scale * interval[0], scale * interval[1]), is_best, decimals))
    return cells
