"""Ranking submissions, with paired bootstrap intervals for each score and each difference."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from mhad_jax.core.bootstrap import Bootstrap
from mhad_jax.core.errors import InputError
from mhad_jax.core.metric import Column
from mhad_jax.core.results import Result
from mhad_jax.core.task import Scorecard, Task


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of a leaderboard. `details` are the manifest's columns."""

    name: str
    metrics: dict[str, float | None]
    intervals: dict[str, tuple[float, float] | None]
    details: dict[str, str] = dataclasses.field(default_factory=dict)
    file: str | None = None


@dataclasses.dataclass(frozen=True)
class Difference:
    """`first`'s score less `second`'s; `first` ranks higher."""

    first: str
    second: str
    metric: str
    value: float
    interval: tuple[float, float] | None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Comparison(Result):
    """`entries` run from best to worst, and `metrics` has their scores as "name/metric".

    `failures` says why each remaining submission could not be scored, and `columns` what each score is.
    """

    kind = "comparison"
    entries: list[Entry]
    differences: list[Difference]
    failures: dict[str, str]
    columns: dict[str, Column] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Release 0.1 stored no columns; only its motion scores had a unit, and they were errors."""
        columns = {
            name: {"metric": name, "title": name, "unit": unit, "higher_is_better": unit == "fraction"}
            for name, unit in stored["units"].items()
        }
        return super().from_dict({"columns": columns, **stored})

    def with_details(self, details: Mapping[str, Mapping[str, str]]) -> Comparison:
        entries = [dataclasses.replace(each, details=dict(details.get(each.name, {}))) for each in self.entries]
        return dataclasses.replace(self, entries=entries)


def compare(
    task: Task,
    submissions: Mapping[str, Any],
    bootstrap: Bootstrap,
    on_result: Callable[[str, Any], None] | None = None,
) -> Comparison:
    """Scores one submission at a time, keeping only its scorecard."""
    cards = {
        name: scorecard_of(task, name, submission, bootstrap, on_result)
        for name, submission in with_baselines(task, submissions).items()
    }
    return rank(task, cards, bootstrap)


def with_baselines(task: Task, submissions: Mapping[str, Any]) -> dict[str, Any]:
    for name in submissions.keys() & task.baselines.keys():
        raise InputError(f"{name!r} is the baseline's name; give the submission another")
    return {**submissions, **task.baselines}


def scorecard_of(
    task: Task, name: str, submission: Any, bootstrap: Bootstrap, on_result: Callable[[str, Any], None] | None = None
) -> Scorecard | InputError:
    try:
        result = task.score(submission)
    except InputError as error:
        return error
    if on_result:
        on_result(name, result)
    return task.scorecard(result, bootstrap)


def rank(
    task: Task,
    outcomes: Mapping[str, Scorecard | InputError],
    bootstrap: Bootstrap,
    columns: list[str] | None = None,
) -> Comparison:
    """By the first of `columns`, which are the task's usual ones by default."""
    cards = {name: card for name, card in outcomes.items() if isinstance(card, Scorecard)}
    failures = {name: str(error) for name, error in outcomes.items() if name not in cards}
    if not cards:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
        raise InputError(f"there is no submission that can be scored{reasons}")
    shown = {name: task.columns[name] for name in columns or task.usual_columns}
    entries = [
        Entry(
            name,
            {key: card.scores[key] for key in shown},
            {key: bootstrap.interval(card.samples[key]) for key in shown if key in card.samples},
            file=card.settings["files"].get("predictions"),
        )
        for name, card in cards.items()
    ]
    first, leading = next(iter(shown.items()))
    entries.sort(key=lambda entry: leading.loss(entry.metrics[first]))
    some = next(iter(cards.values()))
    files = {role: name for role, name in some.settings["files"].items() if role != "predictions"}
    return Comparison(
        metrics={f"{entry.name}/{key}": value for entry in entries for key, value in entry.metrics.items()},
        units={key: column.unit for key, column in shown.items()},
        settings=some.settings
        | dataclasses.asdict(bootstrap)
        | {"files": files, "resampled_unit": task.units and task.units.name},
        devices=some.devices,
        notes=_notes(task, cards) + [task.interval_note()] * bool(bootstrap.resamples),
        entries=entries,
        differences=_differences(entries, cards, bootstrap),
        failures=failures,
        columns=shown,
    )


def _differences(entries: list[Entry], cards: Mapping[str, Scorecard], bootstrap: Bootstrap) -> list[Difference]:
    differences = []
    for first, second in itertools.combinations(entries, 2):
        for metric, value in first.metrics.items():
            if value is not None and (other := second.metrics[metric]) is not None:
                paired = [cards[each.name].samples.get(metric, np.empty(0)) for each in (first, second)]
                interval = bootstrap.interval(paired[0] - paired[1])
                differences.append(Difference(first.name, second.name, metric, value - other, interval))
    return differences


def _notes(task: Task, cards: Mapping[str, Scorecard]) -> list[str]:
    notes = {name: card.notes for name, card in cards.items()}
    shared = [note for note in next(iter(notes.values())) if all(note in own for own in notes.values())]
    own = (
        f"{name}: {note}" for name in notes if name not in task.baselines for note in notes[name] if note not in shared
    )
    return [*shared, *own]
