"""Detections joined to their ground truth, which is where both schedules start."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import keypoint_mismatch

SAMPLED_DETECTIONS = 256


class Sample(NamedTuple):
    """Copies of a few detections, as they were given, which is all that the checks for slips look at."""

    keypoints: Any
    boxes: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """Detections keep their order. Their numbers may be on an accelerator; their positions are on the host.

    Attributes:
        image, category: Positions in the ground truth's lists, or -1.
        is_scored: False for a detection on an image without labels, or of a category that is set aside.
        new_scores, ignored: What takes the place of the detections' scores and of who the ground truth ignores.
        is_blind: No guard may compare the detections with the labels, which are hidden.
        given_truth: The same people with all their keypoints, though only the shared ones may be scored.
    """

    truth: GroundTruth
    detections: Predictions
    protocol: Protocol
    image: np.ndarray
    category: np.ndarray
    is_scored: np.ndarray
    new_scores: np.ndarray | None = None
    ignored: np.ndarray | None = None
    is_blind: bool = False
    given_truth: GroundTruth | None = None

    @classmethod
    def of(
        cls, truth: GroundTruth, detections: Predictions, protocol: Protocol, shared_keypoints: bool = False
    ) -> Inputs:
        if not (isinstance(truth, GroundTruth) and isinstance(detections, Predictions)):
            raise InputError(
                "evaluate takes a GroundTruth and then Predictions, as read_ground_truth and read_predictions give; "
                f"got {type(truth).__name__} and {type(detections).__name__}"
            )
        ids = detections.category_ids
        image = truth.find_images(detections.image_ids, detections.file_names)
        category = np.zeros(len(image), np.int32) if ids is None else truth.categories.find(ids)
        is_scored = np.ones(len(image), bool) if truth.is_scored.all() else truth.is_scored[image]
        if ids is not None and len(truth.other_categories):
            set_aside = truth.other_categories.find(ids) >= 0
            category, is_scored = np.where(set_aside, 0, category), is_scored & ~set_aside
        scored = truth.with_shared_keypoints() if shared_keypoints else truth
        return cls(scored, detections, protocol, image, category, is_scored, given_truth=truth)

    def on_host(self) -> Inputs:
        detections = self.detections.on_host()
        return self if detections is self.detections else dataclasses.replace(self, detections=detections)

    @functools.cached_property
    def given_keypoints(self) -> Any:
        return self.detections.keypoints_for(len(self.detections.schema or self.truth.schema))

    @functools.cached_property
    def chosen_keypoints(self) -> Any:
        """Which of them are scored, as a slice or an index: by name if their schema is known, or else the first."""
        first, own = np.arange(len(self.truth.schema)), self.detections.schema
        positions = first if own is None else own.positions_of(self.truth.schema)
        return slice(len(first)) if (positions == first).all() else positions

    @functools.cached_property
    def keypoints(self) -> np.ndarray:
        """On the host, with the scored keypoints first. Any others stay behind them, which spares a copy."""
        chosen = self.chosen_keypoints
        return self.given_keypoints if isinstance(chosen, slice) else self.given_keypoints.take(chosen, 1)

    @property
    def scored_keypoints(self) -> np.ndarray:
        return self.keypoints[:, : len(self.truth.schema)]

    @property
    def scores(self) -> Any:
        if self.new_scores is not None:
            return self.new_scores
        whole, is_body = self.detections.whole_scores, self.detections.body_keypoints == len(self.truth.schema)
        return self.detections.scores if whole is None or is_body else whole

    @property
    def body_keypoints(self) -> int | None:
        """WholeBody's reference takes a detection's extent from its body alone."""
        body = self.detections.body_keypoints or self.truth.body_keypoints
        return body if body and body < len(self.truth.schema) else None

    @functools.cached_property
    def scene(self) -> np.ndarray:
        return self.truth.scene_of(self.image, self.category)

    @functools.cached_property
    def sampled_rows(self) -> np.ndarray:
        count = min(len(self.image), SAMPLED_DETECTIONS)
        return np.arange(count) * len(self.image) // max(1, count)

    def sample(self) -> Sample:
        """Of detections that are on the host."""
        boxes, rows = self.detections.boxes, self.sampled_rows
        return Sample(self.given_keypoints[rows].astype(np.float64), None if boxes is None else boxes[rows])

    @property
    def mismatch(self) -> str | None:
        """Why the detections' keypoints are not the ground truth's, if they are not."""
        own = self.detections.schema
        if own is None and self.detections.body_keypoints == len(self.truth.schema):
            return None
        problem = keypoint_mismatch(self.given_keypoints.shape[1], self.truth.schema, own)
        return problem and f"{self.detections.source}: {problem}"

    @property
    def notes(self) -> list[str]:
        given, scored, notes = self.given_keypoints.shape[1], len(self.truth.schema), list(self.truth.notes)
        if self.detections.schema is not None and self.detections.schema.keypoints != self.truth.schema.keypoints:
            notes.append(
                f"{scored} of the detections' {given} {self.detections.schema.name} keypoints are scored, by name."
            )
        elif given > scored:
            notes.append(f"The detections have {given} keypoints; only the first {scored} are scored.")
        if left_out := len(self.is_scored) - np.count_nonzero(self.is_scored):
            notes.append(f"{left_out} detections on images without labels, or of other categories, are left out.")
        return notes
