"""A comparison as a leaderboard and a table of differences."""

from mhad_jax.core.comparison import Comparison
from mhad_jax.report.tables.table import Estimate, Table, with_unit, worded


def heading(comparison: Comparison) -> str:
    failed = f"; {len(comparison.failures)} could not be scored" if comparison.failures else ""
    files = comparison.settings.get("files", {})
    against = next((f" against {files[role]}" for role in ("ground_truth", "targets") if role in files), "")
    return f"{len(comparison.entries)} submissions ranked{against}{failed}"


def leaderboards(comparison: Comparison) -> list[Table]:
    """The headline scores and, for motion, a table for each metric and each meaning of the horizon."""
    titles = {"": "Leaderboard", "up_to_frame": "Mean {} up to each frame", "at_frame": "{} at each frame alone"}
    columns: dict[str, list[str]] = {}
    for name, column in comparison.columns.items():
        whole = comparison.columns.get(column.metric, column)
        columns.setdefault(titles[column.meaning].format(whole.title), []).append(name)
    return [leaderboard(comparison, metrics, title) for title, metrics in columns.items()]


def column_title(comparison: Comparison, name: str) -> str:
    return with_unit(comparison.columns[name].title, comparison.columns[name].unit)


def leaderboard(comparison: Comparison, metrics: list[str], title: str = "Leaderboard") -> Table:
    entries = comparison.entries
    details = list(dict.fromkeys(key for entry in entries for key in entry.details))
    rows = [
        [
            entry.name,
            *(entry.details.get(key, "") for key in details),
            *(Estimate(entry.metrics[metric], entry.intervals.get(metric)) for metric in metrics),
        ]
        for entry in entries
    ]
    header = ["Submission", *map(worded, details), *(column_title(comparison, m) for m in metrics)]
    return Table(title + _intervals(comparison), header, rows, _decimals(comparison))


def differences(comparison: Comparison) -> Table:
    """Each submission against the next one down; the JSON has every pair and horizon."""
    rank = {entry.name: place for place, entry in enumerate(comparison.entries)}
    rows = [
        [
            f"{each.first} - {each.second}",
            column_title(comparison, each.metric),
            Estimate(each.value, each.interval),
            None if each.interval is None else "no" if each.interval[0] <= 0 <= each.interval[1] else "yes",
        ]
        for each in comparison.differences
        if rank[each.second] == rank[each.first] + 1 and not comparison.columns[each.metric].meaning
    ]
    header = ["Pair", "Metric", "Difference", "Interval excludes 0"]
    return Table(f"Paired differences between neighbours{_intervals(comparison)}", header, rows, _decimals(comparison))


def tables(comparison: Comparison) -> list[Table]:
    failures = Table("Not scored", ["Submission", "Reason"], list(comparison.failures.items()))
    return [table for table in (*leaderboards(comparison), differences(comparison), failures) if table.rows]


def _intervals(comparison: Comparison) -> str:
    has_intervals = comparison.entries[0].intervals
    return f", with {100 * comparison.settings['confidence']:g}% intervals" if has_intervals else ""


def _decimals(comparison: Comparison) -> int:
    return 3 if {"fraction", "m"} & set(comparison.units.values()) else 2
