"""LiCC on the people that AP's own matching paired."""

import numpy as np
from jaxtyping import Array

from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.core.results import defined
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.host.programs import program
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.lanes import in_main_lane
from mhad_jax.pose.schema import Schema


def constant_confidence(poses: np.ndarray) -> float | None:
    """The one value that every confidence has, if there is only one. The first few poses settle most cases."""
    is_constant = len(poses) and all((part[..., -1] == poses[0, 0, -1]).all() for part in (poses[:16], poses))
    return float(poses[0, 0, -1]) if is_constant else None


def paired_confidences(matches: Matches) -> np.ndarray:
    """(people, K): the confidences of each person's detection; 0 for people without one."""
    poses = matches.inputs.scored_keypoints
    confidences = np.zeros((len(matches.partner), poses.shape[1]))
    confidences[matches.partner >= 0] = poses[matches.partner[matches.partner >= 0], :, 2]
    return confidences


def tallies(matches: Matches, keypoints: np.ndarray | None = None) -> np.ndarray:
    """Each person's `licc.Tally`, over all keypoints or those in a mask."""
    truth = matches.truth
    labelled = truth.labelled & in_main_lane(matches.counted)[:, None]
    arrays = paired_confidences(matches), labelled if keypoints is None else labelled & keypoints, matches.partner >= 0
    size = padded_size(len(truth))
    return np.asarray(_tally(*(padded(array, size) for array in arrays), truth.schema))[: len(truth)]


def licc_figures(tally: np.ndarray | None) -> dict[str, float | None]:
    """The figures of some people's tallies, or None throughout without any."""
    if tally is None:
        return dict.fromkeys(licc.FIGURES)
    figures = licc.figures(tally.sum(0))
    return {name: defined(np.asarray(figures[name])) for name in licc.FIGURES}


@program("schema")
def _tally(confidences: Array, labelled: Array, matched: Array, schema: Schema) -> Array:
    return licc.tally(confidences, labelled, matched, schema)
