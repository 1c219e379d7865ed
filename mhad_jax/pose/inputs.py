"""Detections joined to their ground truth, which is where both schedules start."""

import dataclasses
import functools
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import keypoint_mismatch

SAMPLED_DETECTIONS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """Detections keep their order. Their numbers may be on an accelerator; their positions are on the host.

    Attributes:
        image, category: Positions in the ground truth's lists, or -1.
    """

    truth: GroundTruth
    detections: Predictions
    protocol: Protocol
    image: np.ndarray
    category: np.ndarray

    @classmethod
    def of(
        cls, truth: GroundTruth, detections: Predictions, protocol: Protocol, shared_keypoints: bool = False
    ) -> "Inputs":
        if not (isinstance(truth, GroundTruth) and isinstance(detections, Predictions)):
            raise InputError(
                "evaluate takes a GroundTruth and then Predictions, as read_ground_truth and read_predictions give; "
                f"got {type(truth).__name__} and {type(detections).__name__}"
            )
        truth, ids = truth.with_shared_keypoints() if shared_keypoints else truth, detections.category_ids
        category = np.zeros(len(detections), np.int32) if ids is None else truth.categories.find(ids)
        return cls(truth, detections, protocol, truth.images.find(detections.image_ids), category)

    def on_host(self) -> "Inputs":
        detections = self.detections.on_host()
        return self if detections is self.detections else dataclasses.replace(self, detections=detections)

    @functools.cached_property
    def keypoints(self) -> Any:
        """Only the first `len(truth.schema)` are scored."""
        return self.detections.keypoints_for(len(self.truth.schema))

    @property
    def scored_keypoints(self) -> np.ndarray:
        return self.keypoints[:, : len(self.truth.schema)]

    @property
    def scores(self) -> Any:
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

    @property
    def sampled_rows(self) -> np.ndarray:
        """A few evenly spaced detections, which is all that the checks for slips look at."""
        count = len(self.image)
        return np.arange(min(count, SAMPLED_DETECTIONS)) * count // max(1, min(count, SAMPLED_DETECTIONS))

    @property
    def mismatch(self) -> str | None:
        """Why the detections' keypoints are not the ground truth's, if they are not."""
        if self.detections.body_keypoints == len(self.truth.schema):
            return None
        problem = keypoint_mismatch(self.keypoints.shape[1], self.truth.schema)
        return problem and f"{self.detections.source}: {problem}"

    @property
    def notes(self) -> list[str]:
        given, scored = self.keypoints.shape[1], len(self.truth.schema)
        cut = [f"The detections have {given} keypoints; only the first {scored} are scored."]
        return [*self.truth.notes, *(cut if given > scored else ())]
