"""Matching every person with the best detections of their scene, which all device programs share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real, UInt32

from mhad_jax.core.numerics import as_floats, take
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.lanes import counted_lanes, in_area_ranges, in_main_lane
from mhad_jax.pose.kernels.matching import match_table
from mhad_jax.pose.kernels.oks import mean_similarity
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import Protocol


class Outcomes(NamedTuple):
    """Of N detections and G people.

    Attributes:
        true_positive, matched: The lanes in which a detection finds a person who counts, and anyone at all.
        people: Whether a person is to be found in each area range.
        tally: A person's counts for LiCC.
    """

    true_positive: UInt32[Array, " N"]
    matched: UInt32[Array, " N"]
    people: Int[Array, "G A"]
    tally: Int[Array, "G tally"]


def match_people(labels: Labels, poses: Real[Array, "N K C"], table: Int[Array, "R G"], protocol: Protocol) -> Outcomes:
    """`table` has, at each rank, the detection of each person's scene; N where there is none."""
    count = len(poses)
    oks = jax.vmap(lambda rows: _oks(labels, take(poses, rows)))(jnp.minimum(table, count - 1))
    counted = counted_lanes(labels.areas, protocol.ignored(labels), protocol)
    won = match_table(jnp.where(table < count, oks, 0), counted, labels.crowd, labels.scene, labels.scenes, protocol)
    found = won & counted[None]

    # A detection wins each lane at most once, so adding lanes is the same as joining them.
    winners = jnp.zeros_like(won, shape=(count, 2)).at[jnp.where(won != 0, table, count)]
    lanes = winners.add(jnp.stack([found, won], -1), mode="drop", wrap_negative_indices=False)
    partner = jnp.where(in_main_lane(found), table, -1).max(0)
    labelled = (labels.keypoints[..., 2] > 0) & in_main_lane(counted)[:, None]
    tally = licc.tally(licc.confidences_of(take(poses, jnp.maximum(partner, 0))), labelled, partner >= 0, labels.schema)
    return Outcomes(lanes[:, 0], lanes[:, 1], in_area_ranges(counted, protocol).astype(jnp.int32), tally)


def _oks(labels: Labels, poses: Array) -> Float[Array, " G"]:
    detected, true, areas = as_floats(poses, labels.keypoints, labels.areas)
    sigmas = jnp.asarray(np.array(labels.schema.sigmas), true.dtype)
    return mean_similarity(detected, true, labels.label_counts, areas, sigmas, labels.boxes)
