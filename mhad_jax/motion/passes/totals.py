"""One pass over motion arrays of any size, wherever they are. The host adds the parts up in float64."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.numerics import float_dtype
from mhad_jax.core.parallel.devices import Placement, beside, has_float64, on_accelerator, own_settings, sent_to
from mhad_jax.core.parallel.tiling import Rows, Shifted, run_tiles
from mhad_jax.core.progress import progress_bar
from mhad_jax.io.arrays import in_native_type
from mhad_jax.motion.inputs.layouts import stated_axes
from mhad_jax.motion.inputs.masks import Coverage
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.kernels.baselines import zero_velocity
from mhad_jax.motion.kernels.errors import Metric, summed_error
from mhad_jax.motion.passes.one_pass import PartSums, Wanted, sources_of, sum_and_sample, sum_errors, with_mask

_SMALLEST_TILE_BYTES = 2**19
_LARGE_BYTES = 2**28
_LONGEST_PLAIN_SUM = 32  # XLA splits a longer one, and stores its terms to do so.
# Tile sizes, as multiples of the smallest. On a CPU, MSE alone is so quick that the cost of a call shows, while
# other passes gain more from staying in cache. A bus is busiest with several mid-sized uploads at once.
_CHEAP_TILES, _CACHED_TILES, _BUS_TILES = (256, 64, 16, 2), (16, 2), (64, 16)


@dataclasses.dataclass(frozen=True)
class ErrorTotals:
    """By metric: the sum at each (frame, joint) and, if asked for, at each (sequence, frame).

    Without `by_joint`, the table has one column, for all joints.
    """

    table: dict[str, np.ndarray]
    per_sequence: dict[str, np.ndarray]
    devices: int


def total_errors(
    inputs: Mapping[str, Sequences],
    wanted: Wanted,
    coverage: Coverage,
    check: Callable[[dict[str, np.ndarray]], None],
    *,
    float64: bool,
    across_processes: bool,
    progress: bool,
) -> ErrorTotals:
    """Scores the "predictions" and the last "observed" frame against the "targets". `check` gets their samples."""
    count = inputs["targets"].shape[0]
    dtype = dtype_for(inputs, float64)
    float64 = dtype == np.float64
    if resident := resident_among(inputs, dtype):
        with own_settings(float64=float64):
            sums = _where_they_are(inputs, resident, wanted, coverage.flags, check)
        return _added([(count, sums)], Placement(tuple(resident.source.devices())))

    check({role: each.sample(role) for role, each in inputs.items()})
    placement = Placement.local(float64=float64, across_processes=across_processes)
    share, large = placement.share(count), progress and inputs["targets"].source.nbytes >= _LARGE_BYTES
    with (
        placement.active(float64=float64),
        progress_bar(large, total=share.stop - share.start, unit=" sequences", desc="Scoring") as bar,
    ):
        parts = []
        for part in _in_tiles(inputs, dtype, wanted, coverage.flags, placement):
            parts.append(part)
            bar.update(part[0])
        if placement.is_accelerated:
            parts = [(rows, parcel.fetch()) for rows, parcel in jax.device_get(parts)]
    return _added(parts, placement)


def dtype_for(inputs: Mapping[str, Sequences], float64: bool) -> np.dtype:
    return np.dtype(np.float64) if float64 else float_dtype(*(each.source.dtype for each in inputs.values()))


def resident_among(inputs: Mapping[str, Sequences], dtype: np.dtype) -> Sequences | None:
    """The input that lies on the most accelerators, if they can compute in `dtype`."""
    able = (x for x in inputs.values() if on_accelerator(x.source) and (has_float64(x.source) or dtype != np.float64))
    return max(able, key=lambda each: len(each.source.devices()), default=None)


def _where_they_are(
    inputs: Mapping[str, Sequences],
    resident: Sequences,
    wanted: Wanted,
    joint_mask: np.ndarray | None,
    check: Callable[[dict[str, np.ndarray]], None],
) -> dict[str, PartSums]:
    sources, axes, host_samples = {}, {}, {}
    for role, each in inputs.items():
        source, axes[role] = each.source, each.axes
        if not on_accelerator(source):
            host_samples[role] = each.sample(role)
            source = in_native_type(each.needed(role))
            axes[role] = stated_axes(source.shape, "NTKD", each.name)
        split = axes[role].layout[0] == resident.axes.layout[0] == "N"
        sources[role] = beside(resident.source, source, split=split)
    mask = None if joint_mask is None else sent_to(resident.source, joint_mask)
    sums, samples = sum_and_sample(sources, mask, tuple(axes.items()), wanted).fetch()
    check(samples | host_samples)
    return sums


def _in_tiles(
    inputs: Mapping[str, Sequences], dtype: np.dtype, wanted: Wanted, flags: Any, placement: Placement
) -> Iterator[tuple[int, Any]]:
    """Each tile's real rows and its sums; on an accelerator, as a parcel that is still there."""
    arrays, joint_mask = with_mask({role: each.needed(role) for role, each in inputs.items()}, flags)
    is_cheap = flags is None and all(each.total and not each.is_root_relative for each in wanted.metrics)
    if placement.is_accelerated:
        multiples: tuple[int, ...] = _BUS_TILES
        joint_mask, scale = jax.device_put(joint_mask, placement.replicated), 1.0
    else:
        multiples, scale = _CHEAP_TILES if is_cheap else _CACHED_TILES, wanted.scale
    sources = [
        Rows(x) if role == "mask" else Rows(x, None, dtype, scale if role == "predictions" else 1)
        for role, x in arrays.items()
    ]
    sequence_bytes = math.prod(inputs["targets"].shape[1:]) * dtype.itemsize
    smallest = 2 ** max(0, (_SMALLEST_TILE_BYTES // sequence_bytes).bit_length() - 1) * len(placement.devices)
    sizes = [smallest * multiple for multiple in multiples] if len(sources[0]) > 16 * smallest else [smallest]

    def score(*tiles: Array) -> Any:
        by_role = dict(zip([*arrays, "real"], tiles, strict=False))
        return (sum_errors if placement.is_accelerated else _sum_one_by_one)(by_role, joint_mask, wanted)

    fetch = not placement.is_accelerated
    return run_tiles(
        score,
        sources,
        sizes,
        placement,
        fetch,
        marks_padding=True,
        takes_shifted=_suits_own_loops(arrays["targets"], wanted),
    )


def _suits_own_loops(targets: Any, wanted: Wanted) -> bool:
    return not wanted.by_joint and max(targets.shape[2:]) <= _LONGEST_PLAIN_SUM


def _sum_one_by_one(tiles: dict[str, Array], joint_mask: np.ndarray | None, wanted: Wanted) -> dict[str, PartSums]:
    """A call for each number: compiled together for a CPU, they would store the differences that they share."""
    sums, mask = {}, tiles.get("mask", joint_mask)
    program = _by_own_loops if _suits_own_loops(tiles["targets"], wanted) else _by_library
    for name, (metric, role) in sources_of(tiles, wanted).items():
        arguments = metric, role == "observed", tiles[role], tiles["targets"], tiles.get("real")
        # A mask slows the sum down, and the columns of masked joints are dropped later anyway.
        needed = None if mask is joint_mask and metric.keeps_joints_apart else mask
        table = program(*arguments, needed, "TK" if wanted.by_joint else "T")
        sums[name] = PartSums(table, program(*arguments, mask, "NT") if wanted.per_sequence else None)
    return sums


def _tile_errors(
    metric: Metric,
    is_observed: bool,
    source: Any,
    targets: Any,
    real: Array | None,
    mask: Array | None,
    kept: str,
    *,
    by_row: bool = False,
) -> Array:
    """`kept` names the axes of the output. `real` is false for padding, in a tile that may have some."""
    source, targets = (each.tile() if isinstance(each, Shifted) else each for each in (source, targets))
    predictions = zero_velocity(source, targets.shape[1]) if is_observed else source
    over_joints = () if kept == "TK" else (-1,)
    if not (by_row or real is not None or kept == "NT"):
        sums = summed_error(metric, predictions, targets, mask, (-3, *over_joints))
    else:
        sums = summed_error(metric, predictions, targets, mask, over_joints)
        if kept != "NT":
            sums = (sums if real is None else jnp.where(jnp.expand_dims(real, range(1, sums.ndim)), sums, 0)).sum(0)
    return sums[:, None] if kept == "T" else sums


_jit = functools.partial(jax.jit, static_argnames=("metric", "is_observed", "kept"))
_by_library = _jit(_tile_errors)
# XLA's library of reductions needs its input stored, shifted tiles included. XLA's own loops read it in place.
_by_own_loops = _jit(
    functools.partial(_tile_errors, by_row=True), compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""}
)


def _added(parts: Iterable[tuple[int, dict[str, PartSums]]], placement: Placement) -> ErrorTotals:
    tables: dict[str, Any] = {}
    sequences: dict[str, list[np.ndarray]] = {}
    for rows, part in parts:
        for name, sums in part.items():
            tables[name] = tables.get(name, 0) + sums.table.astype(np.float64)
            if sums.per_sequence is not None:
                sequences.setdefault(name, []).append(sums.per_sequence[:rows])
    return ErrorTotals(
        {name: placement.concatenate(table[None]).sum(0) for name, table in tables.items()},
        {name: placement.concatenate(np.concatenate(each)) for name, each in sequences.items()},
        placement.device_count,
    )
