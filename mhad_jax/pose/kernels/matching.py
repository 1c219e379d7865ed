"""COCO's greedy matching, for all scenes and lanes at once, in a loop of fixed length.

Detections take turns, best score first. Each takes the free person with the highest OKS at or above
the threshold (the later person on a tie), and an ignored person only if no other is to be had.
A crowd is never used up.

The tables have a row for each rank and a column for each person: entry (r, p) pairs person p with
the r-th best detection of their own scene. So no scene is padded to the size of another.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped, UInt32

from mhad_jax.core.numerics import float_bits, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.kernels.lanes import NO_LANES, in_lanes, threshold_lanes
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol


def match_table(
    oks: Float[Array, "R G"],
    counted: UInt32[Array, " G"],
    crowd: Bool[Array, " G"],
    scene: Int[Array, " G"],
    scenes: int,
    protocol: Protocol,
) -> UInt32[Array, "R G"]:
    """The lanes in which each pair matches. Where a scene has no detection of some rank, `oks` must be 0."""
    # All 32 bits make whole vectors, and so are quicker than the 30 that are used.
    return _take_turns(float_bits(oks), threshold_lanes(oks, protocol), counted, crowd, scene, scenes, 32)


@takes_any_array
@jax.jit
@on_any_mesh()
def greedy_match(
    similarity: Real[ArrayLike, "D G"],
    threshold: Real[ArrayLike, ""] = 0.5,
    ignored: Shaped[ArrayLike, " G"] | None = None,
    crowd: Shaped[ArrayLike, " G"] | None = None,
) -> Int[Array, " D"]:
    """The person that each detection of one image matches, or -1. Rows must be in order of score.

    As in COCO, each in turn takes the most similar free person at or above `threshold`, preferring those who are not
    `ignored`. A `crowd` can be taken any number of times.

    >>> greedy_match(np.array([[0.6, 0.7], [0.2, 0.9]])).tolist()
    [1, -1]
    """
    matrix = jnp.asarray(similarity)
    detections, people = matrix.shape
    if not matrix.size:
        return jnp.full(detections, -1, jnp.int32)
    is_ignored, is_crowd = (jnp.zeros(people, bool) if x is None else jnp.asarray(x, bool) for x in (ignored, crowd))
    preference = jnp.argsort(jnp.argsort(matrix, axis=1, stable=True), axis=1).astype(jnp.int32)
    eligible, counted = (matrix >= threshold).astype(jnp.uint32), (~(is_ignored | is_crowd)).astype(jnp.uint32)
    won = _take_turns(preference, eligible, counted, is_crowd, jnp.zeros(people, jnp.int32), 1, 1)
    return jnp.where(won.any(1), won.argmax(1), -1).astype(jnp.int32)


def _take_turns(
    preference: Array, eligible: Array, counted: Array, crowd: Array, scene: Array, scenes: int, lanes: int
) -> Array:
    """`preference` holds integers whose two highest bits are clear."""
    bits = np.uint32(1) << np.arange(lanes, dtype=np.uint32)
    priority = np.array(1 << (8 * preference.dtype.itemsize - 2), preference.dtype)

    def bid(standing: Array, bids: Array) -> tuple[Array, Array]:
        """Each scene's greatest bid in each lane, and who made it."""
        options: dict[str, Any] = {"mode": "promise_in_bounds", "indices_are_sorted": True}
        greatest = standing.at[scene].max(bids, wrap_negative_indices=False, **options)
        return greatest, bids == take(greatest, scene)

    def turn(state: tuple[Array, Array], row: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (taken, latest), (liking, allowed, ticket) = state, row
        bids = liking[:, None] | jnp.where(in_lanes(counted, bits), priority, 0)
        is_taken = in_lanes(taken, bits)
        bids = jnp.where(in_lanes(allowed, bits) & ~is_taken, bids, -1)
        _, is_favourite = bid(jnp.zeros_like(bids, shape=latest.shape), bids)
        latest, is_chosen = bid(latest, jnp.where(is_favourite, ticket[:, None], -1))
        flags = is_chosen, is_taken | (is_chosen & ~crowd[:, None])
        won, taken = (jnp.where(each, bits[None], NO_LANES).sum(1, dtype=jnp.uint32) for each in flags)
        return (taken, latest), won

    def take_turns(unroll: int) -> Array:
        # Tickets break ties. They rise from turn to turn, so the table of the latest never needs clearing.
        tickets = jnp.arange(eligible.size, dtype=jnp.int32).reshape(eligible.shape)
        nobody = jnp.zeros_like(eligible[0] & counted)
        start = nobody, jnp.zeros_like(nobody, jnp.int32, shape=(scenes, lanes))
        return lax.scan(turn, start, (preference, eligible, tickets), unroll=unroll)[1]

    # Unrolled, a turn is four launches and not eleven. A CPU would only take longer to compile it.
    return lax.platform_dependent(cpu=lambda: take_turns(1), default=lambda: take_turns(MAX_RESULTS))
