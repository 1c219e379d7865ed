"""Ranking submissions, with paired bootstrap intervals for each score and each difference."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.results import Result

Scored = TypeVar("Scored", bound=Result)
Samples = dict[str, np.ndarray]
_COUNTS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Every submission sees the same resamples, which is what pairs them."""

    resamples: int = 1000
    seed: int = 0
    confidence: float = 0.95

    def __post_init__(self) -> None:
        if not (self.resamples == 0 or 100 <= self.resamples <= 100_000) or self.seed < 0:
            raise InputError("resamples must be 0 or from 100 to 100,000, and seed must not be negative")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence is {self.confidence}; it must lie between 0 and 1")

    def counts(self, units: int) -> Iterator[np.ndarray]:
        """How often each unit is drawn, in blocks of shape (some resamples, units)."""
        generator = np.random.default_rng(self.seed)
        block = int(np.clip(_COUNTS_AT_ONCE // units, 1, 50))
        for done in range(0, self.resamples, block):
            draws = generator.integers(units, size=(min(block, self.resamples - done), units))
            yield np.stack([np.bincount(row, minlength=units) for row in draws]).astype(np.int32)

    def interval(self, samples: np.ndarray) -> tuple[float, float] | None:
        """The percentile interval, over the resamples in which the score is defined."""
        known, tail = samples[~np.isnan(samples)], (1 - self.confidence) / 2
        return tuple(np.quantile(known, [tail, 1 - tail]).tolist()) if len(known) else None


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

    `failures` says why each remaining submission could not be scored.
    """

    kind = "comparison"
    entries: list[Entry]
    differences: list[Difference]
    failures: dict[str, str]

    def with_details(self, details: Mapping[str, Mapping[str, str]]) -> "Comparison":
        entries = [dataclasses.replace(each, details=dict(details.get(each.name, {}))) for each in self.entries]
        return dataclasses.replace(self, entries=entries)


def split_horizon(metric: str) -> tuple[str, str, str]:
    """("mse", "up_to", "4") for "mse_up_to_4", and ("mse", "", "") for "mse"."""
    found = re.fullmatch(r"(.+)_(up_to|at)_(\d+)", metric)
    return (found[1], found[2], found[3]) if found else (metric, "", "")


def rank_submissions(
    submissions: Mapping[str, Any],
    evaluate: Callable[[Any], Scored],
    measure: Callable[[Scored], tuple[dict[str, float | None], Samples]],
    bootstrap: Bootstrap,
    *,
    sort_key: Callable[[dict[str, Any]], float],
    on_result: Callable[[str, Scored], None] | None,
) -> Comparison:
    """Scores one submission at a time, keeping only its scores and their resampled values."""
    entries, samples, failures, notes, last = [], {}, {}, {}, None
    for name, submission in submissions.items():
        try:
            last = evaluate(submission)
        except InputError as error:
            failures[name] = str(error)
            continue
        metrics, samples[name] = measure(last)
        intervals = {metric: bootstrap.interval(values) for metric, values in samples[name].items()}
        entries.append(Entry(name, metrics, intervals, file=last.settings["files"].get("predictions")))
        notes[name] = last.notes
        if on_result:
            on_result(name, last)
    if last is None:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
        raise InputError(f"there is no submission that can be scored{reasons}")

    entries.sort(key=lambda entry: sort_key(entry.metrics))
    differences = []
    for first, second in itertools.combinations(entries, 2):
        for metric, value in first.metrics.items():
            if value is not None and (other := second.metrics[metric]) is not None:
                paired = [samples[each.name].get(metric, np.empty(0)) for each in (first, second)]
                interval = bootstrap.interval(paired[0] - paired[1])
                differences.append(Difference(first.name, second.name, metric, value - other, interval))
    shared = [note for note in last.notes if all(note in own for own in notes.values())]
    return Comparison(
        metrics={f"{entry.name}/{metric}": value for entry in entries for metric, value in entry.metrics.items()},
        units={metric: last.units[split_horizon(metric)[0]] for metric in entries[0].metrics},
        settings=last.settings
        | dataclasses.asdict(bootstrap)
        | {"files": {k: v for k, v in last.settings["files"].items() if k != "predictions"}},
        devices=last.devices,
        notes=shared + [f"{name}: {note}" for name, own in notes.items() for note in own if note not in shared],
        entries=entries,
        differences=differences,
        failures=failures,
    )
