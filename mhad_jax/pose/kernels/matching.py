"""COCO's greedy matching, for every threshold and area range at once.

Results take turns, best score first. Each takes the free person with the highest OKS at or above
the threshold (the later person on a tie), and an ignored person only if no other is to be had.
A crowd is never used up.

The kernel walks a list of candidate pairs, so its cost follows the pairs that could match and
not the size of the largest image. Each matching is one bit, a *lane*, of a uint32.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped, UInt32

from mhad_jax.pose.protocol import Protocol

_ALL_LANES = np.uint32(2**32 - 1)


class Pairs(NamedTuple):
    """Candidate pairs: by result, best score first, and for each result in order of preference.

    Attributes:
        lanes: The lanes whose threshold the pair's OKS meets.
        length: How many entries are real; the rest are padding.
    """

    result: Int[Array, " E"]
    person: Int[Array, " E"]
    lanes: UInt32[Array, " E"]
    length: Int[Array, ""]


def match_pairs(
    pairs: Pairs, counted: UInt32[Array, " G"], crowd: Bool[Array, " G"]
) -> tuple[UInt32[Array, " E"], UInt32[Array, " E"]]:
    """The lanes in which each pair is a true positive, and those in which it matches an ignored person.

    `counted` holds the lanes in which each person is not ignored.
    """
    size = len(pairs.result)
    position = jnp.arange(size, dtype=jnp.int32)
    ends_turn = (pairs.result != jnp.roll(pairs.result, -1)) | (position + 1 == pairs.length)
    # A result goes through its pairs twice: for people who count, then for ignored ones.
    offers = jnp.concatenate([pairs.lanes & counted[pairs.person], pairs.lanes & ~counted[pairs.person]])
    keeps = jnp.where(crowd[pairs.person], np.uint32(0), _ALL_LANES)

    def load(entry: Array, again: Array, taken: Array) -> tuple[Array, ...]:
        person = _read(pairs.person, entry)
        offer = _read(offers, entry + again * size)
        return person, offer, _read(taken, person), _read(keeps, entry), _read(ends_turn, entry)

    # Each step loads the next one's values. That lets XLA compile the loop as a single CPU
    # kernel, at 5 ns a step and not 1,000.
    def step(state: tuple) -> tuple:
        entry, again, first, unmatched, taken, won, (person, offer, held, keep, is_last) = state
        gained = offer & unmatched & ~held
        taken = _write(taken, person, held | (gained & keep))
        won = _write(won, entry + again * size, gained)
        repeat, done = is_last & (again == 0), is_last & (again == 1)
        entry = jnp.where(repeat, first, entry + 1)
        again = jnp.where(is_last, 1 - again, again)
        unmatched = jnp.where(done, _ALL_LANES, unmatched & ~gained)
        return entry, again, jnp.where(done, entry, first), unmatched, taken, won, load(entry, again, taken)

    zero, taken = jnp.zeros_like(pairs.length, jnp.int32), jnp.zeros_like(offers, shape=counted.shape)
    every_lane = jnp.full_like(offers, _ALL_LANES, shape=())
    start = zero, zero, zero, every_lane, taken, jnp.zeros_like(offers), load(zero, zero, taken)
    won = lax.while_loop(lambda state: state[0] < pairs.length, step, start)[5]
    return won[:size], won[size:]


def pairs_of_matrix(similarity: Float[Array, "D G"], lanes: UInt32[Array, "D G"]) -> Pairs:
    """The pairs of one image that have a lane. Rows must be in order of score."""
    preference = jnp.argsort(similarity, axis=1, stable=True)[:, ::-1].astype(jnp.int32)
    lanes = jnp.take_along_axis(lanes, preference, axis=1).ravel()
    (kept,) = jnp.nonzero(lanes, size=lanes.size)
    result = (kept // similarity.shape[1]).astype(jnp.int32)
    return Pairs(result, preference.ravel()[kept], lanes[kept], jnp.count_nonzero(lanes).astype(jnp.int32))


def threshold_lanes(similarity: Array, protocol: Protocol) -> UInt32[Array, "..."]:
    """The lanes whose threshold each OKS meets."""
    meets = [similarity >= float(cutoff) for cutoff in protocol.cutoffs]
    return _lanes_where(meets, protocol.lane_bits.sum(0, dtype=np.uint32))


def area_lanes(area: Array, protocol: Protocol) -> UInt32[Array, "..."]:
    """The lanes whose range holds each area."""
    inside = [(area >= smallest) & (area <= largest) for smallest, largest in protocol.area_ranges]
    return _lanes_where(inside, protocol.lane_bits.sum(1, dtype=np.uint32))


def in_lanes(lanes: UInt32[Array, "..."], bits: np.ndarray) -> Bool[Array, "..."]:
    """Whether each of `bits` is set, on new trailing axes."""
    return (lanes.reshape(lanes.shape + (1,) * bits.ndim) & bits.reshape((1,) * lanes.ndim + bits.shape)) != 0


@jax.jit
def greedy_match(
    similarity: Real[ArrayLike, "D G"],
    threshold: Real[ArrayLike, ""] = 0.5,
    ignored: Shaped[ArrayLike, " G"] | None = None,
    crowd: Shaped[ArrayLike, " G"] | None = None,
) -> Int[Array, " D"]:
    """The person that each result of one image matches, or -1. Rows must be in order of score."""
    matrix = jnp.asarray(similarity)
    results, people = matrix.shape
    unmatched = jnp.full(results, -1, jnp.int32)
    if not matrix.size:
        return unmatched
    is_ignored, is_crowd = (jnp.zeros(people, bool) if x is None else jnp.asarray(x, bool) for x in (ignored, crowd))
    pairs = pairs_of_matrix(matrix, (matrix >= threshold).astype(jnp.uint32))
    found, excused = match_pairs(pairs, (~(is_ignored | is_crowd)).astype(jnp.uint32), is_crowd)
    return unmatched.at[pairs.result].max(jnp.where((found | excused) != 0, pairs.person, -1))


def _lanes_where(conditions: list[Array], lanes: np.ndarray) -> Array:
    chosen = [jnp.where(holds, bits, np.uint32(0)) for holds, bits in zip(conditions, lanes, strict=True)]
    return functools.reduce(jnp.bitwise_or, chosen)


def _read(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _write(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
