"""Scoring what a manifest lists, and only what has changed."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mhad_jax.core import comparison
from mhad_jax.core.bootstrap import Bootstrap
from mhad_jax.core.comparison import Comparison, Entry
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike, Stamp
from mhad_jax.core.task import Scorecard, Task
from mhad_jax.leaderboard import cache as scorecards
from mhad_jax.leaderboard.board import Board
from mhad_jax.leaderboard.cache import Fingerprint
from mhad_jax.leaderboard.manifest import Manifest, Submission, read_manifest
from mhad_jax.leaderboard.test_sets import PoseTestSet, TestSet

Outcomes = dict[str, Scorecard | InputError]
# As `map` is, for a function of a name and a path, and a list of each. It may open the paths first.
Mapper = Callable[[Callable[[str, Any], Any], list[str], list[Any]], Iterable[Any]]


def score_manifest(
    manifest: Manifest | PathLike,
    *,
    resamples: int = 0,
    seed: int = 0,
    confidence: float = 0.95,
    ranked: bool = True,
    cache: PathLike | None = None,
    mapper: Mapper = map,
) -> Board:
    """Every submission on every test set that it has a file for.

    Args:
        resamples, seed, confidence: For intervals, as in `compare`; by default there are none.
        ranked: Sort the rows by the first column, and do not keep the manifest's order.
        cache: A folder in which to keep scores. One is used again only if its files' contents, its settings and
            this package are all unchanged.
        mapper: What runs the scoring of each file. The command passes one that uses several processes.
    """
    manifest = manifest if isinstance(manifest, Manifest) else read_manifest(manifest)
    if not (manifest.test_sets and manifest.submissions):
        raise InputError("the manifest needs at least one [[test_set]] and one [[submission]]")
    bootstrap, own_columns = (
        Bootstrap(resamples, seed, confidence),
        {x for each in manifest.submissions for x in each.details},
    )
    shown, columns, failures, baselines, notes = {}, {}, {}, [], []
    compared: dict[str, Comparison] = {}
    for test_set in manifest.test_sets:
        if not (listed := [each for each in manifest.submissions if test_set.name in each.files]):
            continue
        labels = (
            None if cache is None else Fingerprint(test_set.files(), test_set.scoring_settings(), scorecards.code_key())
        )
        task, name = settled_task(test_set, listed), test_set.name
        shown[name] = test_set.chosen_columns(task, own_columns)
        outcomes = scorecards_of(
            test_set, task, listed, bootstrap, cache=(Path(cache), labels) if cache and labels else None, mapper=mapper
        )
        cards = [each for each in outcomes.values() if isinstance(each, Scorecard)]
        if not test_set.columns:  # LiCC, on a schema that has none.
            shown[name] = [
                x for x in shown[name] if x == shown[name][0] or any(card.scores[x] is not None for card in cards)
            ]
        columns[name] = {each: task.columns[each] for each in shown[name] if each in task.columns}
        if errors := {own: str(error) for own, error in outcomes.items() if isinstance(error, InputError)}:
            failures[name] = errors
        if cards:
            compared[name] = comparison.rank(task, outcomes, bootstrap, list(columns[name]))
            baselines += [(name, entry) for entry in compared[name].entries if entry.name in task.baselines]
            notes += [
                f"{name}: {note}" for note in compared[name].notes if "licc" in columns[name] or "LiCC" not in note
            ]

    scored = {(test_set, entry.name): entry for test_set, each in compared.items() for entry in each.entries}
    entries = [
        (
            test_set,
            dataclasses.replace(scored.get((test_set, each.name), Entry(each.name, {}, {})), details=each.details),
        )
        for each in manifest.submissions
        for test_set in each.files
    ]
    return Board.of(
        *(entries, shown, columns),
        baselines=baselines,
        leading=manifest.columns,
        ranked=ranked,
        differences={name: each.differences for name, each in compared.items()},
        failures=failures,
        settings={
            "title": manifest.title,
            "test_sets": {name: x.settings for name, x in compared.items()},
            **vars(bootstrap),
        },
        devices=max((each.devices for each in compared.values()), default=1),
        notes=notes,
    )


def settled_task(test_set: TestSet, submissions: Iterable[Submission]) -> Task:
    """Of sampled futures, the first submission settles how many there are, unless the test set does."""
    task: Any = test_set.task()
    if isinstance(test_set, PoseTestSet):
        return task
    return task.for_samples_of(each.files[test_set.name] for each in submissions)


def scorecards_of(
    test_set: TestSet,
    task: Task,
    submissions: list[Submission],
    bootstrap: Bootstrap,
    *,
    cache: tuple[Path, Fingerprint] | None = None,
    mapper: Mapper = map,
    on_result: Callable[[str, Any], None] | None = None,
) -> Outcomes:
    """The baselines' too. `cache` is a folder, with the fingerprint that the labels had before they were read."""
    paths = comparison.with_baselines(task, {each.name: each.files[test_set.name] for each in submissions})
    settings = {each.name: each.settings_for(test_set) for each in submissions}
    prints = (
        {name: _fingerprint(cache[1], task, path, settings.get(name, {}), bootstrap) for name, path in paths.items()}
        if cache
        else {}
    )
    outcomes: Outcomes = {}
    for name, fingerprint in prints.items():
        if cache and fingerprint and (card := scorecards.load(cache[0], fingerprint.key)):
            outcomes[name] = card

    def score(name: str, submission: Any) -> Scorecard | InputError:
        own = test_set.varied(task, settings.get(name, {}))
        return comparison.scorecard_of(own, name, submission, bootstrap, on_result)

    unscored = {name: path for name, path in paths.items() if name not in outcomes}
    for name, outcome in zip(unscored, mapper(score, list(unscored), list(unscored.values())), strict=True):
        outcomes[name] = outcome
        fingerprint = prints.get(name)
        if (
            cache
            and fingerprint
            and isinstance(outcome, Scorecard)
            and fingerprint.still_holds
            and cache[1].still_holds
        ):
            scorecards.store(cache[0], fingerprint.key, outcome)
    return {name: outcomes[name] for name in paths}


def _fingerprint(
    labels: Fingerprint, task: Task, path: str | None, settings: Mapping[str, Any], bootstrap: Bootstrap
) -> Fingerprint | None:
    """None if something is not a plain file, or cannot be read; scoring will then say why."""
    files = [x for x in (path, settings.get("prediction_schema")) if x and (x == path or Path(x).is_file())]
    try:
        found = Fingerprint(files, labels.key, settings, vars(bootstrap), getattr(task, "samples", None))
    except InputError, OSError:
        return None
    stamps: list[Stamp] = [*found.stamps, *labels.stamps]
    return found if labels.stamps and all(each.state for each in stamps) else None
