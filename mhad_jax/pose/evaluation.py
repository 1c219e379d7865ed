"""`evaluate`: exact AP, AR and LiCC for a model's results."""

from collections.abc import Sequence

import jax
import numpy as np

from mhad_jax.distributed import check_same_input
from mhad_jax.errors import InputError
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import curves, limb_scores
from mhad_jax.pose.host.packing import pack
from mhad_jax.pose.host.pairing import find_candidates, match
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import AREA_NAMES, AREA_RANGES, MAX_RESULTS, THRESHOLDS, Protocol
from mhad_jax.pose.result import PoseResult
from mhad_jax.tiling import Placement


def evaluate(
    truth: GroundTruth,
    found: Predictions,
    *,
    max_results: int = MAX_RESULTS,
    shared_keypoints: bool = False,
    thresholds: Sequence[float] = THRESHOLDS,
    area_ranges: Sequence[Sequence[float]] = AREA_RANGES,
    distributed: bool = False,
) -> PoseResult:
    """Scores results in float64 on all local devices. Call it outside `jit`; inside, use `PoseAccumulator`.

    Args:
        max_results: How many results count in each image, best first.
        shared_keypoints: On 25-keypoint truth, score only COCO's 17.
        thresholds: Up to ten OKS thresholds.
        area_ranges: The bounds of all, medium and large people, in square pixels.
        distributed: Every process of a `jax.distributed` job passes the same input, computes its
            share of the similarities and gets the whole result.

    Raises:
        InputError: The input cannot be scored; the message says why.
    """
    if not (isinstance(truth, GroundTruth) and isinstance(found, Predictions)):
        raise InputError(
            "evaluate takes a GroundTruth and then Predictions, as read_ground_truth and read_predictions give; "
            f"got {type(truth).__name__} and {type(found).__name__}"
        )
    bounds = tuple(tuple(map(float, pair)) for pair in area_ranges)
    protocol = Protocol(max_results, tuple(map(float, thresholds)), bounds)
    placement = Placement.local(float64=True, across_processes=distributed)
    if distributed:
        check_same_input(len(truth), len(truth.images), *found.keypoints.shape, max_results)
    with jax.enable_x64(True):
        packed = pack(truth, found, placement, shared_keypoints)
        matches = match(find_candidates(packed, protocol, placement))
        summaries, stacked = curves.score(matches)
        reason = limb_scores.why_no_licc(matches)
        metrics = summaries | limb_scores.licc_figures(None if reason else limb_scores.tallies(matches))

    notes = list(packed.notes)
    if missing := [name for name, value in summaries.items() if value is None]:
        notes.append(f"Null, with no people or no such threshold behind them: {', '.join(missing)}.")
    if reason or metrics["licc"] is None:
        notes.append(f"LiCC is null because {reason or 'no labelled keypoint has an excluded partner'}.")
    schema = packed.truth.schema
    return PoseResult(
        metrics=metrics,
        units=dict.fromkeys(metrics, "fraction"),
        settings={
            "schema": schema.name,
            "keypoints": len(schema),
            "sigmas": schema.sigmas,
            "area": schema.area,
            "max_results": max_results,
            "thresholds": protocol.thresholds,
            "area_ranges": dict(zip(AREA_NAMES, protocol.area_ranges, strict=True)),
            "categories": truth.categories.ids.tolist(),
        },
        devices=placement.device_count,
        notes=notes,
        precision=np.transpose(stacked.precision, (2, 3, 0, 1)),
        recall=np.transpose(stacked.recall, (2, 0, 1)),
        counts={
            "images": len(truth.images),
            "people": len(matches.people),
            "people_matched": int((matches.partner >= 0).sum()),
            "results": len(found),
            "results_scored": len(matches.candidates.order),
            "conflicting_labels": packed.truth.conflicting_labels,
        },
        matches=matches,
    )
