"""Scores for some of the people, or some of the keypoints."""

import dataclasses
import json
from typing import Any

import numpy as np

from mhad_jax.core.bootstrap import Bootstrap
from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.results import defined
from mhad_jax.pose.analysis.findings import Row
from mhad_jax.pose.analysis.units import FEWEST_UNITS, one_holds_nearly_all
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.pairing import Matches, find_matches
from mhad_jax.pose.host.resampling import weighted_scores
from mhad_jax.pose.kernels.lanes import in_main_lane
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.schema import RESIDUAL_ENDS

_MOST_TEXT_VALUES = 200
_MOST_NUMBERS = 12
_SCORES = ("ap", "ap50", "ap75", "ar", "licc", "licc_intact_baseline")


@dataclasses.dataclass(frozen=True)
class GroupScorer:
    """Makes rows of scores, whose intervals all come from the same resamples. Use it under `on_host`."""

    matches: Matches
    tallies: np.ndarray | None
    unit: np.ndarray
    bootstrap: Bootstrap

    def by_people(self, groups: dict[str, np.ndarray]) -> dict[str, Row]:
        """A row for each mask of people that holds anyone.

        Matching is the overall one. Precision is normalised (Hoiem et al., 2012), so that a group's AP does not
        fall because the group is small.
        """
        return {name: self._row(people=mask) for name, mask in groups.items() if mask[self.matches.people].any()}

    def by_images(self, groups: dict[str, np.ndarray]) -> dict[str, Row]:
        """A row for each mask of images that holds anyone, with the plain AP of those images."""
        peopled = self.matches.truth.image[self.matches.people]
        return {name: self._row(images=mask) for name, mask in groups.items() if mask[peopled].any()}

    def by_keypoint_group(self, placement: Placement) -> dict[str, Row]:
        """AP and AR as if both files held only a group's keypoints; LiCC of those keypoints as already paired."""
        inputs, truth, rows = self.matches.inputs, self.matches.truth, {}
        for name, members in truth.schema.groups:
            part = truth.with_keypoints(members, truth.schema.subset(members, name))
            cut = Predictions(inputs.image, inputs.keypoints[:, members], inputs.scores, inputs.detections.boxes)
            ignored = ~in_main_lane(self.matches.counted) | (part.label_counts == 0)
            own = find_matches(dataclasses.replace(inputs, truth=part, detections=cut, ignored=ignored), placement)
            in_group = np.isin(np.arange(len(truth.schema)), members)
            tallies = None if self.tallies is None else limb_scores.tallies(self.matches, in_group)
            rows[name] = dataclasses.replace(self, matches=own, tallies=tallies)._row()
        return rows

    def _row(self, people: np.ndarray | None = None, images: np.ndarray | None = None) -> Row:
        matches, units = self.matches, self.unit.max() + 1
        members = matches.people if people is None else matches.people[people[matches.people]]
        own_images = matches.truth.image[members]
        own_images = own_images if images is None else own_images[images[own_images]]
        blocks = [np.ones((1, units), np.int32), *self.bootstrap.counts(units)]
        samples = weighted_scores(matches, self.tallies, self.unit, blocks, people=people, images=images)
        scores = {name: defined(samples[name][0]) for name in _SCORES}
        too_few = len(np.unique(own_units := self.unit[own_images])) < FEWEST_UNITS or one_holds_nearly_all(own_units)
        intervals = {
            name: None if value is None else (0.0, 1.0) if too_few else self.bootstrap.interval(samples[name][1:])
            for name, value in scores.items()
        }
        return {**scores, "people": len(own_images), "images": len(np.unique(own_images)), "intervals": intervals}


def limb_difference_groups(truth: GroundTruth) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """People by their number of labelled residual ends, and by where those are."""
    groups = dict(truth.schema.groups)
    if not (ends := list(truth.schema.residual_ends)):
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
    """People or images by a field's value. A number with many values is cut at its quartiles."""
    given = [value for value in values if value is not None]
    if all(type(value) in (int, float) for value in given) and len(set(given)) > _MOST_NUMBERS:
        numbers = values.astype(float)
        return _quarters(numbers) | {_label(None): np.isnan(numbers)}
    labels = np.array([_label(value) for value in values], object)
    distinct = sorted(set(labels), key=lambda label: (0, int(label), "") if label.isdecimal() else (1, 0, label))
    if len(distinct) > _MOST_TEXT_VALUES:
        raise InputError(f"the field {name!r} has {len(distinct)} values; the limit is {_MOST_TEXT_VALUES}")
    return {label: labels == label for label in distinct}


def _quarters(numbers: np.ndarray) -> dict[str, np.ndarray]:
    """A value that fills a whole quarter has a row of its own, and the others are cut again."""
    edges = np.nanquantile(numbers, [0, 0.25, 0.5, 0.75, 1])
    if len(common := np.unique(edges[1:][edges[1:] == edges[:-1]])):
        others = np.where(np.isin(numbers, common), np.nan, numbers)
        return {f"{x:.6g}": numbers == x for x in common} | ({} if np.isnan(others).all() else _quarters(others))
    quarter = np.where(np.isnan(numbers), -1, edges[1:-1].searchsorted(numbers, side="right"))
    return {f"{edges[i]:.6g} to {edges[i + 1]:.6g}": quarter == i for i in range(4)}


def _label(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "(not given)" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
