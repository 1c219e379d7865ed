"""Where each predicted keypoint lands: on its label, near it, on another joint, or nowhere.

The kinds of error and their cut-offs follow Ronchi and Perona (ICCV 2017).
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.ordering import ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows
from mhad_jax.pose.host.pairing import Matches, find_matches
from mhad_jax.pose.host.ranking import pairs_per_tile
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels.oks import keypoint_similarity
from mhad_jax.pose.schema import Schema

KINDS = ("good", "jitter", "inversion", "swap", "miss")
_GOOD, NEAR, _NEAR_MISS_OKS = 0.85, 0.5, 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Placings:
    """P people and their detections. `matched` is false for near misses; the last four are (P, K)."""

    person: np.ndarray
    detection: np.ndarray
    matched: np.ndarray
    labelled: np.ndarray
    similarity: np.ndarray
    distance: np.ndarray
    kind: np.ndarray


def place_keypoints(matches: Matches, placement: Placement) -> Placings:
    inputs, truth = matches.inputs, matches.truth
    partner = _with_near_misses(matches, placement)
    person = np.flatnonzero(partner >= 0)
    detection = partner[person]
    similarity, distance, on_mirror = _run(_against_own, inputs, detection, person, placement)

    sizes = truth.scene_sizes[truth.scene[person]]
    neighbour = ranges(truth.scene_starts[truth.scene[person]], sizes)
    on_anyone = _run(_against_other, inputs, np.repeat(detection, sizes), neighbour, placement)
    on_anyone[neighbour == np.repeat(person, sizes)] = False
    on_other = np.logical_or.reduceat(on_anyone, np.cumsum(sizes) - sizes, axis=0)
    kind = np.select([similarity >= _GOOD, similarity >= NEAR, on_mirror, on_other], range(4), default=4)
    return Placings(person, detection, matches.partner[person] >= 0, truth.labelled[person], similarity, distance, kind)


def _with_near_misses(matches: Matches, placement: Placement) -> np.ndarray:
    """AP's pairs, and looser ones among what it left over: the worst errors never reach OKS 0.5."""
    inputs, partner = matches.inputs, matches.partner.copy()
    missed = matches.people[partner[matches.people] < 0]
    spare = np.setdiff1d(matches.order, partner)
    loose = dataclasses.replace(inputs.protocol, thresholds=(_NEAR_MISS_OKS,))
    positions = inputs.image[spare], inputs.category[spare], inputs.is_scored[spare], inputs.scores[spare]
    leftovers = Inputs(
        inputs.truth.select(missed), inputs.detections.select(spare), loose, *positions, np.zeros(len(missed), bool)
    )
    second = find_matches(leftovers, placement).partner
    partner[missed[second >= 0]] = spare[second[second >= 0]]
    return partner


def _run(
    kernel: jax.stages.Wrapped, inputs: Inputs, detection: np.ndarray, person: np.ndarray, placement: Placement
) -> Any:
    truth = inputs.truth
    rows = [Rows(inputs.keypoints, detection), Rows(truth.keypoints, person), Rows(truth.areas, person)]
    return map_rows(kernel, rows, placement, truth.schema, tile=pairs_per_tile(inputs))


def _similarities(poses: Array, truth: Array, areas: Array, schema: Schema) -> tuple[Array, Array]:
    """Each predicted keypoint's similarity to the same label, and to the one on the other side of the body."""
    sigmas, mirrored = np.array(schema.sigmas), schema.mirrored

    def to(labels: Array, spread: np.ndarray) -> Array:
        x, y = (poses[:, : len(schema), axis] - labels[..., axis] for axis in (0, 1))
        return jnp.where(labels[..., 2] > 0, keypoint_similarity((x, y), areas, jnp.asarray(spread)), 0)

    return to(truth, sigmas), to(truth[:, mirrored], sigmas[mirrored])


@functools.partial(jax.jit, static_argnames="schema")
def _against_own(poses: Array, truth: Array, areas: Array, schema: Schema) -> tuple[Array, Array, Array]:
    same, mirror = _similarities(poses, truth, areas, schema)
    return same, jnp.linalg.norm(poses[:, : len(schema), :2] - truth[..., :2], axis=-1), mirror >= NEAR


@functools.partial(jax.jit, static_argnames="schema")
def _against_other(poses: Array, truth: Array, areas: Array, schema: Schema) -> Array:
    return jnp.maximum(*_similarities(poses, truth, areas, schema)) >= NEAR
