"""Who a model fails and how, from the matches that `evaluate` made."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from mhad_jax.core.bootstrap import Bootstrap
from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement, on_host
from mhad_jax.pose.analysis import subgroups
from mhad_jax.pose.analysis.calibration import are_probabilities, calibrations
from mhad_jax.pose.analysis.costs import error_costs
from mhad_jax.pose.analysis.findings import Analysis, Case
from mhad_jax.pose.analysis.localisation import KINDS, Placings, place_keypoints
from mhad_jax.pose.analysis.units import independent_units
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.evaluation import matches_behind
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.result import PoseResult

_WORST_PAIRED, _WORST_MISSED, _USUAL_CONFIDENCE = 8, 4, 0.5


def analyse(
    result: PoseResult,
    *,
    fields: Iterable[str] | None = None,
    pck_threshold: float = 0.1,
    phantom_confidence: float = _USUAL_CONFIDENCE,
    resamples: int = 200,
    seed: int = 0,
    confidence: float = 0.95,
    resample_by: str | None = None,
) -> Analysis:
    """Breaks a result down by keypoint, by kind of person and by kind of error.

    Args:
        fields: Which of the truth's `fields` to group people by; by default all.
        pck_threshold: The distance that counts as correct, as a share of the longer side of a person's box.
        phantom_confidence: The confidence from which a joint counts as reported.
        resamples, seed, confidence, resample_by: For the bootstrap interval on each group's scores, as in `compare`.
    """
    matches, placement = matches_behind(result), Placement.host()
    truth = matches.truth
    names = list(truth.fields if fields is None else fields)
    if unread := [name for name in names if name not in truth.fields]:
        raise InputError(f"the truth was read without {unread}; name them in read_ground_truth's `fields`")
    values = {name: (truth.image_fields if name in truth.whole_image_fields else truth.fields)[name] for name in names}
    field_groups = {name: subgroups.field_groups(name, values[name]) for name in names}
    bootstrap, units = Bootstrap(resamples, seed, confidence), independent_units(truth, resample_by)
    counts, places = subgroups.limb_difference_groups(matches.inputs.given_truth or truth)
    with_licc = result.metrics["licc"] is not None
    with on_host():
        tallies = limb_scores.tallies(matches) if with_licc else None
        groups = subgroups.GroupScorer(matches, tallies, units.of_row, bootstrap)
        placings = place_keypoints(matches, placement)
        by_keypoint = _localisation_rows(matches, placings, pck_threshold)
        phantoms = _add_limb_columns(by_keypoint, matches, phantom_confidence) if with_licc else None
        return Analysis(
            settings={
                "pck_threshold": pck_threshold,
                "phantom_confidence": phantom_confidence,
                **dataclasses.asdict(bootstrap),
                "resampled_unit": units.name,
            },
            by_keypoint_group=groups.by_keypoint_group(placement),
            by_limb_difference_count=groups.by_people(counts),
            by_limb_difference_place=groups.by_people(places),
            by_occluded_keypoints=groups.by_people(subgroups.occlusion_groups(truth)),
            by_field={
                name: (groups.by_images if name in truth.whole_image_fields else groups.by_people)(masks)
                for name, masks in field_groups.items()
            },
            by_keypoint=dict(zip(truth.schema.keypoints, by_keypoint, strict=True)),
            errors=_kind_shares(placings.kind[placings.labelled])
            | {"keypoints": int(placings.labelled.sum()), "near_miss_people": int((~placings.matched).sum())},
            phantoms=phantoms,
            worst_cases=_worst_cases(matches, placings),
            costs=error_costs(matches, placings, placement),
            calibration=calibrations(matches, placings),
        )


def _localisation_rows(matches: Matches, placings: Placings, pck_threshold: float) -> list[dict[str, Any]]:
    truth = matches.truth
    close = placings.distance <= pck_threshold * truth.boxes[placings.person, 2:].max(1, keepdims=True)
    scored = placings.labelled & placings.matched[:, None]
    return [
        {
            "labelled": int(truth.labelled[matches.people, k].sum()),
            "matched": int(scored[:, k].sum()),
            "similarity": _mean(placings.similarity[scored[:, k], k]),
            "pck": _mean(close[scored[:, k], k]),
            **_kind_shares(placings.kind[placings.labelled[:, k], k]),
            **dict.fromkeys(("licc", "loses_to", "phantom_rate", "ruled_out")),
        }
        for k in range(len(truth.schema))
    ]


def _add_limb_columns(
    rows: list[dict[str, Any]], matches: Matches, phantom_confidence: float
) -> dict[str, float | None]:
    """Fills in each keypoint's LiCC and phantom rate, and returns the phantom rate over joints."""
    truth = matches.truth
    schema, people = truth.schema, matches.people
    confidences, labelled = limb_scores.paired_confidences(matches)[people], truth.labelled[people]
    matched = (matches.partner[people] >= 0)[:, None]
    wins, _, rival = map(np.asarray, licc.outcomes(confidences, schema))
    ruled_out = matched & ~labelled & (labelled @ schema.exclusion_matrix)
    reported = confidences >= phantom_confidence
    # The usual threshold means nothing for logits.
    ruled_out &= phantom_confidence != _USUAL_CONFIDENCE or are_probabilities(confidences)
    for k, row in enumerate(rows):
        row.update(phantom_rate=_mean(reported[ruled_out[:, k], k]), ruled_out=int(ruled_out[:, k].sum()))
        if schema.exclusions[k]:
            winners = rival[(labelled & matched & ~wins)[:, k], k]
            row["licc"] = _mean((wins & matched)[labelled[:, k], k])
            row["loses_to"] = schema.keypoints[np.bincount(winners).argmax()] if len(winners) else None
    ruled_out[:, list(schema.residual_ends)] = False
    return {"rate": _mean(reported[ruled_out]), "ruled_out": int(ruled_out.sum())}


def _worst_cases(matches: Matches, placings: Placings) -> list[Case]:
    """The lowest OKS among well-labelled people, then the largest of them whom nothing came near."""
    truth = matches.truth
    labels = truth.labelled.sum(1)
    enough = labels >= (np.median(labels[matches.people]) if len(matches.people) else 0)
    oks = (placings.similarity * placings.labelled).sum(1) / labels[placings.person].clip(min=1)
    paired = [i for i in np.argsort(oks, kind="stable") if enough[placings.person[i]]][:_WORST_PAIRED]
    missed = np.setdiff1d(matches.people[enough[matches.people]], placings.person)
    missed = missed[np.argsort(-truth.areas[missed], kind="stable")[:_WORST_MISSED]]
    cases = [(placings.person[i], int(placings.detection[i]), float(oks[i])) for i in paired]
    return [
        Case(truth.images.ids[truth.image[person]].item(), int(person), result, score)
        for person, result, score in [*cases, *((person, None, None) for person in missed)]
    ]


def _kind_shares(kinds: np.ndarray) -> dict[str, float | None]:
    return {name: _mean(kinds == code) for code, name in enumerate(KINDS)}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None
