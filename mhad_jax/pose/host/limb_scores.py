"""LiCC on the people that AP's own matching paired."""

import functools

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.schema import Schema
from mhad_jax.results import defined
from mhad_jax.tiling import on_host, padded, padded_size


def why_no_licc(matches: Matches) -> str | None:
    packed = matches.candidates.packed
    poses = packed.scored_keypoints
    if not packed.truth.schema.has_exclusions:
        return f"the {packed.truth.schema.name} schema has no keypoints that exclude each other"
    if matches.candidates.protocol.thresholds[0] != 0.5:
        return "it pairs people at OKS 0.5, which is not the first threshold"
    if poses.shape[2] == 2:
        return "the results have no keypoint confidences"
    if len(poses) and all((part[..., 2] == poses[0, 0, 2]).all() for part in (poses[:16], poses)):
        return f"every keypoint confidence is {poses[0, 0, 2]:g}, so it is a flag and not a confidence"
    return None


def paired_confidences(matches: Matches) -> np.ndarray:
    """(people, K): the confidences of each person's result; 0 for people without one."""
    poses = matches.candidates.packed.scored_keypoints
    confidences = np.zeros((len(matches.partner), poses.shape[1]))
    confidences[matches.partner >= 0] = poses[matches.partner[matches.partner >= 0], :, 2]
    return confidences


def tallies(matches: Matches, keypoints: np.ndarray | None = None) -> np.ndarray:
    """(people, 6): each person's `licc.tally`, over all keypoints or those in a mask."""
    truth = matches.candidates.packed.truth
    labelled = truth.labelled & ((matches.counted & 1) != 0)[:, None]
    arrays = (
        paired_confidences(matches),
        labelled if keypoints is None else labelled & keypoints,
        matches.partner >= 0,
    )
    size = padded_size(_tally, len(truth))
    with on_host():
        return np.asarray(_tally(*(padded(array, size) for array in arrays), truth.schema))[: len(truth)]


def licc_figures(tally: np.ndarray | None) -> dict[str, float | None]:
    """The figures of some people's tallies, or None throughout without any."""
    if tally is None:
        return dict.fromkeys(licc.FIGURES)
    with on_host():
        figures = licc.figures(tally.sum(0))
    return {name: defined(np.asarray(figures[name])) for name in licc.FIGURES}


@functools.partial(jax.jit, static_argnames="schema")
def _tally(confidences: Array, labelled: Array, matched: Array, schema: Schema) -> Array:
    return licc.tally(confidences, labelled, matched, schema)
