"""From detections to matches. OKS is computed only for pairs that could reach a threshold."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.numerics import take
from mhad_jax.core.ordering import ascending, descending, ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows, padded, padded_size
from mhad_jax.pose.ground_truth import GroundTruth, People
from mhad_jax.pose.host.matcher import Pairs, match_pairs
from mhad_jax.pose.host.programs import program
from mhad_jax.pose.host.ranking import Measured, measure_all, pairs_per_tile, rank
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels.lanes import counted_lanes, in_main_lane, threshold_lanes
from mhad_jax.pose.kernels.matching import match_table
from mhad_jax.pose.kernels.oks import mean_similarity, reach, touches
from mhad_jax.pose.protocol import Protocol

_PAIRS_PER_TILE = 2**17
_PAIRS_AT_ONCE = 2**19
_FEW_PAIRS = 2**13  # Computing all of them is then quicker than ruling any out.


@dataclasses.dataclass(frozen=True, eq=False)
class Matches:
    """Every pair at or above the lowest threshold, in the order that matching went through them.

    Attributes:
        inside: For each detection, the lanes whose area range holds it.
        order: The detections that count, by category and then best first.
        place, person, oks: For each pair: its detection's position in `order`, its person and their OKS.
        won: For each pair, the lanes in which it matches.
        counted: For each person, the lanes in which they are to be found.
    """

    inputs: Inputs
    inside: np.ndarray
    order: np.ndarray
    place: np.ndarray
    person: np.ndarray
    oks: np.ndarray
    won: np.ndarray
    counted: np.ndarray

    @property
    def truth(self) -> GroundTruth:
        return self.inputs.truth

    @functools.cached_property
    def true_positive(self) -> np.ndarray:
        """For each pair, the lanes in which it matches a person who counts."""
        return self.won & self.counted[self.person]

    @functools.cached_property
    def partner(self) -> np.ndarray:
        """The detection that found each person in the main lane, or -1."""
        pairs = np.flatnonzero(in_main_lane(self.true_positive))
        partner = np.full(len(self.counted), -1)
        partner[self.person[pairs]] = self.order[self.place[pairs]]
        return partner

    @property
    def people(self) -> np.ndarray:
        """The people who are to be found over all areas."""
        return np.flatnonzero(in_main_lane(self.counted))

    def only(self, detections: np.ndarray, people: np.ndarray) -> Matches:
        """As if there were only the detections and the people of two masks, with nobody matched anew."""
        won = self.won * detections[self.order[self.place]]
        return dataclasses.replace(self, inside=self.inside * detections, won=won, counted=self.counted * people)


def find_matches(inputs: Inputs, placement: Placement, measures: Measured | None = None) -> Matches:
    """Call it under `on_host`, with checked inputs that are on the host."""
    measures = measures or measure_all(inputs, placement)
    cutoff = float(inputs.protocol.cutoffs.min())
    people = placement.send(inputs.truth.padded_people, whole=True)
    tile, rectangles = pairs_per_tile(inputs), None
    if (sizes := inputs.truth.scene_sizes.take(inputs.scene)).sum() > min(_FEW_PAIRS, 3 * tile):
        rectangles = _reach(people.keypoints, people.areas, people.sigmas, people.boxes, cutoff)
    order = rank(inputs)
    place = np.full(len(inputs.image), -1, np.int32)
    place[order] = np.arange(len(order), dtype=np.int32)

    detection, person = _within_reach(inputs, measures.corners, sizes * (place >= 0), rectangles, placement)
    rows = [Rows(inputs.keypoints, detection), Rows(person)]
    oks = map_rows(_pair_oks, rows, placement, people, tile=tile)

    # Reversed, so that the stable sorts put the later person first on equal OKS.
    kept = np.flatnonzero(oks >= cutoff)[::-1]
    kept = kept[descending(oks[kept])]
    kept = kept[ascending(place.take(detection[kept]))]
    pairs = order, place.take(detection[kept]), person[kept], oks[kept]
    return Matches(inputs, measures.inside, *pairs, *_match(inputs, *pairs))


def _match(
    inputs: Inputs, order: np.ndarray, place: np.ndarray, person: np.ndarray, oks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    truth, protocol, table = inputs.truth, inputs.protocol, inputs.truth.padded_people
    size, is_usual = len(table.areas), inputs.ignored is None or inputs.ignored is truth.ignored
    people = table.areas, table.ignored if is_usual else padded(inputs.ignored, size), table.crowd  # type: ignore[arg-type]
    if Placement.host().is_accelerated:
        # With no CPU to walk the pairs on, each goes to its place in the table of the device schedule.
        by_scene = ascending(scene := inputs.scene[order])
        ranks = np.empty(len(order), int)
        ranks[by_scene] = np.arange(len(order)) - scene[by_scene].searchsorted(scene[by_scene])
        similarities = np.zeros((ranks.max(initial=0) + 1, size))
        similarities[ranks[place], person] = oks
        scenes = truth.scene_starts[truth.scene]
        scenes = np.concatenate([scenes, np.arange(len(truth), size, dtype=np.int32)])
        won, counted = jax.device_get(_match_table(similarities, scenes, *people, protocol))
        return won[ranks[place], person], counted[: len(truth)]
    length = padded_size(3 * size, len(oks))
    pairs = (padded(array, length) for array in (place, person, oks))
    won, counted = _match_pairs(*pairs, np.int32(len(oks)), *people, protocol)
    return np.asarray(won)[: len(oks)], np.asarray(counted)[: len(truth)]


def _within_reach(
    inputs: Inputs, corners: Any, sizes: np.ndarray, rectangles: Array | None, placement: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """Detection and person of each pair that `rectangles` cannot rule out. `sizes` are each detection's pairs."""
    starts = inputs.truth.scene_starts.take(inputs.scene)

    def pairs(first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(first, last)
        return np.repeat(np.arange(first, last, dtype=np.int32), sizes[own]), ranges(starts[own], sizes[own])

    if rectangles is None:
        return pairs(0, len(sizes))
    ends, total = np.cumsum(sizes), sizes.sum()
    cuts = np.searchsorted(ends, np.linspace(0, total, total // _PAIRS_AT_ONCE + 2, dtype=np.int64)[1:-1])
    detections, people, tile = [], [], min(padded_size(16 * len(inputs.truth)), _PAIRS_PER_TILE)
    for first, last in zip([0, *cuts], [*cuts, len(sizes)], strict=True):
        detection, person = pairs(first, last)
        rows = [Rows(corners, detection), Rows(person)]
        near = np.flatnonzero(map_rows(_pair_touches, rows, placement, rectangles, tile=tile))
        detections.append(detection[near])
        people.append(person[near])
    return np.concatenate(detections), np.concatenate(people)


_reach = jax.jit(reach)


@program()
def _pair_touches(corners: Array, person: Array, rectangles: Array) -> Array:
    return touches(corners, take(rectangles, person))


@program()
def _pair_oks(poses: Array, person: Array, people: People) -> Array:
    keypoints, label_counts, areas, boxes = (take(array, person) for array in people[:4])
    detected = poses[:, : len(people.sigmas)].astype(keypoints.dtype)
    return mean_similarity(detected, keypoints, label_counts, areas, people.sigmas, boxes)


@program("protocol")
def _match_pairs(
    place: Array,
    person: Array,
    oks: Array,
    count: Array,
    areas: Array,
    ignored: Array,
    crowd: Array,
    protocol: Protocol,
) -> tuple[Array, Array]:
    counted = counted_lanes(areas, ignored, protocol)
    return match_pairs(Pairs(place, person, threshold_lanes(oks, protocol), count), counted, crowd), counted


@functools.partial(jax.jit, static_argnames="protocol")
def _match_table(
    oks: Array, scene: Array, areas: Array, ignored: Array, crowd: Array, protocol: Protocol
) -> tuple[Array, Array]:
    counted = counted_lanes(areas, ignored, protocol)
    return match_table(oks, counted, crowd, scene, len(scene), protocol), counted
