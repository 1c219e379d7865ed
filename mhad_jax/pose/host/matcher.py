"""The matching of `kernels.matching`, as one walk over a list of candidate pairs.

Its cost follows the pairs that could match. A step takes 5 ns on a CPU, but would be several launches
and a wait on an accelerator, so this runs on a CPU alone.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from mhad_jax.core.numerics import read_at, write_at
from mhad_jax.pose.kernels.lanes import ALL_LANES, NO_LANES


class Pairs(NamedTuple):
    """Candidate pairs: by detection, best score first, and for each detection in order of preference.

    Attributes:
        lanes: The lanes whose threshold the pair's OKS meets.
        length: How many entries are real; the rest are padding.
    """

    detection: Int[Array, " E"]
    person: Int[Array, " E"]
    lanes: UInt32[Array, " E"]
    length: Int[Array, ""]


class _Loaded(NamedTuple):
    person: Array
    offer: Array
    taken: Array
    uses_up: Array
    ends_turn: Array


class _Walk(NamedTuple):
    """A detection goes through its pairs twice: for people who count, and `again` for ignored ones."""

    entry: Array
    again: Array
    turn_start: Array
    unmatched: Array
    taken: Array
    won: Array
    loaded: _Loaded


def match_pairs(pairs: Pairs, counted: UInt32[Array, " G"], crowd: Bool[Array, " G"]) -> UInt32[Array, " E"]:
    """The lanes in which each pair matches. `counted` holds the lanes in which each person is not ignored."""
    size = len(pairs.detection)
    position = jnp.arange(size, dtype=jnp.int32)
    ends_turn = (pairs.detection != jnp.roll(pairs.detection, -1)) | (position + 1 == pairs.length)
    offers = jnp.concatenate([pairs.lanes & counted[pairs.person], pairs.lanes & ~counted[pairs.person]])
    uses_up = jnp.where(crowd[pairs.person], NO_LANES, ALL_LANES)

    def load(entry: Array, again: Array, taken: Array) -> _Loaded:
        person, offer = read_at(pairs.person, entry), read_at(offers, entry + again * size)
        return _Loaded(person, offer, read_at(taken, person), read_at(uses_up, entry), read_at(ends_turn, entry))

    # Each step loads the next one's values. That lets XLA compile the loop as a single CPU
    # kernel, at 5 ns a step and not 1,000.
    def step(walk: _Walk) -> _Walk:
        pair = walk.loaded
        gained = pair.offer & walk.unmatched & ~pair.taken
        taken = write_at(walk.taken, pair.person, pair.taken | (gained & pair.uses_up))
        won = write_at(walk.won, walk.entry + walk.again * size, gained)
        repeat, done = pair.ends_turn & (walk.again == 0), pair.ends_turn & (walk.again == 1)
        entry = jnp.where(repeat, walk.turn_start, walk.entry + 1)
        again = jnp.where(pair.ends_turn, 1 - walk.again, walk.again)
        turn_start = jnp.where(done, entry, walk.turn_start)
        unmatched = jnp.where(done, ALL_LANES, walk.unmatched & ~gained)
        return _Walk(entry, again, turn_start, unmatched, taken, won, load(entry, again, taken))

    zero, taken = jnp.int32(0), jnp.zeros_like(counted)
    start = _Walk(zero, zero, zero, jnp.asarray(ALL_LANES), taken, jnp.zeros_like(offers), load(zero, zero, taken))
    won = lax.while_loop(lambda walk: walk.entry < pairs.length, step, start).won
    return won[:size] | won[size:]
