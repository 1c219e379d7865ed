"""Comparing pose models against one ground truth."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from mhad_jax.files import PathLike
from mhad_jax.leaderboard import Bootstrap, Comparison, Samples, rank_submissions
from mhad_jax.pose.evaluation import evaluate
from mhad_jax.pose.formats.coco_json import read_predictions
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.curves import Ranking, rankings
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.precision import lane_curves, summaries
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.result import PoseResult
from mhad_jax.tiling import on_host, padded, padded_size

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
    matches, protocol = result.matches, result.matches.candidates.protocol
    with jax.enable_x64(True), on_host():
        categories = [_weigher(matches, ranking, unit) for ranking in rankings(matches)]
        tallies = np.zeros((unit.max() + 1, 6))
        if result.metrics["licc"] is not None:
            np.add.at(tallies, unit[matches.candidates.packed.truth.image], limb_scores.tallies(matches))
        blocks = [
            _weighted_summaries([weigh(counts) for weigh in categories], protocol) | licc.figures(counts @ tallies)
            for counts in bootstrap.counts(len(tallies))
        ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in LEADERBOARD}


def _weigher(matches: Matches, ranking: Ranking, unit: np.ndarray) -> Callable[[np.ndarray], tuple]:
    """Gives the function from a block of unit counts to the kernel's arguments for one category."""
    import scipy.sparse

    packed, units = matches.candidates.packed, unit.max() + 1
    size = padded_size(_weighted_summaries, len(ranking.listed) + 1)
    result_unit = unit[packed.image[ranking.results]]
    strays = np.setdiff1d(np.flatnonzero(ranking.inside & 1), ranking.listed, assume_unique=True)
    # Each stray is charged to the first listed result below it.
    positions = ranking.listed.searchsorted(strays), result_unit[strays]
    strays_by_unit = scipy.sparse.csr_array((np.ones(len(strays), np.int32), positions), shape=(size, units))
    person_unit = unit[packed.truth.image[ranking.people]]
    people = np.bincount(person_unit[(matches.counted[ranking.people] & 1) != 0], minlength=units).astype(np.int32)
    found, false, listed_unit = (padded(a, size) for a in (ranking.found, ranking.false, result_unit[ranking.listed]))

    def weigh(counts: np.ndarray) -> tuple:
        unlisted = (strays_by_unit @ counts.T).T.cumsum(1, dtype=np.int32)
        return (found, false), (counts @ people, unlisted, counts[:, listed_unit])

    return weigh


@functools.partial(jax.jit, static_argnames="protocol")
def _weighted_summaries(categories: list[tuple], protocol: Protocol) -> dict[str, Array]:
    lanes, per_resample = zip(*categories, strict=True)

    def one(resample: tuple) -> dict[str, Array]:
        each = [
            lane_curves(found, false, people[None], protocol.lane_bits[:1], unlisted[:, None], weights)
            for (found, false), (people, unlisted, weights) in zip(lanes, resample, strict=True)
        ]
        curves = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *each)
        return summaries(curves.precision, curves.recall, protocol)

    return lax.map(one, per_resample)
