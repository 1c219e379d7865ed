"""A motion test set as a `Task`, and `compare`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from mhad_jax.core import comparison
from mhad_jax.core.bootstrap import Bootstrap, Samples
from mhad_jax.core.errors import InputError
from mhad_jax.core.metric import Column
from mhad_jax.core.results import Validation, defined
from mhad_jax.core.task import Task, Units
from mhad_jax.motion.evaluation import evaluate_inputs, with_lengths
from mhad_jax.motion.horizons import MEANINGS, horizon_name
from mhad_jax.motion.inputs import units
from mhad_jax.motion.inputs.masks import common_ending, padded_together
from mhad_jax.motion.inputs.sequences import Sequences, read_inputs
from mhad_jax.motion.plan import Plan
from mhad_jax.motion.result import MotionResult, Sums
from mhad_jax.motion.validation import validate

BASELINE = "zero velocity"


@dataclasses.dataclass(frozen=True, eq=False)
class MotionTask(Task[MotionResult]):
    """Targets with `evaluate`'s `options`.

    Attributes:
        samples: How many futures a submission must have for each window; the best of more would be better.
        resample_by: The label whose values are redrawn. By default a subject's action is, with all its trials.
        settings, notes: What every result is to say about the data.
        rows: The windows that are scored, if not all are.
    """

    targets: Sequences
    observed: Sequences | None
    options: Mapping[str, Any]
    samples: int | None = None
    resample_by: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    rows: np.ndarray | None = None
    distributed: bool = False
    progress: bool = False

    @classmethod
    def of(cls, targets: Any, observed: Any = None, **options: Any) -> Self:
        """Takes what `evaluate` does, and the other fields."""
        own = {each.name: options.pop(each.name) for each in dataclasses.fields(cls) if each.name in options}
        (targets,), lengths = padded_together(targets)
        options = options if lengths is None else with_lengths(options, lengths)
        true = Sequences.of(targets, "targets", options.get("layout"))
        if observed is not None:
            observed = Sequences.of(common_ending(observed), "observed", options.get("layout"), like=true.shape[2:])
        return cls(true, observed, options, **own)

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan.of(self.options, self.targets.shape, bool(self.samples))

    def for_samples_of(self, submissions: Iterable[Any]) -> Self:
        """With as many `samples` as the first submission that fits has, unless that is set."""
        for submission in () if self.samples else submissions:
            with contextlib.suppress(InputError):
                if submission is not None and (given := self.read(submission)).shape == self.targets.shape:
                    return dataclasses.replace(self, samples=given.samples) if given.samples else self
        return self

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        settings, columns = self.plan.settings, {}
        for each in self.plan.metrics:
            unit = units.reported(each.unit, settings["unit"])[1]
            columns[each.name] = Column(each.name, each.title or each.name, unit, each.higher_is_better)
        for each in (each for each in self.plan.metrics if each.axes):
            for meaning, word in zip(MEANINGS, ("up_to", "at"), strict=True):
                for frame in settings["horizons"]:
                    if frame > each.lag and (meaning, frame) != ("up_to_frame", settings["frames"]):
                        whole = columns[each.name]
                        title = f"{whole.title} {word.replace('_', ' ')} {horizon_name(frame, settings['frame_rate'])}"
                        at_horizon = dataclasses.replace(whole, title=title, meaning=meaning, frame=frame)  # type: ignore[arg-type]
                        columns[f"{each.name}_{word}_{frame}"] = at_horizon
        return columns

    @functools.cached_property
    def units(self) -> Units | None:
        if self.resample_by and self.resample_by not in self.plan.labels:
            raise InputError(
                f"there is no label {self.resample_by!r} to resample by; there are {list(self.plan.labels)}"
            )
        names = (self.resample_by,) if self.resample_by else ("subject", "action")
        return self._units(names, slice(None) if self.rows is None else self.rows)

    def sources(self) -> tuple[list[Any], Units]:
        if (units := self._units((self.resample_by or "subject",), slice(None))) is None:
            raise InputError("a private share is made of whole subjects, so it needs `labels` with `subject`")
        return [f"{units.name} {value}" for value in self.plan.labels[units.name].tolist()], units

    def _units(self, names: tuple[str, ...], rows: Any) -> Units | None:
        if not set(names) <= self.plan.labels.keys():
            return None
        codes = np.stack([np.unique(self.plan.labels[name][rows], return_inverse=True)[1] for name in names], 1)
        return Units(np.unique(codes, axis=0, return_inverse=True)[1].ravel(), " and ".join(names))

    @property
    def baselines(self) -> dict[str, Any]:
        return {} if self.observed is None else {BASELINE: None}

    def examples(self) -> list[Any]:
        shape = self.targets.shape[0], *filter(None, [self.samples]), *self.targets.shape[1:]
        return [Sequences.of(np.broadcast_to(np.float32(0), shape), "an example", "NSTKD" if self.samples else "NTKD")]

    def read(self, submission: Any) -> Sequences:
        (padded,), lengths = padded_together(submission)
        if lengths is not None and not np.array_equal(lengths, self.options.get("lengths")):  # type: ignore[arg-type]
            raise InputError("the predictions are sequences of different lengths, but not of the targets' lengths")
        return Sequences.of(padded, "predictions", self.options.get("layout"), like=self.targets.shape[2:])

    def validate(self, submission: Any) -> Validation:
        windows, *shape = self.targets.shape
        sizes: dict[str, Any] = dict(zip(("frames", "joints", "coordinates"), shape, strict=True), samples=self.samples)
        given: dict[str, Any] = {name: self.options.get(name) for name in ("unit", "prediction_unit", "layout")}
        return Validation.of(validate(submission, windows, **sizes | given), getattr(submission, "name", submission))

    def score(self, submission: Any, *, blind: bool = False) -> MotionResult:
        """None stands for zero velocity."""
        given, plan = None if submission is None else self.read(submission), self.plan
        if given and (given.samples or 1) != (self.samples or 1):
            raise InputError(
                f"{given.name}: has {given.samples or 1} samples for each window, and not {self.samples or 1}"
            )
        inputs = read_inputs(given, self.targets, self.observed, None)
        if self.rows is not None:
            inputs, plan = {role: each.select(self.rows) for role, each in inputs.items()}, plan.select(self.rows)
        result = evaluate_inputs(inputs, plan, blind=blind, distributed=self.distributed, progress=self.progress)
        return result.with_context(self.settings, self.notes)

    def scores(self, result: MotionResult) -> dict[str, float | None]:
        return {
            name: defined(
                getattr(result, each.meaning)[each.metric][each.frame - 1] if each.frame else result.metrics[name]
            )
            for name, each in self.columns.items()
        }

    def resample(self, result: MotionResult, bootstrap: Bootstrap) -> Samples:
        assert self.units is not None
        drawn = {}
        for metric in self.plan.metrics:
            means, counts = (
                x[metric.name].reshape(len(self.units.of_row), -1) for x in (result.per_sequence, result.weights)
            )
            drawn[metric.name] = resampled(Sums(np.nan_to_num(means) * counts, counts), self.units, bootstrap)
        return {
            name: getattr(drawn[each.metric], each.meaning or "up_to_frame")[:, (each.frame or 0) - 1]
            for name, each in self.columns.items()
        }

    def interval_note(self) -> str:
        if self.units is None or self.units.size < 2:
            return "There are no intervals: they need subject and action labels with two or more pairs."
        if self.resample_by:
            return f"Intervals resample the {self.units.size} values of {self.resample_by}."
        return (
            f"Intervals resample {self.units.size} subject-action pairs, each with all its trials. "
            "They hold for these subjects, and do not cover how a model would do on other people."
        )

    def part(self, rows: np.ndarray) -> MotionTask:
        return dataclasses.replace(self, rows=np.flatnonzero(rows))


def resampled(sums: Sums, units: Units, bootstrap: Bootstrap) -> Sums:
    """From (sequences, frames) to (resamples, frames), with whole units redrawn."""
    by_unit = np.concatenate(sums.grouped(units.of_row), 1)
    return Sums(*np.split(np.concatenate([counts @ by_unit for counts in bootstrap.counts(units.size)]), 2, 1))


def compare(
    submissions: Mapping[str, Any],
    targets: Any,
    *,
    observed: Any = None,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    on_result: Callable[[str, MotionResult], None] | None = None,
    **options: Any,
) -> comparison.Comparison:
    """Ranks predictions by the first metric, beside zero velocity, with paired bootstrap intervals.

    Intervals need the `labels` "subject" and "action": a subject's action, with all its trials, is
    the unit that is resampled, because overlapping windows are far from independent.

    Args:
        submissions: Arrays or paths, by name.
        on_result: Called with each name and its full result, which is not kept otherwise.
        options: Those of `evaluate`, and `resample_by` and `samples` as in `MotionTask`.
    """
    task = MotionTask.of(targets, observed, **options).for_samples_of(submissions.values())
    return comparison.compare(task, submissions, Bootstrap(resamples, seed, confidence), on_result)
