"""Comparing motion models on the same windows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mhad_jax.core.comparison import Bootstrap, Comparison, Samples, rank_submissions
from mhad_jax.core.errors import InputError
from mhad_jax.motion.evaluation import checked_label, evaluate
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.result import MotionResult

BASELINE = "zero velocity"


def compare(
    submissions: Mapping[str, Any],
    targets: Any,
    *,
    observed: Any = None,
    labels: Mapping[str, Any] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    on_result: Callable[[str, MotionResult], None] | None = None,
    **options: Any,
) -> Comparison:
    """Ranks predictions by MSE, beside zero velocity, with paired bootstrap intervals.

    Intervals need the labels "subject" and "action": a subject's action, with all its trials, is
    the unit that is resampled, because overlapping windows are far from independent.

    Args:
        submissions: Arrays or paths, by name.
        on_result: Called with each name and its full result, which is not kept otherwise.
        options: Passed on to `evaluate`.
    """
    bootstrap = Bootstrap(resamples, seed, confidence)
    if BASELINE in submissions:
        raise InputError(f"{BASELINE!r} is the baseline's name; give the submission another")
    targets = Sequences.of(targets, "targets", options.get("layout"))
    if observed is not None:
        observed = Sequences.of(observed, "observed", options.get("layout"), like=targets)
    unit = _independent_units(labels or {}, targets.shape[0])

    def score(predictions: Any) -> MotionResult:
        return evaluate(predictions, targets, observed=observed, labels=labels, **options)

    def measure(result: MotionResult) -> tuple[dict[str, float | None], Samples]:
        # Each score is a metric's mean over a span of frames.
        spans = {name: (name, slice(None)) for name in result.settings["metrics"]}
        frames = list(result.horizons["at_frame"].get("mse", ()))
        spans |= {f"mse_up_to_{frame}": ("mse", slice(frame)) for frame in frames[:-1]}
        spans |= {f"mse_at_{frame}": ("mse", slice(frame - 1, frame)) for frame in frames}
        scores: dict[str, float | None] = {
            name: float(result.at_frame[metric][span].mean()) for name, (metric, span) in spans.items()
        }
        if unit is None or not resamples:
            return scores, {}
        errors = np.stack([result.per_sequence[metric][:, span].mean(1) for metric, span in spans.values()], 1)
        return scores, dict(zip(scores, resampled_means(errors, unit, bootstrap).T, strict=True))

    comparison = rank_submissions(
        {**submissions, **({} if observed is None else {BASELINE: None})},
        score,
        measure,
        bootstrap,
        sort_key=lambda metrics: next(iter(metrics.values())),
        on_result=on_result,
    )
    comparison.notes[:] = [note for note in comparison.notes if not note.startswith(f"{BASELINE}: ")]
    comparison.settings["resampled_unit"] = None if unit is None else "subject and action"
    if unit is None:
        comparison.notes.append("There are no intervals: they need subject and action labels with two or more pairs.")
    elif resamples:
        comparison.notes.append(
            f"Intervals resample {unit.max() + 1} subject-action pairs, each with all its trials. "
            "They hold for these subjects, and do not cover how a model would do on other people."
        )
    return comparison


def resampled_means(errors: np.ndarray, unit: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """(resamples, scores): the means of (sequences, scores) errors when whole units are redrawn."""
    sizes = np.bincount(unit)
    sums = np.stack([np.bincount(unit, column) for column in errors.T], 1)
    return np.concatenate([counts @ sums / (counts @ sizes)[:, None] for counts in bootstrap.counts(len(sizes))])


def _independent_units(labels: Mapping[str, Any], count: int) -> np.ndarray | None:
    if not {"subject", "action"} <= labels.keys():
        return None
    subject, action = (
        np.unique(checked_label(name, labels[name], count), return_inverse=True)[1] for name in ("subject", "action")
    )
    unit = np.unique(subject * (action.max() + 1) + action, return_inverse=True)[1]
    return unit if unit.max() else None
