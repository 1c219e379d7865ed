"""Comparing pose models against one ground truth."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mhad_jax.core.comparison import Bootstrap, Comparison, Samples, rank_submissions
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.pose.analysis.units import independent_units
from mhad_jax.pose.evaluation import evaluate
from mhad_jax.pose.formats.reading import read_predictions
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.evaluation import matches_behind
from mhad_jax.pose.host.resampling import weighted_scores
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.result import PoseResult

LEADERBOARD = ("ap", "ap50", "ap75", "ar", "ar50", "ar75", "licc", "licc_intact_baseline")


def compare(
    truth: GroundTruth,
    submissions: Mapping[str, Predictions | PathLike],
    *,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    on_result: Callable[[str, PoseResult], None] | None = None,
    reading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Ranks results by AP, with paired bootstrap intervals over videos where frames name one, else images.

    Args:
        submissions: Predictions or paths, by name.
        on_result: Called with each name and its full result, which is not kept otherwise.
        reading: Passed on to `read_predictions`.
        options: Passed on to `evaluate`.
    """
    bootstrap = Bootstrap(resamples, seed, confidence)
    unit, unit_name = independent_units(truth)
    resampled = resamples and unit.max() > 0

    def score(found: Predictions | PathLike) -> PoseResult:
        return evaluate(
            truth,
            found
            if isinstance(found, Predictions)
            else read_predictions(found, category=truth.chosen_category, **reading or {}),
            **options,
        )

    def measure(result: PoseResult) -> tuple[dict[str, float | None], Samples]:
        metrics = {name: result.metrics[name] for name in LEADERBOARD}
        return metrics, resampled_scores(result, unit, bootstrap) if resampled else {}

    comparison = rank_submissions(
        submissions, score, measure, bootstrap, sort_key=lambda scores: -(scores["ap"] or 0), on_result=on_result
    )
    comparison.settings["resampled_unit"] = unit_name
    if resampled:
        comparison.notes.append(f"Intervals resample {unit.max() + 1} {unit_name}s.")
    elif resamples:
        comparison.notes.append(f"There are no intervals: there is only one {unit_name} to resample.")
    return comparison


def resampled_scores(result: PoseResult, unit: np.ndarray, bootstrap: Bootstrap) -> Samples:
    """The leaderboard's scores on each resample."""
    matches = matches_behind(result)
    with on_host():
        tallies = None if result.metrics["licc"] is None else limb_scores.tallies(matches)
        samples = weighted_scores(matches, tallies, unit, bootstrap.counts(unit.max() + 1))
    return {name: samples[name] for name in LEADERBOARD}
