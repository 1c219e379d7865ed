"""The pass for metrics that give one value for each window, as those of sampled futures do."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.parallel.devices import Parcel, Placement, beside, own_settings, sent_to
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.core.parallel.tiling import Rows, map_rows
from mhad_jax.motion.inputs.masks import Coverage
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY, zero_velocity
from mhad_jax.motion.kernels.errors import Metric, sequence_values
from mhad_jax.motion.kernels.futures import Pool
from mhad_jax.motion.passes.totals import dtype_for, resident_among
from mhad_jax.motion.sampled import pool_of

_TILE_BYTES, _BUS_TILE_BYTES, _MOST_ROWS = 2**23, 2**26, 256


def window_values(
    inputs: Mapping[str, Sequences],
    metrics: tuple[Metric, ...],
    scale: float,
    coverage: Coverage,
    *,
    float64: bool,
    across_processes: bool,
) -> tuple[dict[str, np.ndarray], int]:
    """(N,) by name, zero velocity's included; and how many devices took part."""
    dtype, count = dtype_for(inputs, float64), inputs["targets"].shape[0]
    pooling = next((each for each in metrics if "pool" in each.takes), None)
    if resident := resident_among(inputs, dtype):
        with own_settings(float64=dtype == np.float64):
            arrays = {role: beside(resident.source, each.arranged) for role, each in inputs.items()}
            flags = None if coverage.flags is None else sent_to(resident.source, coverage.flags)
            return _of_whole_set(arrays, flags, metrics, pooling, scale).fetch(), len(resident.source.devices())

    placement = Placement.local(float64=dtype == np.float64, across_processes=across_processes)
    rows = {role: Rows(each.needed(role), dtype=dtype) for role, each in inputs.items()}
    rows["rows"] = Rows(np.arange(count, dtype=np.int32))
    shared: dict[str, Any] = {}
    if coverage.flags is not None:
        rows, shared = (
            (rows | {"mask": Rows(coverage.flags)}, {}) if coverage.varies else (rows, {"mask": coverage.flags})
        )
    room = _BUS_TILE_BYTES if placement.is_accelerated else _TILE_BYTES
    fitting = room // max(each.array[0].size * dtype.itemsize for each in rows.values())
    with placement.active(float64=dtype == np.float64):
        shared = jax.device_put(shared, placement.replicated)
        if pooling:
            whole = (rows[role].tile(0, count, count) for role in ("targets", "observed"))
            shared["pool"] = _pool(pooling, *jax.device_put((*whole, coverage.flags), placement.replicated))

        def score(*tiles: Array) -> dict[str, Array]:
            return _of_tile(dict(zip(rows, tiles, strict=True)) | shared, metrics, scale)

        tile = 2 ** (min(max(fitting, 1), _MOST_ROWS).bit_length() - 1)
        return map_rows(score, list(rows.values()), placement, tile=tile), placement.device_count


_pool = jax.jit(pool_of, static_argnums=0)


@functools.partial(jax.jit, static_argnames=("metrics", "pooling", "scale"))
@on_any_mesh()
def _of_whole_set(
    arrays: dict[str, Array], mask: Array | None, metrics: tuple[Metric, ...], pooling: Metric | None, scale: float
) -> Parcel:
    more = {"mask": mask, "rows": jax.numpy.arange(len(arrays["targets"]))}
    pool = {"pool": pool_of(pooling, arrays["targets"], arrays["observed"], mask)} if pooling else {}
    return Parcel.of(_of_tile(arrays | more | pool, metrics, scale))


@functools.partial(jax.jit, static_argnames=("metrics", "scale"))
def _of_tile(arrays: dict[str, Array], metrics: tuple[Metric, ...], scale: float) -> dict[str, Array]:
    targets, sources = arrays["targets"].astype(float), {}
    values: dict[str, Array] = {}
    more = {"pool": Pool(*arrays["pool"], arrays["rows"])} if "pool" in arrays else {}  # type: ignore[call-arg]
    if "predictions" in arrays:
        sources[""] = arrays["predictions"].astype(float) * scale
    if "observed" in arrays:
        sources[ZERO_VELOCITY] = zero_velocity(arrays["observed"].astype(float), targets.shape[1])
    for prefix, predictions in sources.items():
        for is_sampled in {each.is_sampled for each in metrics}:
            own = tuple(each for each in metrics if each.is_sampled == is_sampled)
            given = predictions[:, None] if is_sampled and predictions.ndim == 4 else predictions
            found = sequence_values(own, given, targets, arrays.get("mask"), **more)
            values |= {prefix + name: value for name, value in found.items()}
    return values
