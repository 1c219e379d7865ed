"""From matches to precision and recall. Only detections that matched someone go through the kernel."""

import dataclasses
import functools
import threading
from typing import Any

import numpy as np
from jaxtyping import Array

from mhad_jax.core.parallel.devices import on_host
from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.host.programs import program
from mhad_jax.pose.kernels.lanes import false_positive_lanes
from mhad_jax.pose.kernels.precision import Curves, Ranked, lane_curves, named_summaries, summary_table
from mhad_jax.pose.protocol import Protocol


@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    """The detections of `matches.order`: those that matched someone in some lane are listed, and the rest stray.

    Attributes:
        listed: The positions of the former, and `true_positive` and `false_positive` their lanes.
        strays: For each detection, the lanes in which it is a false positive; none for those listed.
        edges, listed_edges: Where each category starts and ends, among all detections and among those listed.
    """

    listed: np.ndarray
    true_positive: np.ndarray
    false_positive: np.ndarray
    strays: np.ndarray
    edges: np.ndarray
    listed_edges: np.ndarray

    @classmethod
    def of(cls, matches: Matches, true_positive: np.ndarray | None = None) -> Ranking:
        """`true_positive` replaces the lanes of each pair. A match that it leaves out is ignored."""
        inputs, order = matches.inputs, matches.order
        inside, hits = matches.inside[order], matches.true_positive if true_positive is None else true_positive
        pairs = np.flatnonzero(matches.won)
        starts = np.flatnonzero(np.diff(matches.place[pairs], prepend=-1))
        listed = matches.place[pairs[starts]]
        found, matched = (np.bitwise_or.reduceat(x[pairs], starts) for x in (hits, matches.won))
        false_positive = false_positive_lanes(inside[listed], matched)
        inside[listed] = 0
        count = len(matches.truth.categories)
        edges = np.searchsorted(inputs.category[order], range(count + 1)) if count > 1 else np.array([0, len(order)])
        return cls(listed, found, false_positive, inside, edges, listed.searchsorted(edges).astype(np.int32))

    def skipped(self, lane: np.uint32) -> np.ndarray:
        """How many strays in a lane rank between each listed detection and the one before it in its category."""
        strays = np.flatnonzero((self.strays & lane) != 0)
        above = strays.searchsorted(self.listed)
        skipped = above.astype(np.int32)
        skipped[1:] -= skipped[:-1]
        if len(self.edges) > 2:
            has_listed = np.diff(self.listed_edges) > 0
            firsts = self.listed_edges[:-1][has_listed]
            skipped[firsts] = above[firsts] - strays.searchsorted(self.edges[:-1][has_listed])
        return skipped


def score(matches: Matches, ranking: Ranking | None = None) -> tuple[dict[str, Any], Curves]:
    """The ten summaries, NaN where undefined, and the curves."""
    ranking, truth, protocol = ranking or Ranking.of(matches), matches.truth, matches.inputs.protocol
    area_bits = protocol.lane_bits[:, 0]
    skipped = np.stack([ranking.skipped(bit) for bit in area_bits], 1)
    categories = (truth.category[(matches.counted & bit) != 0] for bit in area_bits)
    people = np.stack([np.bincount(each, minlength=len(truth.categories)) for each in categories], 1)
    size = _size(len(truth), len(ranking.listed))
    ranked = Ranked(*(padded(array, size) for array in (ranking.true_positive, ranking.false_positive, skipped)))
    table, *arrays = map(np.array, _curves(ranked, people.astype(np.int32), ranking.listed_edges, protocol))
    return named_summaries(table, protocol), Curves(*arrays)  # type: ignore[arg-type]


@functools.lru_cache(64)
def start_compiling(people: int, categories: int, protocol: Protocol) -> None:
    """Compiles what `score` will probably run, on another core, while the matching is compiled on this one."""

    def compile_it() -> None:
        lanes, areas = np.zeros(_size(people), np.uint32), len(protocol.area_ranges)
        ranked = Ranked(lanes, lanes, np.zeros((len(lanes), areas), np.int32))
        with on_host():
            _curves(ranked, np.zeros((categories, areas), np.int32), np.zeros(categories + 1, np.int32), protocol)

    threading.Thread(target=compile_it).start()


def _size(people: int, listed: int = 0) -> int:
    return padded_size(3 * people // 2, listed, growth=2)


@program("protocol")
def _curves(ranked: Ranked, people: Array, edges: Array, protocol: Protocol) -> tuple[Array, ...]:
    curves = lane_curves(ranked, people, protocol.lane_bits, edges, unroll=False)
    return summary_table(curves), *curves
