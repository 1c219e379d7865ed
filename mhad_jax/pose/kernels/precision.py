"""Interpolated precision, recall and their summaries, as COCO defines them.

Detections are by category, and then in order of score. Where there are no people to find, values are NaN.

They are walked in short blocks, side by side, so running totals are stored only for each block.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from mhad_jax.core.numerics import ratio, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.protocol import AREA_NAMES, RECALL_LEVELS, SPACING, Protocol

SUMMARIES = tuple(f"{name}{part}" for name in ("ap", "ar") for part in ("", "50", "75", "_medium", "_large"))
_BLOCK = 8
_PERCENTS = np.arange(101, dtype=np.int32)
# linspace puts ten levels, such as 0.35000000000000003, just above the fraction that they stand for.
_ROUNDED_UP = np.greater(RECALL_LEVELS, _PERCENTS / 100)


class Curves(NamedTuple):
    """By threshold, level of recall, category and area range, as pycocotools has them.

    `reached_at` is the rank, within its category, of the detection that first reaches each level; past
    the last one for a level that is never reached.
    """

    precision: Float[Array, "T 101 C A"]
    recall: Float[Array, "T C A"]
    reached_at: Int[Array, "T 101 C A"]


class Ranked(NamedTuple):
    """The lanes in which each detection is a true and a false positive.

    Attributes:
        skipped: Detections that match nobody in any lane may be left out. This then counts, for each
            area range, the false positives among them between each listed detection and the one before.
        weights: How many times each detection counts.
    """

    true_positive: Any
    false_positive: Any
    skipped: Any = None
    weights: Any = None

    def counts(self, bits: np.ndarray) -> tuple[Array, Array]:
        """What each detection adds to the true and the false positives of each lane."""
        weights = np.int32(1) if self.weights is None else self.weights
        lanes = jnp.expand_dims(bits, tuple(range(self.true_positive.ndim - bits.ndim)))
        hits, misses = (jnp.where((each & lanes) != 0, weights, np.int32(0)) for each in self[:2])
        return hits, misses if self.skipped is None else misses + self.skipped


class _Walked(NamedTuple):
    hits: Array
    misses: Array
    best_precision: Array
    short_of_level: Array


@takes_any_array
@jax.jit
@on_any_mesh()
def precision_recall(
    true_positive: Shaped[ArrayLike, " N"], false_positive: Shaped[ArrayLike, " N"], people: Int[ArrayLike, ""]
) -> tuple[Float[Array, " 101"], Float[Array, ""]]:
    """Interpolated precision and final recall, for detections in order of score. AP is the former's mean.

    At each of the recalls 0, 0.01, ..., 1 it is the best TP / (TP + FP) at that recall or above. A detection that is
    neither kind of positive is ignored.

    >>> precision, recall = precision_recall(np.array([0, 1]), np.array([1, 0]), 2)
    >>> precision[np.array([0, 50, 51])].tolist(), recall.item()
    ([0.5, 0.5, 0.0], 0.5)
    """
    ranked = Ranked(*(jnp.asarray(x, bool).astype(jnp.uint32) for x in (true_positive, false_positive)))
    curves = lane_curves(ranked, jnp.asarray(people, jnp.int32)[None, None], np.ones((1, 1), np.uint32))
    return curves.precision[0, :, 0, 0], curves.recall[0, 0, 0]


def lane_curves(
    ranked: Ranked,
    people: Int[Array, "C A"],
    bits: np.ndarray,
    edges: Int[Array, " E"] | None = None,
    stands_for: Float[Array, "C A"] | None = None,
    *,
    unroll: bool = True,
) -> Curves:
    """The curves of the (A, T) lanes in `bits`.

    Args:
        edges: Where each category starts and ends, if there are several.
        stands_for: How many people each true positive counts as in precision; by default one.
        unroll: Whether to write out the walk to each level, which spares launches but is slow to compile.
    """
    categories = len(people)
    blocks, category, first, last = _in_blocks(ranked, None if categories == 1 else edges)
    hits, misses = (counts.sum(0, dtype=jnp.int32) for counts in blocks.counts(bits))
    hits_after, misses_after = _running_sums((hits, misses))
    before = hits_after - hits, misses_after - misses
    earlier_hits = before[0][first]
    starts = tuple(each if categories == 1 else each - take(each[first], category) for each in before)
    worth = None if stands_for is None else stands_for[..., None]
    best = _walk(blocks, starts, bits, 0, worth if worth is None or categories == 1 else worth[category]).best_precision
    best_from = _best_from_here(best, None if categories == 1 else category)

    # A level's precision is the best in the rest of the block that reaches it, or in any later block.
    def by_level(values: Array) -> Array:
        return jnp.broadcast_to(values, (categories, len(_PERCENTS), *bits.shape)).reshape(-1, *bits.shape)

    needed = by_level(_hits_needed(people)[..., None])
    low, high = (by_level(each[:, None, None, None]) for each in (first, last))
    block = _first_reaching(hits_after, needed + by_level(earlier_hits[:, None])).clip(low, high)
    reaching = jax.tree.map(lambda rows: jnp.take_along_axis(rows, block[None], 1, mode="clip"), blocks)
    walked = _walk(
        reaching,
        tuple(jnp.take_along_axis(x, block, 0, mode="clip") for x in starts),
        bits,
        needed,
        None if worth is None else by_level(worth[:, None]),
        unroll,
    )
    later = jnp.where(block < high, jnp.take_along_axis(best_from, block + 1, 0, mode="clip"), 0)
    precision, reached_at = (
        each.reshape(categories, -1, *bits.shape).transpose(3, 1, 0, 2)
        for each in (jnp.maximum(walked.best_precision, later), (block - low) * _BLOCK + walked.short_of_level)
    )
    found = (hits_after[last] - earlier_hits).transpose(2, 0, 1)
    return Curves(
        jnp.where(people[None, None] == 0, jnp.nan, precision),
        ratio(found.astype(float), people[None].astype(float)),
        reached_at,
    )


def summaries(curves: Curves, protocol: Protocol) -> dict[str, Array]:
    """COCO's ten figures (fewer, given fewer area ranges), over the categories that have people."""
    return named_summaries(summary_table(curves), protocol)


def summary_table(curves: Curves) -> Float[Array, "2 rows A"]:
    """AP and AR at each threshold; then over all thresholds; and then NaN, for a threshold that is not there."""
    values = jnp.stack([curves.precision.mean(1), curves.recall])
    known = ~jnp.isnan(values)
    table = ratio(jnp.where(known, values, 0).sum(2), known.sum(2).astype(values.dtype))
    return jnp.concatenate([table, table.mean(1, keepdims=True), jnp.full_like(table[:, :1], jnp.nan)], 1)


def named_summaries(table: Any, protocol: Protocol) -> dict[str, Any]:
    rows = {
        str(percent): next((i for i, x in enumerate(protocol.thresholds) if abs(x - percent / 100) <= 1e-12), -1)
        for percent in (50, 75)
    }
    places = {"": (-2, 0)} | {name: (row, 0) for name, row in rows.items()}
    places |= {f"_{AREA_NAMES[area]}": (-2, area) for area in range(1, table.shape[2])}
    return {name + part: table[i, *at] for i, name in enumerate(("ap", "ar")) for part, at in places.items()}


def _in_blocks(ranked: Ranked, edges: Array | None) -> tuple[Ranked, Array, Array, Array]:
    """Each field as (_BLOCK, blocks, 1 or A, 1); each block's category; and each category's first and last block.

    No block holds two categories. Padding is 0, which adds nothing to any count.
    """
    count = len(ranked.true_positive)
    size = count // _BLOCK + (1 if edges is None else len(edges) - 1)
    rows = jax.tree.map(lambda values: values if values.ndim == 2 else values[:, None], ranked)
    if edges is None:
        category, first, last = jnp.zeros(size, jnp.int32), jnp.zeros(1, jnp.int32), jnp.full(1, size - 1, jnp.int32)
        rows = jax.tree.map(lambda values: jnp.pad(values, ((0, size * _BLOCK - count), (0, 0))), rows)
    else:
        lengths = jnp.maximum(1, -(-jnp.diff(edges) // _BLOCK))
        last = jnp.cumsum(lengths, dtype=jnp.int32) - 1
        first = last + 1 - lengths
        category = jnp.searchsorted(last[:-1], jnp.arange(size), method="scan_unrolled")
        slot = jnp.arange(size * _BLOCK, dtype=jnp.int32).reshape(size, _BLOCK)
        source = slot + take(edges[:-1] - first * _BLOCK, category)[:, None]
        source = jnp.where(source < take(edges[1:], category)[:, None], source, count).ravel()
        rows = jax.tree.map(lambda values: values.at[source].get(mode="fill", fill_value=0), rows)
    return jax.tree.map(lambda values: values.reshape(size, _BLOCK, -1, 1).swapaxes(0, 1), rows), category, first, last


def _walk(
    blocks: Ranked,
    starts: tuple[Array, ...],
    bits: np.ndarray,
    needed: Array | int,
    worth: Array | None,
    unroll: bool = True,
) -> _Walked:
    """In each block: the best precision once there are `needed` hits, and how many detections come before that."""

    def step(so_far: _Walked, detections: Ranked) -> tuple[_Walked, None]:
        hit, miss = detections.counts(bits)
        hits, misses = so_far.hits + hit, so_far.misses + miss
        found = hits.astype(float) if worth is None else hits.astype(float) * worth
        precision = jnp.where(hits < needed, 0, found / (found + misses.astype(float) + SPACING))
        best = jnp.maximum(so_far.best_precision, precision)
        return _Walked(hits, misses, best, so_far.short_of_level + (hits < needed)), None

    start = _Walked(starts[0], starts[1], jnp.zeros_like(starts[0], float), jnp.zeros_like(starts[0]))
    return lax.scan(step, start, blocks, unroll=unroll)[0]


def _hits_needed(people: Int[Array, "C A"]) -> Int[Array, "C 101 A"]:
    """The fewest hits whose float64 recall reaches each level; in integers, so that float32 agrees."""
    hundred, percents = np.int32(100), _PERCENTS[None, :, None]
    hundreds, rest = lax.div(people, hundred)[:, None], lax.rem(people, hundred)[:, None]
    rounding = np.where(_ROUNDED_UP, hundred, hundred - 1)[None, :, None]
    return hundreds * percents + lax.div(percents * rest + rounding, hundred)


# On a CPU, a plain loop runs and compiles faster than each of the parallel forms below.
def _first_reaching(totals: Array, needed: Array) -> Array:
    def search(method: str) -> Callable[[Array, Array], Array]:
        return jax.vmap(jax.vmap(functools.partial(jnp.searchsorted, method=method), 1, 1), 1, 1)

    return lax.platform_dependent(totals, needed, cpu=search("scan"), default=search("scan_unrolled"))


def _running_sums(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    def loop(rows: tuple[Array, ...]) -> tuple[Array, ...]:
        zeros = tuple(jnp.zeros_like(each[0]) for each in rows)
        return lax.scan(lambda totals, row: (jax.tree.map(lax.add, totals, row),) * 2, zeros, rows)[1]

    return lax.platform_dependent(arrays, cpu=loop, default=lambda rows: tuple(lax.cumsum(x, axis=0) for x in rows))


def _best_from_here(values: Array, category: Array | None) -> Array:
    """The greatest of each block's values and those of later blocks in its category. None are negative."""
    ends = None if category is None else (category != jnp.roll(category, -1))[:, None, None]

    def join(later: tuple[Array, Any], here: tuple[Array, Any]) -> tuple[Array, Any]:
        if here[1] is None:
            return jnp.maximum(later[0], here[0]), None
        return jnp.maximum(jnp.where(here[1], 0, later[0]), here[0]), later[1] | here[1]

    def loop(rows: Array, ends: Array | None) -> Array:
        def step(best: Array, row: tuple[Array, Any]) -> tuple[Array, Array]:
            return (join((best, False), row)[0],) * 2

        return lax.scan(step, jnp.zeros_like(rows[0]), (rows, ends), reverse=True)[1]

    def parallel(rows: Array, ends: Array | None) -> Array:
        if ends is None:
            return lax.cummax(rows, axis=0, reverse=True)
        return lax.associative_scan(join, (rows, ends), reverse=True)[0]

    return lax.platform_dependent(values, ends, cpu=loop, default=parallel)
