"""From packed results to matches. OKS is computed only for pairs that could reach a threshold."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host.packing import Packed, rank, tile_rows
from mhad_jax.pose.kernels import oks as oks_kernels
from mhad_jax.pose.kernels.matching import Pairs, area_lanes, match_pairs, threshold_lanes
from mhad_jax.pose.ordering import ascending, descending, ranges
from mhad_jax.pose.protocol import Protocol
from mhad_jax.tiling import Placement, Rows, map_rows, on_host, padded, padded_size

_PAIRS_PER_TILE = 2**17
_PAIRS_AT_ONCE = 2**19


@dataclasses.dataclass(frozen=True, eq=False)
class Candidates:
    """Every pair at or above the lowest threshold, in the order that matching goes through them.

    Attributes:
        order: The results that count, by category and then best first.
        place, person, oks: For each pair: its result's position in `order`, its person and their OKS.
    """

    packed: Packed
    protocol: Protocol
    order: np.ndarray
    place: np.ndarray
    person: np.ndarray
    oks: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Matches:
    """For each candidate pair, the lanes where it is a true positive and where it excuses its result.

    Attributes:
        counted: For each person, the lanes where they are to be found.
    """

    candidates: Candidates
    found: np.ndarray
    excused: np.ndarray
    counted: np.ndarray

    @functools.cached_property
    def partner(self) -> np.ndarray:
        """The result that found each person at the first threshold over all areas, or -1."""
        pairs = np.flatnonzero(self.found & 1)
        partner = np.full(len(self.counted), -1)
        partner[self.candidates.person[pairs]] = self.candidates.order[self.candidates.place[pairs]]
        return partner

    @property
    def people(self) -> np.ndarray:
        """The people who are to be found over all areas."""
        return np.flatnonzero(self.counted & 1)


class _People(NamedTuple):
    keypoints: Array
    label_counts: Array
    areas: Array
    boxes: Array
    sigmas: Array


def find_candidates(packed: Packed, protocol: Protocol, placement: Placement) -> Candidates:
    cutoff = float(protocol.cutoffs.min())
    people, reach = _on_devices(packed.truth, cutoff, placement)
    order = rank(packed, protocol.max_results)
    place = np.full(len(packed.found), -1, np.int32)
    place[order] = np.arange(len(order), dtype=np.int32)

    result, person = _within_reach(packed, place >= 0, reach, placement)
    rows = [Rows(packed.keypoints, result), Rows(person)]
    oks = map_rows(_pair_oks, rows, placement, people, largest=tile_rows(packed.keypoints) // 4)

    # Reversed, so that the stable sorts put the later person first on equal OKS.
    pairs = np.flatnonzero(oks >= cutoff)[::-1]
    pairs = pairs[descending(oks[pairs])]
    pairs = pairs[ascending(place[result[pairs]])]
    return Candidates(packed, protocol, order, place[result[pairs]], person[pairs], oks[pairs])


def match(candidates: Candidates, only: np.ndarray | None = None) -> Matches:
    """Matches the candidates. With `only`, a mask of people, everyone else is ignored."""
    truth, count = candidates.packed.truth, len(candidates.oks)
    people = padded_size(_People, len(truth))
    size = padded_size((_match, people, candidates.protocol), count)
    ignored = truth.ignored if only is None else truth.ignored | ~only
    with on_host():
        found, excused, counted = _match(
            *(padded(array, size) for array in (candidates.place, candidates.person, candidates.oks)),
            np.int32(count),
            *(padded(array, people) for array in (truth.areas, ignored, truth.crowd)),
            candidates.protocol,
        )
    return Matches(
        candidates, np.asarray(found)[:count], np.asarray(excused)[:count], np.asarray(counted)[: len(truth)]
    )


def _on_devices(truth: GroundTruth, cutoff: float, placement: Placement) -> tuple[_People, Array]:
    key = cutoff, placement.devices
    if key not in truth.prepared:
        size = padded_size(_People, len(truth))
        label_counts = truth.labelled.sum(1, dtype=np.int32)
        arrays = [padded(array, size) for array in (truth.keypoints, label_counts, truth.areas, truth.boxes)]
        people = _People(*jax.device_put([*arrays, np.array(truth.schema.sigmas)], placement.replicated))
        truth.prepared[key] = (people, _reach(people.keypoints, people.areas, people.sigmas, people.boxes, cutoff))
    return truth.prepared[key]


def _within_reach(
    packed: Packed, kept: np.ndarray, reach: Array, placement: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """Result and person of each pair that the bound cannot rule out, in the results' original order."""
    truth = packed.truth
    sizes = truth.scene_sizes[packed.scene] * kept
    starts = truth.scene_starts[packed.scene]
    # Equal parts, because a short last one would need a tile size of its own.
    ends, total = np.cumsum(sizes), sizes.sum()
    cuts = np.searchsorted(ends, np.linspace(0, total, total // _PAIRS_AT_ONCE + 2, dtype=np.int64)[1:-1])
    results, people = [], []
    for first, last in zip([0, *cuts], [*cuts, len(sizes)], strict=True):
        result = np.repeat(np.arange(first, last, dtype=np.int32), sizes[first:last])
        person = ranges(starts[first:last], sizes[first:last])
        rows = [Rows(packed.corners, result), Rows(person)]
        near = np.flatnonzero(map_rows(_pair_touches, rows, placement, reach, largest=_PAIRS_PER_TILE))
        results.append(result[near])
        people.append(person[near])
    return np.concatenate(results), np.concatenate(people)


_reach = jax.jit(oks_kernels.reach)


@jax.jit
def _pair_touches(corners: Array, person: Array, reach: Array) -> Array:
    return oks_kernels.touches(corners, _gather(reach, person))


@jax.jit
def _pair_oks(poses: Array, person: Array, people: _People) -> Array:
    keypoints, label_counts, areas, boxes = (_gather(array, person) for array in people[:4])
    found = poses[:, : len(people.sigmas)].astype(keypoints.dtype)
    return oks_kernels.mean_similarity(found, keypoints, label_counts, areas, people.sigmas, boxes)


@functools.partial(jax.jit, static_argnames="protocol")
def _match(
    place: Array,
    person: Array,
    oks: Array,
    count: Array,
    areas: Array,
    ignored: Array,
    crowd: Array,
    protocol: Protocol,
) -> tuple[Array, Array, Array]:
    counted = jnp.where(ignored, np.uint32(0), area_lanes(areas, protocol))
    return *match_pairs(Pairs(place, person, threshold_lanes(oks, protocol), count), counted, crowd), counted


def _gather(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
