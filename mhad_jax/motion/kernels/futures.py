"""Distances between sampled futures and true ones. `motion/sampled.py` has the definitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import fence, safe_sqrt, take

_RELATIVE_ERROR = 3e-6
_NEIGHBOURS_AT_ONCE, _VALUES_AT_ONCE = 32, 2**27


class Pool(NamedTuple):
    """All windows of a set, and the `rows` among them whose samples are being scored."""

    targets: Float[Array, "M T K D"]
    last_observed: Float[Array, "M 1 K D"]
    rows: Int[Array, " N"]


def best_errors(samples: Array, true: Array, joint_mask: Array | None) -> dict[str, Array]:
    distances = _norm(_flat(samples) - _flat(true)[..., None, :, :])
    if joint_mask is None:
        by_sample: tuple[Array, ...] = distances.mean(-1), distances[..., -1]
    else:
        counts = _flags(joint_mask).any(-1)[..., None, :]
        is_last = counts & (lax.cumsum(counts.astype(jnp.int32), counts.ndim - 1, reverse=True) == 1)
        by_sample = tuple((distances * each).sum(-1) / each.sum(-1) for each in (counts, is_last))
    # A NaN in any sample is to show, and on a CPU a minimum may pass over it.
    poison = 0 * lax.stop_gradient(distances.sum((-2, -1)))
    return {"ade": by_sample[0].min(-1) + poison, "fde": by_sample[1].min(-1) + poison}


def diversity(samples: Array, true: Array, joint_mask: Array | None) -> Array:
    _flags(joint_mask)
    *batch, count = samples.shape[:-3]
    rows = samples.reshape(-1, count, np.prod(samples.shape[-3:]))
    if count == 1 or not len(rows):
        return 0 * rows.sum((1, 2)).reshape(batch)
    total = lax.platform_dependent(rows, cpu=_pair_totals_by_products, default=jax.vmap(_pair_total))
    return (total / (count * (count - 1))).reshape(batch)


def _pair_total(rows: Array) -> Array:
    return _norm(rows[:, None] - rows[None]).sum()


def _pair_totals_by_products(windows: Array) -> Array:
    """Products are several times quicker, but cancel where samples nearly coincide. Such windows are done again."""

    def one(rows: Array) -> Array:
        centred = rows - rows[:1]
        products = jnp.matmul(centred, centred.T, precision="highest")
        sizes = products.diagonal()[:, None] + products.diagonal()[None]
        distances, noise = safe_sqrt(jnp.maximum(sizes - 2 * products, 0)), 4 * jnp.finfo(rows.dtype).eps * sizes
        doubt = jnp.where(np.eye(len(rows), dtype=bool), 0, jnp.sqrt(jnp.square(distances) + noise) - distances).sum()
        return lax.cond(doubt <= _RELATIVE_ERROR * distances.sum(), lambda _: distances.sum(), _pair_total, rows)

    return lax.map(one, windows)


def multimodal_errors(
    samples: Array, true: Array, joint_mask: Array | None, pool: Pool, multimodal_threshold: float
) -> dict[str, Array]:
    _flags(joint_mask)
    futures, starts = _flat(pool.targets).astype(samples.dtype), _flat(pool.last_observed)[:, 0]
    size = len(futures)

    def neighbours(row: Array) -> tuple[Array, Array]:
        gaps = _norm(starts - starts[row][None])
        return (gaps < multimodal_threshold) | (jnp.arange(size) == row), 0 * gaps[row]

    def against_all(window: tuple[Array, Array]) -> Array:
        own, row = window
        is_near, poison = neighbours(row)
        return jnp.where(is_near[None], _best_against(own, futures[row], futures), 0).sum(1) / is_near.sum() + poison

    def against_neighbours(window: tuple[Array, Array]) -> tuple[Array, Array]:
        own, row = window
        is_near, poison = neighbours(row)
        count, step = is_near.sum(dtype=jnp.int32), _NEIGHBOURS_AT_ONCE
        (listed,) = jnp.nonzero(is_near, size=size + step, fill_value=0)

        def add(turn: Array, totals: Array) -> Array:
            errors = _best_against(own, futures[row], take(futures, lax.dynamic_slice(listed, (turn * step,), (step,))))
            return totals + jnp.where(turn * step + np.arange(step)[None] < count, errors, 0).sum(1)

        turns = jnp.where(count == 1, 0, -(-count // step))
        return lax.fori_loop(0, turns, add, jnp.zeros(2, own.dtype)) / count + poison, count == 1

    def on_cpu() -> Array:
        errors, is_alone = lax.map(against_neighbours, windows)
        own = best_errors(samples, true, None)  # All that a window with no neighbour needs.
        return errors + jnp.where(is_alone[:, None], jnp.stack([own["ade"], own["fde"]], 1), 0)

    windows, at_once = (
        (_flat(samples), pool.rows),
        _VALUES_AT_ONCE // (futures.size + size * np.prod(samples.shape[1:3])),
    )
    errors = lax.platform_dependent(
        cpu=on_cpu,
        default=lambda: lax.map(against_all, windows, batch_size=max(1, min(int(at_once), len(samples)))),
    )
    return {"mmade": errors[:, 0], "mmfde": errors[:, 1]}


def _best_against(samples: Array, centre: Array, futures: Array) -> Array:
    """(2, J): ADE and FDE of (S, T, F) samples against (J, T, F) futures.

    Products around `centre` only choose the best sample. Its distance is then taken directly, so nothing cancels.
    """
    own, others = samples - centre[None], futures - centre[None]
    products = jnp.einsum("stf,jtf->tsj", own, others, precision="highest")
    sizes = fence(jnp.square(own).sum(-1)).T[:, :, None] + fence(jnp.square(others).sum(-1)).T[:, None]
    rough = jnp.sqrt(jnp.maximum(sizes - 2 * products, 0)).sum(0)
    on_average = _norm(take(samples, rough.argmin(0)) - futures).mean(-1)
    at_last = _norm(samples[:, None, -1] - futures[None, :, -1]).min(0)
    return jnp.stack([on_average, at_last]) + 0 * rough.sum(0)[None]


def _flags(joint_mask: Array | None) -> Array:
    if joint_mask is not None and joint_mask.dtype != bool:
        raise InputError("the metrics of sampled futures take a joint_mask of flags, and not of weights")
    return joint_mask  # type: ignore[return-value]


def _flat(poses: Array) -> Array:
    return poses.reshape(*poses.shape[:-2], poses.shape[-2] * poses.shape[-1])


def _norm(differences: Array) -> Array:
    return safe_sqrt(fence(jnp.square(differences).sum(-1)))
