"""The people of the adaptation protocol, and the scores of predictions for them, whatever made those."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.core.results import Result
from mhad_jax.data.dataset import ADAPTATION, HELD_OUT, Dataset
from mhad_jax.data.opening import open_dataset
from mhad_jax.data.windows import Name, Recording
from mhad_jax.motion.result import Horizons, MotionResult

SCORES = ("mse", "unadapted_mse", "zero_velocity_mse")
TRANSFER = ("forgetting", "backward_transfer", "forward_transfer")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AdaptationResult(Result):
    """Errors are in cm², on held-out trials. In continual mode, `mse` is that of the last stage.

    Attributes:
        by_subject: Each subject's scores and windows.
        by_amount: For each number of recordings adapted on: MSE, and the frames in them, per person.
        matrix: In continual mode, each subject's MSE before any adaptation and after each stage.
        horizons: The three scores by meaning and frame, as in a `MotionResult`.
    """

    kind = "adaptation"
    by_subject: dict[Name, dict[str, float]] = dataclasses.field(default_factory=dict)
    by_amount: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)
    matrix: dict[Name, list[float]] = dataclasses.field(default_factory=dict)
    horizons: Horizons = dataclasses.field(default_factory=dict)

    @classmethod
    def without_scores(cls, reason: str) -> AdaptationResult:
        metrics = dict.fromkeys(SCORES) | {"windows": 0}
        return cls(metrics=metrics, units=dict.fromkeys(SCORES, "cm²"), settings={}, devices=1, notes=[reason])


class Options(TypedDict, total=False):
    """The keywords that the protocol's functions share.

    Attributes:
        subjects: Whom to adapt to, in order; by default the test split.
        horizons, frame_rate, prediction_unit, layout: As in `motion.evaluate`.
        allow_subset: Go on without missing or damaged recordings.
    """

    subjects: Iterable[Name] | None
    horizons: Iterable[int | str] | None
    frame_rate: float | None
    prediction_unit: str | None
    layout: str | None
    allow_subset: bool


class People:
    """Some subjects' first trials, and the windows of their others."""

    def __init__(self, data: Dataset | PathLike, **options: Any) -> None:
        self.dataset, subjects = open_dataset(data), options.pop("subjects", None)
        self.subjects = self.dataset.named(subjects) if subjects else self.dataset.subjects("test")
        self.allow_subset = options.pop("allow_subset", False)
        self.everything = self.dataset.read_subjects(self.subjects, allow_subset=self.allow_subset)
        self._first_trials = self.everything.trials(ADAPTATION).recordings
        self.task = self.everything.trials(HELD_OUT).task(metrics=["mse"], **options)
        if lacking := [each for each in self.subjects if not self.rows(each).any()]:
            raise InputError(f"subject {first_few(lacking)} has no held-out recording that is long enough for a window")

    def examples(self, subject: Name) -> list[Recording]:
        """Those that are long enough for a window."""
        length = sum(self.dataset.signature.frames)
        if found := [each for each in self._first_trials if each.subject == subject and len(each.frames) >= length]:
            return found
        raise InputError(f"subject {subject} has no first trial that is long enough for a window")

    def rows(self, subject: Name) -> np.ndarray:
        return self.task.plan.labels["subject"] == subject

    @property
    def observed(self) -> np.ndarray:
        return self.task.observed.array  # type: ignore[union-attr]

    def several(self) -> People:
        if len(self.subjects) < 2:
            raise InputError("continual mode needs at least two subjects")
        return self


def score_stages(stages: Sequence[Any], data: Dataset | PathLike, **options: Unpack[Options]) -> AdaptationResult:
    """Continual learning from predictions alone: the general model's, and then those after each subject.

    Each is an array or a path, with a row for each window of the "held_out" split. One with a row for each window of
    every trial will do too: those of the first trials are left out.
    """
    people = People(data, **options).several()
    if len(stages) != len(people.subjects) + 1:
        raise InputError(
            f"there are {len(stages)} stages, but {len(people.subjects) + 1} are needed: the general model's "
            f"predictions, and then those after each of the subjects {first_few(people.subjects, 20)}, in that order"
        )
    trials = people.everything.windows().labels["trial"]
    is_held_out = np.isin(trials, [each.trial for each in people.task.split.recordings])
    read = map(people.task.read, stages)
    given = (each if each.file else dataclasses.replace(each, name=f"stage {i}") for i, each in enumerate(read))
    cut = (each.select(np.flatnonzero(is_held_out)) if each.shape[0] == len(trials) else each for each in given)
    results = [people.task.score(each) for each in cut]
    files = [each.settings["files"].get("predictions") for each in results]
    return of_stages(results, people.subjects).with_context({"files": {"stages": files}})


def of_people(adapted: MotionResult, unadapted: MotionResult, subjects: Sequence[Name]) -> AdaptationResult:
    def scores(after: dict[str, Any], before: dict[str, Any], *more: str) -> dict[str, Any]:
        return {name: before["mse"] if name == "unadapted_mse" else after[name] for name in (*SCORES, *more)}

    after, before = (each.by_label["subject"] for each in (adapted, unadapted))
    kept = ("data", "subjects", "subset", "recordings", "recordings_too_short", "horizons", "frame_rate")
    return AdaptationResult(
        metrics=scores(adapted.metrics, unadapted.metrics, "windows"),
        units=dict.fromkeys(SCORES, "cm²"),
        settings={name: adapted.settings[name] for name in kept},
        devices=adapted.devices,
        notes=adapted.notes,
        by_subject={each: scores(after[each], before[each], "windows") for each in subjects},
        horizons={meaning: scores(table, unadapted.horizons[meaning]) for meaning, table in adapted.horizons.items()},
    )


def of_stages(stages: Sequence[MotionResult], subjects: Sequence[Name]) -> AdaptationResult:
    matrix = {each: [stage.by_label["subject"][each]["mse"] for stage in stages] for each in subjects}
    last = of_people(stages[-1], stages[0], subjects)
    metrics, units = last.metrics | transfer(np.array([*matrix.values()])), last.units | dict.fromkeys(TRANSFER, "cm²")
    return dataclasses.replace(last, metrics=metrics, units=units, matrix=matrix)


def transfer(matrix: np.ndarray) -> dict[str, float]:
    """From (S subjects, S + 1 stages) errors, where stage 0 is the general model and stage j + 1 learns subject j.

    Forgetting is positive when error has risen from its best since the subject was learnt.
    Transfer is positive when other people lowered a subject's error: later ones for backward
    transfer, earlier ones for forward transfer.
    """
    earlier, later = range(len(matrix) - 1), range(1, len(matrix))
    return {
        "forgetting": float(np.mean([matrix[j, -1] - matrix[j, j + 1 : -1].min() for j in earlier])),
        "backward_transfer": float(np.mean([matrix[j, j + 1] - matrix[j, -1] for j in earlier])),
        "forward_transfer": float(np.mean([matrix[j, 0] - matrix[j, j] for j in later])),
    }
