"""Scores for some of the people, or some of the keypoints."""

import json
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.results import defined
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import curves, limb_scores
from mhad_jax.pose.host.pairing import Matches, find_matches
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.predictions import Predictions

Row = dict[str, float | int | None]
RESIDUAL_ENDS = "residual_ends"
_MOST_TEXT_VALUES = 200
_MOST_NUMBERS = 12


def by_people(matches: Matches, tallies: np.ndarray | None, groups: dict[str, np.ndarray]) -> dict[str, Row]:
    """A row for each mask of people that holds anyone.

    Other people are ignored, as those outside an area range are, and a result that matches nobody
    counts against a group only on an image where the group appears.
    """
    truth, rows = matches.truth, {}
    for name, mask in groups.items():
        own = matches.among(mask)
        if len(own.people):
            images = np.bincount(truth.image[own.people], minlength=len(truth.images)) > 0
            rows[name] = _row(own, images, None if tallies is None else tallies[mask])
    return rows


def by_keypoint_group(matches: Matches, with_licc: bool, placement: Placement) -> dict[str, Row]:
    """AP and AR as if both files held only a group's keypoints; LiCC of those keypoints as already paired."""
    inputs, truth, rows = matches.inputs, matches.truth, {}
    found = inputs.detections
    for name, members in truth.schema.groups:
        part = truth.with_keypoints(members, truth.schema.subset(members, name))
        cut = Predictions(found.image_ids, inputs.keypoints[:, members], inputs.scores, found.boxes, found.category_ids)
        own = find_matches(Inputs.of(part, cut, inputs.protocol), placement)
        in_group = np.isin(np.arange(len(truth.schema)), members)
        rows[name] = _row(own, None, limb_scores.tallies(matches, in_group) if with_licc else None)
    return rows


def limb_difference_groups(truth: GroundTruth) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """People by their number of labelled residual ends, and by where those are."""
    groups = dict(truth.schema.groups)
    if not (ends := list(groups.get(RESIDUAL_ENDS, ()))):
        return {}, {}
    number = truth.labelled[:, ends].sum(1)
    regions = {
        name: [end for end in ends if end in members] for name, members in groups.items() if name != RESIDUAL_ENDS
    }
    places: dict[str, Any] = {name: truth.labelled[:, members].any(1) for name, members in regions.items()}
    places |= {truth.schema.keypoints[end]: truth.labelled[:, end] for end in ends}
    return {str(count): number == count for count in np.unique(number)}, places


def occlusion_groups(truth: GroundTruth) -> dict[str, np.ndarray]:
    hidden = (truth.keypoints[..., 2] == 1).sum(1)
    return {"none": hidden == 0, "1 or 2": (hidden == 1) | (hidden == 2), "3 or more": hidden >= 3}


def field_groups(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """People by a field's value. A number with many values is cut at its quartiles."""
    given = [value for value in values if value is not None]
    if all(type(value) in (int, float) for value in given) and len(set(given)) > _MOST_NUMBERS:
        numbers = values.astype(float)
        edges = np.unique(np.nanquantile(numbers, [0, 0.25, 0.5, 0.75, 1]))
        quarter = np.where(np.isnan(numbers), -1, edges[1:-1].searchsorted(numbers, side="right"))
        groups = {f"{edges[i]:.6g} to {edges[i + 1]:.6g}": quarter == i for i in range(len(edges) - 1)}
        return groups | {_label(None): quarter < 0}
    labels = np.array([_label(value) for value in values], object)
    distinct = sorted(set(labels), key=lambda label: (0, int(label), "") if label.isdecimal() else (1, 0, label))
    if len(distinct) > _MOST_TEXT_VALUES:
        raise InputError(f"the field {name!r} has {len(distinct)} values; the limit is {_MOST_TEXT_VALUES}")
    return {label: labels == label for label in distinct}


def _label(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "(not given)" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)


def _row(matches: Matches, images: np.ndarray | None, tallies: np.ndarray | None) -> Row:
    scores, _ = curves.score(matches, curves.Ranking.of(matches, images))
    return {
        **{name: defined(scores[name]) for name in ("ap", "ap50", "ap75", "ar")},
        "licc": limb_scores.licc_figures(tallies)["licc"],
        "people": len(matches.people),
        "images": len(np.unique(matches.truth.image[matches.people])),
    }
