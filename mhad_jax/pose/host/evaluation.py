"""`evaluate` for detections that are on the host."""

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.pose.checks import detections as checks
from mhad_jax.pose.host import curves, limb_scores
from mhad_jax.pose.host.pairing import Matches, find_matches
from mhad_jax.pose.host.processing import processed
from mhad_jax.pose.host.ranking import measure_all
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.protocol import CROWDING_FIGURES
from mhad_jax.pose.result import PoseResult, pose_result, why_no_licc


def evaluate_on_host(inputs: Inputs, distributed: bool = False) -> tuple[PoseResult, Matches]:
    """The result, and the matches behind it."""
    placement = Placement.host(across_processes=distributed)
    checks.refuse(checks.listing_problems(inputs))
    inputs = inputs.on_host()
    curves.start_compiling(len(inputs.truth), len(inputs.truth.categories), inputs.protocol.matching)
    with placement.active(float64=True):
        measures, sample = measure_all(inputs, placement), inputs.sample()
        if not (measures.finite.all() and np.isfinite(inputs.scores).all()):
            checks.refuse(checks.number_problems(inputs))
        checks.refuse(checks.sample_problems(inputs, sample))
        matches = find_matches(processed(inputs, placement), placement, measures)
        summaries, arrays = curves.score(matches)
        if (crowding := inputs.truth.crowding) is not None:
            for level, name in enumerate(CROWDING_FIGURES):
                own = matches.only(crowding[inputs.image] == level, crowding[inputs.truth.image] == level)
                summaries[name] = curves.score(own)[0]["ap"]
        reason = why_no_licc(inputs, lambda: limb_scores.constant_confidence(inputs.scored_keypoints))
        licc = limb_scores.licc_figures(None if reason else limb_scores.tallies(matches))
    scores = summaries | licc | {"precision": arrays.precision, "recall": arrays.recall}
    counts = {
        "people": len(matches.people),
        "people_matched": (matches.partner >= 0).sum(),
        "results_scored": len(matches.order),
    }
    return pose_result(inputs, scores, counts, sample, reason, placement.device_count), matches


def matches_behind(result: PoseResult) -> Matches:
    """Matches a result's detections again. They were not copied, so it checks that they are still the same."""
    inputs = result.scored
    try:
        again, matches = evaluate_on_host(inputs)
    except InputError:
        again = None
    if again is None or not np.allclose(_digest(again), _digest(result), rtol=0, atol=1e-12, equal_nan=True):
        raise InputError(
            "the detections' arrays have changed since `evaluate` scored them; analyse a result before you "
            "reuse its buffers, or give Predictions a copy"
        )
    return matches


def _digest(result: PoseResult) -> np.ndarray:
    sampled = result.sample.keypoints if result.sample else ()
    return np.concatenate([np.ravel(sampled), result.precision.ravel(), np.array([*result.metrics.values()], float)])
