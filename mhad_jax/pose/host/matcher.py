"""The matching of `kernels.matching`, as one walk over a list of candidate pairs.

Its cost follows the pairs that could match. A step takes 30 ns on a CPU, but would be several launches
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


class _Place(NamedTuple):
    """A detection goes through its pairs twice: for people who count, and `again` for ignored ones."""

    entry: Array
    again: Array
    turn_start: Array
    unmatched: Array


class _Walk(NamedTuple):
    """`place` and `loaded` each hold the fields of their class in one vector."""

    place: Array
    loaded: Array
    taken: Array
    won: Array


def match_pairs(pairs: Pairs, counted: UInt32[Array, " G"], crowd: Bool[Array, " G"]) -> UInt32[Array, " E"]:
    """The lanes in which each pair matches. `counted` holds the lanes in which each person is not ignored."""
    size = len(pairs.detection)
    position = jnp.arange(size, dtype=jnp.int32)
    ends_turn = (pairs.detection != jnp.roll(pairs.detection, -1)) | (position + 1 == pairs.length)
    offers = jnp.concatenate([pairs.lanes & counted[pairs.person], pairs.lanes & ~counted[pairs.person]])
    uses_up = jnp.where(crowd[pairs.person], NO_LANES, ALL_LANES)

    def arrive(place: _Place, taken: Array, won: Array) -> _Walk:
        entry = place.entry
        person, offer = read_at(pairs.person, entry), read_at(offers, entry + place.again * size)
        loaded = _Loaded(person, offer, read_at(taken, person), read_at(uses_up, entry), read_at(ends_turn, entry))
        return _Walk(jnp.array(place, jnp.uint32), jnp.array(loaded, jnp.uint32), taken, won)

    # XLA compiles the loop as a single CPU kernel, at 30 ns a step and not 1,000, only if each step loads the next
    # one's values and has few outputs.
    def step(walk: _Walk) -> _Walk:
        place, pair = _Place(*walk.place), _Loaded(*walk.loaded)
        gained = pair.offer & place.unmatched & ~pair.taken
        taken = write_at(walk.taken, pair.person, pair.taken | (gained & pair.uses_up))
        won = write_at(walk.won, place.entry + place.again * size, gained)
        repeat, done = pair.ends_turn > place.again, (pair.ends_turn & place.again) == 1
        entry = jnp.where(repeat, place.turn_start, place.entry + 1)
        turn_start = jnp.where(done, entry, place.turn_start)
        unmatched = jnp.where(done, ALL_LANES, place.unmatched & ~gained)
        return arrive(_Place(entry, place.again ^ pair.ends_turn, turn_start, unmatched), taken, won)

    zero, length = jnp.uint32(0), pairs.length.astype(jnp.uint32)
    start = arrive(_Place(zero, zero, zero, jnp.asarray(ALL_LANES)), jnp.zeros_like(counted), jnp.zeros_like(offers))
    won = lax.while_loop(lambda walk: _Place(*walk.place).entry < length, step, start).won
    return won[:size] | won[size:]
