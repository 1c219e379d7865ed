"""Comparing pose models against one ground truth."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from mhad_jax.core.comparison import Bootstrap, Comparison, Samples, rank_submissions
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.pose.evaluation import evaluate
from mhad_jax.pose.formats.coco_json import read_predictions
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.curves import Ranking
from mhad_jax.pose.host.evaluation import matches_behind
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.lanes import in_main_lane
from mhad_jax.pose.kernels.precision import Ranked, lane_curves, summaries
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.result import PoseResult

LEADERBOARD = ("ap", "ap50", "ap75", "ar", "ar50", "ar75", "licc")


def compare(
    truth: GroundTruth,
    submissions: Mapping[str, Predictions | PathLike],
    *,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    on_result: Callable[[str, PoseResult], None] | None = None,
    **options: Any,
) -> Comparison:
    """Ranks results by AP, with paired bootstrap intervals over videos where frames name one, else images.

    Args:
        submissions: Predictions or paths, by name.
        on_result: Called with each name and its full result, which is not kept otherwise.
        options: Passed on to `evaluate`.
    """
    bootstrap = Bootstrap(resamples, seed, confidence)
    unit, unit_name = independent_units(truth)
    resampled = resamples and unit.max() > 0

    def score(found: Predictions | PathLike) -> PoseResult:
        return evaluate(truth, found if isinstance(found, Predictions) else read_predictions(found), **options)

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


def independent_units(truth: GroundTruth) -> tuple[np.ndarray, str]:
    """Each image's unit. An image that names no video is a unit by itself."""
    videos = truth.image_fields.get("video_id", np.full(len(truth.images), None))
    numbers: dict[Any, int] = {}
    keys = (i if video is None else json.dumps(video, default=str) for i, video in enumerate(videos))
    unit = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return unit, "image" if all(video is None for video in videos) else "video"


def resampled_scores(result: PoseResult, unit: np.ndarray, bootstrap: Bootstrap) -> Samples:
    """The leaderboard's scores on each resample. Matching is per image, so only the weights change."""
    matches, units = matches_behind(result), unit.max() + 1
    with on_host():
        weigh, tallies = _weigher(matches, unit), np.zeros((units, 6))
        if result.metrics["licc"] is not None:
            np.add.at(tallies, unit[matches.truth.image], limb_scores.tallies(matches))
        blocks = [
            _weighted_summaries(*weigh(counts), matches.inputs.protocol) | licc.figures(counts @ tallies)
            for counts in bootstrap.counts(units)
        ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in LEADERBOARD}


def _weigher(matches: Matches, unit: np.ndarray) -> Callable[[np.ndarray], tuple]:
    """Gives the function from a block of unit counts to the kernel's arguments."""
    import scipy.sparse

    ranking, truth, units = Ranking.of(matches), matches.truth, unit.max() + 1
    size = padded_size((_weighted_summaries, len(truth.categories)), len(ranking.listed))
    detection_unit = unit[matches.inputs.image[matches.order]]

    def counting(rows: np.ndarray, of_units: np.ndarray, length: int) -> Any:
        return scipy.sparse.csr_array((np.ones(len(rows), np.int32), (rows, of_units)), shape=(length, units))

    # Each stray is charged to the first listed detection below it, if its category has one.
    strays = np.flatnonzero(in_main_lane(ranking.strays))
    below = ranking.listed.searchsorted(strays)
    charged = below < ranking.listed_edges[ranking.edges.searchsorted(strays, side="right")]
    skipped = counting(below[charged], detection_unit[strays[charged]], size)
    people = counting(truth.category[matches.people], unit[truth.image[matches.people]], len(truth.categories))
    columns = ranking.true_positive, ranking.false_positive, detection_unit[ranking.listed]
    true_positive, false_positive, listed_unit = (padded(array, size) for array in columns)

    def weigh(counts: np.ndarray) -> tuple:
        per_resample = (skipped @ counts.T).T, counts[:, listed_unit], (people @ counts.T).T
        return true_positive, false_positive, ranking.listed_edges, per_resample

    return weigh


@functools.partial(jax.jit, static_argnames="protocol")
def _weighted_summaries(
    true_positive: Array, false_positive: Array, edges: Array, per_resample: tuple, protocol: Protocol
) -> dict[str, Array]:
    def one(resample: tuple) -> dict[str, Array]:
        skipped, weights, people = resample
        ranked = Ranked(true_positive, false_positive, skipped, weights)
        return summaries(lane_curves(ranked, people[:, None], protocol.lane_bits[:1], edges), protocol)

    return lax.map(one, per_resample)
