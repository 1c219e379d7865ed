"""Whether scores and confidences mean what they say."""

import numpy as np

from mhad_jax.pose.analysis.findings import Calibration
from mhad_jax.pose.analysis.localisation import NEAR, Placings
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels.lanes import in_main_lane

_BINS = 10


def calibrations(matches: Matches, placings: Placings) -> dict[str, Calibration]:
    """A detection is right if it is a true positive in the main lane; a keypoint, if its similarity reaches 0.5."""
    inputs = matches.inputs
    is_right, is_ignored = np.zeros((2, len(matches.order)), bool)
    is_right[matches.place[in_main_lane(matches.true_positive)]] = True
    is_ignored[matches.place[in_main_lane(matches.won & ~matches.true_positive)]] = True
    pairs = {"scores": (inputs.scores[matches.order][~is_ignored], is_right[~is_ignored])}
    if inputs.keypoints.shape[2] == 3:
        confidences = inputs.scored_keypoints[placings.detection, :, 2]
        pairs["keypoints"] = confidences[placings.labelled], placings.similarity[placings.labelled] >= NEAR
    return {name: _calibration(*pair) for name, pair in pairs.items() if len(pair[0])}


def are_probabilities(confidences: np.ndarray) -> bool:
    """A heatmap's peak often strays a little outside 0 to 1."""
    return bool((np.abs(confidences - 0.5) <= 1).all())


def _calibration(confidences: np.ndarray, is_right: np.ndarray) -> Calibration:
    confidences = confidences.clip(0, 1) if are_probabilities(confidences) else confidences
    low, high = min(0, confidences.min()), max(1, confidences.max())
    place = np.minimum((confidences - low) / (high - low) * _BINS, _BINS - 1).astype(int)
    count = np.bincount(place)
    confidence, accuracy = (np.bincount(place, x)[count > 0] / count[count > 0] for x in (confidences, is_right))
    error = (
        float(np.average(np.abs(confidence - accuracy), weights=count[count > 0])) if (low, high) == (0, 1) else None
    )
    return Calibration(error, confidence.tolist(), accuracy.tolist(), count[count > 0].tolist())
