"""Interpolated precision, recall and their summaries, as COCO defines them.

Results are in order of score along axis 0. Where there are no people to find, values are NaN.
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
from mhad_jax.pose.matching import in_lanes
from mhad_jax.pose.protocol import AREA_NAMES, RECALL_LEVELS, SPACING, Protocol

_PERCENTS = np.arange(101, dtype=np.int32)
# linspace puts ten levels, such as 0.35000000000000003, just above the fraction that they stand for.
_ROUNDED_UP = np.greater(RECALL_LEVELS, _PERCENTS / 100)


class Curves(NamedTuple):
    """Precision at 101 levels of recall, final recall, and the result that first reaches each level."""

    precision: Float[Array, "*lanes 101"]
    recall: Float[Array, "*lanes"]
    reached_at: Int[Array, "*lanes 101"]


@jax.jit
def precision_recall(
    true_positive: Shaped[ArrayLike, " N"], false_positive: Shaped[ArrayLike, " N"], people: Int[ArrayLike, ""]
) -> tuple[Float[Array, " 101"], Float[Array, ""]]:
    """Interpolated precision and final recall, for results in order of score. AP is the former's mean.

    A result that is neither kind of positive is ignored.
    """
    hits, misses = (jnp.pad(jnp.asarray(x, jnp.int32), (0, 1))[:, None] for x in (true_positive, false_positive))
    curves = _curves(_running_sum(hits), _running_sum(misses), jnp.asarray(people, jnp.int32)[None])
    return curves.precision[0], curves.recall[0]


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

    def so_far(lanes: Array) -> Array:
        counts = in_lanes(lanes, bits.ravel()).astype(jnp.int32)
        return _running_sum(counts if weights is None else counts * weights[:, None])

    misses = so_far(false)
    if unlisted is not None:
        misses += jnp.repeat(unlisted, bits.shape[1], axis=1)
    curves = _curves(so_far(found), misses, jnp.repeat(people, bits.shape[1]))
    return jax.tree.map(lambda leaf: leaf.reshape(bits.shape + leaf.shape[1:]), curves)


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


def _curves(hits: Int[Array, "N L"], misses: Int[Array, "N L"], people: Int[Array, " L"]) -> Curves:
    precision = hits.astype(float) / ((misses + hits).astype(float) + SPACING)
    best_from_here = _running(precision, jnp.maximum, lax.cummax, reverse=True)
    reached_at = jax.vmap(jnp.searchsorted, (1, 0))(hits, jax.vmap(_hits_needed)(people))
    sampled = jnp.take_along_axis(best_from_here, reached_at.T, axis=0, mode="fill", fill_value=0).T
    return Curves(
        jnp.where(people[:, None] == 0, jnp.nan, sampled),
        ratio(hits[-1].astype(float), people.astype(float)),
        reached_at,
    )


def _hits_needed(people: Int[Array, ""]) -> Int[Array, " 101"]:
    """The fewest hits whose float64 recall reaches each level; in integers, so that float32 agrees."""
    hundreds, rest = jnp.divmod(people, 100)
    whole, fraction = jnp.divmod(_PERCENTS * rest, 100)
    return hundreds * _PERCENTS + whole + ((fraction > 0) | _ROUNDED_UP)


def _running_sum(counts: Array) -> Array:
    return _running(counts, jnp.add, lax.cumsum)


def _running(values: Array, combine: Callable, parallel: Callable, reverse: bool = False) -> Array:
    """A cumulative reduction of non-negative values: on CPU a plain loop runs and compiles faster."""

    def loop(rows: Array) -> Array:
        return lax.scan(lambda a, b: (combine(a, b),) * 2, jnp.zeros_like(rows[0]), rows, reverse=reverse)[1]

    return lax.platform_dependent(values, cpu=loop, default=functools.partial(parallel, axis=0, reverse=reverse))
