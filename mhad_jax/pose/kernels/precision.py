"""Interpolated precision, recall and their summaries, as COCO defines them.

Results are in order of score along axis 0. Where there are no people to find, values are NaN.

Results are walked in short blocks, side by side, so running totals are stored only for each block.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped, UInt32

from mhad_jax.numerics import ratio
from mhad_jax.pose.protocol import AREA_NAMES, RECALL_LEVELS, SPACING, Protocol

_BLOCK = 8
_PERCENTS = np.arange(101, dtype=np.int32)
# linspace puts ten levels, such as 0.35000000000000003, just above the fraction that they stand for.
_ROUNDED_UP = np.greater(RECALL_LEVELS, _PERCENTS / 100)


class Curves(NamedTuple):
    """Precision at 101 levels of recall, final recall, and the result that first reaches each level.

    For a level that is never reached, `reached_at` lies past the last result.
    """

    precision: Float[Array, "*lanes 101"]
    recall: Float[Array, "*lanes"]
    reached_at: Int[Array, "*lanes 101"]


class _Results(NamedTuple):
    found: Array
    false: Array
    weights: Array | None
    unlisted: Array | None

    def counts(self, bits: np.ndarray) -> tuple[Array, ...]:
        """What each result adds to the true and the false positives of each lane."""
        weights = np.int32(1) if self.weights is None else self.weights
        lanes = jnp.expand_dims(bits, tuple(range(self.found.ndim - bits.ndim)))
        return tuple(jnp.where((each & lanes) != 0, weights, np.int32(0)) for each in (self.found, self.false))


@jax.jit
def precision_recall(
    true_positive: Shaped[ArrayLike, " N"], false_positive: Shaped[ArrayLike, " N"], people: Int[ArrayLike, ""]
) -> tuple[Float[Array, " 101"], Float[Array, ""]]:
    """Interpolated precision and final recall, for results in order of score. AP is the former's mean.

    A result that is neither kind of positive is ignored.
    """
    found, false = (jnp.asarray(x, bool).astype(jnp.uint32) for x in (true_positive, false_positive))
    curves = lane_curves(found, false, jnp.asarray(people, jnp.int32)[None], np.ones((1, 1), np.uint32))
    return curves.precision[0, 0], curves.recall[0, 0]


def lane_curves(
    found: UInt32[Array, " N"],
    false: UInt32[Array, " N"],
    people: Int[Array, " A"],
    bits: np.ndarray,
    unlisted: Int[Array, "N A"] | None = None,
    weights: Int[Array, " N"] | None = None,
) -> Curves:
    """The curves of the (A, T) lanes in `bits`, from the lanes where each result is true or false positive.

    Results that match nobody in any lane may be left out: `unlisted` then counts, for each area
    range, the false positives among them that rank above each listed result. A result with a
    weight counts that many times.
    """
    blocks = jax.tree.map(_in_blocks, _Results(found, false, weights, None))
    if unlisted is not None:
        blocks = blocks._replace(unlisted=_in_blocks(unlisted, "edge"))
    hits, misses = (counts.sum(0, dtype=jnp.int32) for counts in blocks.counts(bits))
    hits_after, misses_after = _running(hits, jnp.add, lax.cumsum), _running(misses, jnp.add, lax.cumsum)
    starts = hits_after - hits, misses_after - misses
    best_from = _running(_walk(blocks, starts, bits, 0)[0], jnp.maximum, lax.cummax, reverse=True)

    # A level's precision is the best in the rest of the block that reaches it, or in any later block.
    needed = jnp.broadcast_to(jax.vmap(_hits_needed, out_axes=1)(people)[..., None], (len(_PERCENTS), *bits.shape))
    block = jax.vmap(jax.vmap(jnp.searchsorted, 1, 1), 1, 1)(hits_after, needed)
    reaching = jax.tree.map(lambda rows: jnp.take_along_axis(rows, block[None], 1, mode="clip"), blocks)
    best, short = _walk(reaching, tuple(jnp.take_along_axis(x, block, 0, mode="clip") for x in starts), bits, needed)
    precision = jnp.maximum(best, jnp.take_along_axis(best_from, block + 1, 0, mode="fill", fill_value=0))
    return Curves(
        jnp.where(people[:, None, None] == 0, jnp.nan, jnp.moveaxis(precision, 0, -1)),
        ratio(hits_after[-1].astype(float), people[:, None].astype(float)),
        jnp.moveaxis(block * _BLOCK + short, 0, -1),
    )


@functools.partial(jax.jit, static_argnames="protocol")
def summaries(
    precision: Float[Array, "C A T 101"], recall: Float[Array, "C A T"], protocol: Protocol
) -> dict[str, Array]:
    """COCO's ten figures (fewer, given fewer area ranges), over the categories that have people."""
    figures = {}
    for name, values in (("ap", precision.mean(-1)), ("ar", recall)):
        known = ~jnp.isnan(values)
        table = ratio(jnp.where(known, values, 0).sum(0), known.sum(0).astype(values.dtype))
        figures[name] = table[0].mean()
        for percent in (50, 75):
            at = np.flatnonzero(np.isclose(protocol.thresholds, percent / 100, rtol=0, atol=1e-12))
            figures[f"{name}{percent}"] = table[0, at[0]] if len(at) else jnp.full_like(table[0, 0], jnp.nan)
        for area in range(1, len(table)):
            figures[f"{name}_{AREA_NAMES[area]}"] = table[area].mean()
    return figures


def _in_blocks(values: Array, padding: str = "constant") -> Array:
    """(_BLOCK, blocks, 1 or A, 1), which broadcasts against the lanes."""
    rows = values if values.ndim == 2 else values[:, None]
    rows = jnp.pad(rows, ((0, -len(rows) % _BLOCK if len(rows) else _BLOCK), (0, 0)), padding)
    return rows.reshape(-1, _BLOCK, rows.shape[1], 1).swapaxes(0, 1)


def _walk(blocks: _Results, starts: tuple[Array, ...], bits: np.ndarray, needed: Array | int) -> tuple[Array, ...]:
    """In each block: the best precision once there are `needed` hits, and how many results come before that."""

    def step(state: tuple[Array, ...], results: _Results) -> tuple[tuple[Array, ...], None]:
        hits, misses, best, short = state
        hit, miss = results.counts(bits)
        hits, misses = hits + hit, misses + miss
        ranked = hits + misses if results.unlisted is None else hits + misses + results.unlisted
        precision = jnp.where(hits < needed, 0, hits.astype(float) / (ranked.astype(float) + SPACING))
        return (hits, misses, jnp.maximum(best, precision), short + (hits < needed)), None

    start = *starts, jnp.zeros_like(starts[0], float), jnp.zeros_like(starts[0])
    return lax.scan(step, start, blocks, unroll=True)[0][2:]


def _hits_needed(people: Int[Array, ""]) -> Int[Array, " 101"]:
    """The fewest hits whose float64 recall reaches each level; in integers, so that float32 agrees."""
    hundreds, rest = jnp.divmod(people, 100)
    whole, fraction = jnp.divmod(_PERCENTS * rest, 100)
    return hundreds * _PERCENTS + whole + ((fraction > 0) | _ROUNDED_UP)


def _running(values: Array, combine: Callable, parallel: Callable, reverse: bool = False) -> Array:
    """A cumulative reduction of non-negative values: on CPU a plain loop runs and compiles faster."""

    def loop(rows: Array) -> Array:
        return lax.scan(lambda a, b: (combine(a, b),) * 2, jnp.zeros_like(rows[0]), rows, reverse=reverse)[1]

    return lax.platform_dependent(values, cpu=loop, default=functools.partial(parallel, axis=0, reverse=reverse))
