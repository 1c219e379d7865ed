"""Scores with each image or video counted some number of times. Matching is per image, so only weights change."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array
lazy import scipy.sparse

from mhad_jax.core.bootstrap import Samples
from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.pose.host.curves import Ranking
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.lanes import NO_LANES, in_main_lane
from mhad_jax.pose.kernels.precision import Ranked, lane_curves, summaries
from mhad_jax.pose.protocol import Protocol

_LEAST_ROWS = 1024


def weighted_scores(
    matches: Matches,
    tallies: np.ndarray | None,
    unit: np.ndarray,
    blocks: Iterable[np.ndarray],
    *,
    people: np.ndarray | None = None,
    images: np.ndarray | None = None,
) -> Samples:
    """AP, AR and LiCC over all areas, for each row of each block of counts. Call it under `on_host`.

    Args:
        tallies: Each person's, for LiCC.
        unit: Each image's column in the counts.
        people: A mask of the people to score. Their precision is normalised: each of them stands for as
            many as would bring them to the number of all people, since all false positives count against them.
        images: A mask of the images to score, as if there were no others.
    """
    truth, units = matches.truth, unit.max() + 1
    unit = unit if images is None else np.where(images, unit, units)  # One more unit, which is never drawn.

    def counting(rows: np.ndarray, of_units: np.ndarray, length: int) -> Any:
        return scipy.sparse.csr_array((np.ones(len(rows), np.int32), (rows, of_units)), shape=(length, units + 1))

    chosen = np.ones(len(truth), bool) if people is None else people
    ranking = Ranking.of(matches, np.where(chosen[matches.person], matches.true_positive, NO_LANES))
    size = padded_size(max(_LEAST_ROWS, len(ranking.listed)))  # Every resample pays for the padding.
    detection_unit, person_unit = unit[matches.inputs.image[matches.order]], unit[truth.image]
    # Each stray is charged to the first listed detection below it, if its category has one.
    strays = np.flatnonzero(in_main_lane(ranking.strays))
    below = ranking.listed.searchsorted(strays)
    charged = below < ranking.listed_edges[ranking.edges.searchsorted(strays, side="right")]
    counted = matches.people, matches.people[chosen[matches.people]]
    tables = [
        counting(below[charged], detection_unit[strays[charged]], size),
        *(counting(truth.category[each], person_unit[each], len(truth.categories)) for each in counted),
    ]
    columns = ranking.true_positive, ranking.false_positive, detection_unit[ranking.listed]
    true_positive, false_positive, listed_unit = (padded(array, size) for array in columns)
    unit_tallies = np.zeros((units + 1, len(licc.Tally._fields)))
    if tallies is not None:
        np.add.at(unit_tallies, person_unit[chosen], tallies[chosen])

    def scores(block: np.ndarray) -> dict[str, Array]:
        counts = np.pad(block, ((0, 0), (0, 1)))
        resamples = counts[:, listed_unit], *((table @ counts.T).T for table in tables)
        figures = _summaries(true_positive, false_positive, ranking.listed_edges, resamples, matches.inputs.protocol)
        return figures | licc.figures(counts @ unit_tallies)

    parts = [scores(block) for block in blocks]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@functools.partial(jax.jit, static_argnames="protocol")
def _summaries(
    true_positive: Array, false_positive: Array, edges: Array, resamples: tuple[Array, ...], protocol: Protocol
) -> dict[str, Array]:
    def one(resample: tuple[Array, ...]) -> dict[str, Array]:
        weights, skipped, everyone, people = resample
        ranked = Ranked(true_positive, false_positive, skipped, weights)
        stands_for = (everyone / people.clip(min=1)).astype(float)[:, None]
        return summaries(lane_curves(ranked, people[:, None], protocol.lane_bits[:1], edges, stands_for), protocol)

    return lax.map(one, resamples)
