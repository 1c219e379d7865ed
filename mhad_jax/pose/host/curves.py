"""From matches to precision and recall. Only results that matched someone go through the kernel."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels.matching import area_lanes
from mhad_jax.pose.kernels.precision import Curves, lane_curves, summaries
from mhad_jax.pose.protocol import Protocol
from mhad_jax.results import defined
from mhad_jax.tiling import on_host, padded, padded_size

SUMMARIES = tuple(f"{name}{part}" for name in ("ap", "ar") for part in ("", "50", "75", "_medium", "_large"))


@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    """One category's results, best first.

    Attributes:
        results: Their positions in the predictions.
        inside: For each, the lanes whose area range holds it: where, unmatched, it is a false positive.
        listed: The positions, in `results`, of those that matched someone in some lane.
        found, false: For each of those, the lanes where it is a true and a false positive.
        people: The category's people, as a slice of the truth.
    """

    results: np.ndarray
    inside: np.ndarray
    listed: np.ndarray
    found: np.ndarray
    false: np.ndarray
    people: slice


def rankings(matches: Matches, images: np.ndarray | None = None) -> Iterator[Ranking]:
    """A ranking for each category. With `images`, a mask, results on other images are no false positives."""
    candidates = matches.candidates
    packed, order = candidates.packed, candidates.order
    with on_host():
        areas = padded(packed.areas, padded_size(_area_lanes, len(packed.areas)))
        inside = np.asarray(_area_lanes(areas, candidates.protocol))[order]
    if images is not None:
        inside *= images[packed.image[order]]

    pairs = np.flatnonzero(matches.found | matches.excused)
    starts = np.flatnonzero(np.diff(candidates.place[pairs], prepend=-1))
    listed = candidates.place[pairs[starts]]
    found, excused = (np.bitwise_or.reduceat(lanes[pairs], starts) for lanes in (matches.found, matches.excused))
    false = inside[listed] & ~(found | excused)

    count = len(packed.truth.categories)
    edges = np.searchsorted(packed.category[order], range(count + 1)) if count > 1 else np.array([0, len(order)])
    listed_edges = np.searchsorted(listed, edges)
    people_edges = np.searchsorted(packed.truth.category, range(count + 1))
    for i in range(count):
        own, hits, people = (slice(*each[i : i + 2]) for each in (edges, listed_edges, people_edges))
        yield Ranking(order[own], inside[own], listed[hits] - own.start, found[hits], false[hits], people)


def category_curves(matches: Matches, ranking: Ranking) -> Curves:
    protocol = matches.candidates.protocol
    area_bits = protocol.lane_bits[:, 0]
    strays = ranking.inside.copy()
    strays[ranking.listed] = 0
    unlisted = np.stack([np.flatnonzero((strays & bit) != 0).searchsorted(ranking.listed) for bit in area_bits], 1)
    people = np.array([np.count_nonzero(matches.counted[ranking.people] & bit) for bit in area_bits], np.int32)
    size = padded_size(_curves, len(ranking.listed))
    unlisted = padded(unlisted.astype(np.int32), size)
    unlisted[len(ranking.listed) :] = len(strays)  # Padding must not raise the precision at the end.
    with on_host():
        return jax.device_get(
            _curves(padded(ranking.found, size), padded(ranking.false, size), people, unlisted, protocol)
        )


def score(matches: Matches, images: np.ndarray | None = None) -> tuple[dict[str, float | None], Curves]:
    """The ten summaries, and the curves stacked by category."""
    each = [category_curves(matches, ranking) for ranking in rankings(matches, images)]
    curves = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    with on_host():
        figures = summaries(curves.precision, curves.recall, matches.candidates.protocol)
    return {name: defined(np.asarray(figures[name])) for name in SUMMARIES}, curves


_area_lanes = jax.jit(area_lanes, static_argnames="protocol")


@functools.partial(jax.jit, static_argnames="protocol")
def _curves(found: Array, false: Array, people: Array, unlisted: Array, protocol: Protocol) -> Curves:
    return lane_curves(found, false, people, protocol.lane_bits, unlisted)
