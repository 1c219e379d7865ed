"""One pass over motion arrays of any size, wherever they are. The host adds the parts up in float64."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.numerics import float_dtype
from mhad_jax.core.parallel.devices import Placement, beside, has_float64, on_accelerator, own_settings, sent_to
from mhad_jax.core.parallel.tiling import Rows, run_tiles
from mhad_jax.core.progress import progress_bar
from mhad_jax.motion.inputs import slips
from mhad_jax.motion.inputs.layouts import stated_axes
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.kernels.baselines import zero_velocity
from mhad_jax.motion.kernels.errors import mean_error, summed_error
from mhad_jax.motion.passes.one_pass import Sums, Wanted, sources_of, sum_and_sample, sum_errors

_SMALLEST_TILE_BYTES = 2**19
_LARGE_BYTES = 2**28
# Tile sizes, as multiples of the smallest. On a CPU, MSE alone is so quick that the cost of a call shows, while
# other passes gain more from staying in cache. A bus needs some 32 MiB at a time to reach its bandwidth.
_CHEAP_TILES, _CACHED_TILES, _BUS_TILES = (256, 64, 16, 2), (16, 2), (128, 16)


@dataclasses.dataclass(frozen=True)
class ErrorTotals:
    """By metric: the mean error at each (frame, joint) and, if asked for, at each (sequence, frame).

    Without `by_joint`, the table has one column, for all joints.
    """

    table: dict[str, np.ndarray]
    per_sequence: dict[str, np.ndarray]
    devices: int


def total_errors(
    inputs: Mapping[str, Sequences],
    wanted: Wanted,
    joint_mask: np.ndarray | None,
    check: Callable[[dict[str, np.ndarray]], None],
    *,
    float64: bool,
    across_processes: bool,
    progress: bool,
) -> ErrorTotals:
    """Scores the "predictions" and the last "observed" frame against the "targets". `check` gets their samples."""
    count = inputs["targets"].shape[0]
    dtype = np.dtype(np.float64) if float64 else float_dtype(*(each.source.dtype for each in inputs.values()))
    float64 = dtype == np.float64
    residents = [each for each in inputs.values() if on_accelerator(each.source)]
    if residents and (has_float64(residents[0].source) or not float64):
        resident = max(residents, key=lambda each: len(each.source.devices()))
        with own_settings(float64=float64):
            sums = _where_they_are(inputs, resident, wanted, joint_mask, check)
        return _added([(count, sums)], count, Placement(tuple(resident.source.devices())))

    check({role: slips.sample(each.array, role) for role, each in inputs.items()})
    placement = Placement.local(float64=float64, across_processes=across_processes)
    share, large = placement.share(count), progress and inputs["targets"].source.nbytes >= _LARGE_BYTES
    with (
        placement.active(float64=float64),
        progress_bar(large, total=share.stop - share.start, unit=" sequences", desc="Scoring") as bar,
    ):
        parts = []
        for part in _in_tiles(inputs, dtype, wanted, joint_mask, placement):
            parts.append(part)
            bar.update(part[0])
        if placement.is_accelerated:
            parts = [(rows, parcel.fetch()) for rows, parcel in jax.device_get(parts)]
    return _added(parts, count, placement)


def _where_they_are(
    inputs: Mapping[str, Sequences],
    resident: Sequences,
    wanted: Wanted,
    joint_mask: np.ndarray | None,
    check: Callable[[dict[str, np.ndarray]], None],
) -> dict[str, Sums]:
    sources, axes, host_samples = {}, {}, {}
    for role, each in inputs.items():
        source, axes[role] = each.source, each.axes
        if not on_accelerator(source):
            host_samples[role] = slips.sample(each.array, role)
            source = _needed(each, role)
            source = source.astype(source.dtype.newbyteorder("="), copy=False)
            source = source.astype(np.float64) if source.dtype.itemsize > 8 else source
            axes[role] = stated_axes(source.shape, "NTKD", each.name)
        split = axes[role].layout[0] == resident.axes.layout[0] == "N"
        sources[role] = beside(resident.source, source, split=split)
    mask = None if joint_mask is None else sent_to(resident.source, joint_mask)
    sums, samples = sum_and_sample(sources, mask, tuple(axes.items()), wanted).fetch()
    check(samples | host_samples)
    return sums


def _needed(sequences: Sequences, role: str) -> np.ndarray:
    return sequences.array[:, -1:] if role == "observed" else sequences.array


def _in_tiles(
    inputs: Mapping[str, Sequences], dtype: np.dtype, wanted: Wanted, joint_mask: Any, placement: Placement
) -> Iterator[tuple[int, Any]]:
    """Each tile's real rows and its sums; on an accelerator, as a parcel that is still there."""
    if placement.is_accelerated:
        multiples: tuple[int, ...] = _BUS_TILES
        joint_mask, scale = jax.device_put(joint_mask, placement.replicated), 1.0
    else:
        multiples, scale = _CHEAP_TILES if wanted.metrics == ("mse",) else _CACHED_TILES, wanted.scale
    sources = [Rows(_needed(x, role), None, dtype, scale if role == "predictions" else 1) for role, x in inputs.items()]
    sequence_bytes = math.prod(inputs["targets"].shape[1:]) * dtype.itemsize
    smallest = 2 ** max(0, (_SMALLEST_TILE_BYTES // sequence_bytes).bit_length() - 1) * len(placement.devices)
    sizes = [smallest * multiple for multiple in multiples] if len(sources[0]) > 16 * smallest else [smallest]

    def score(*tiles: Array) -> Any:
        by_role = dict(zip(inputs, tiles, strict=True))
        return (sum_errors if placement.is_accelerated else _sum_one_by_one)(by_role, joint_mask, wanted)

    return run_tiles(score, sources, sizes, placement, fetch=not placement.is_accelerated)


def _sum_one_by_one(tiles: dict[str, Array], joint_mask: np.ndarray | None, wanted: Wanted) -> dict[str, Sums]:
    """A call for each number: compiled together for a CPU, they would store the differences that they share."""
    sums = {}
    for name, (metric, role) in sources_of(tiles, wanted).items():
        run = functools.partial(_tile_errors, metric, role == "observed", tiles[role], tiles["targets"])
        table = run(joint_mask if metric == "pa_mpjpe" else None, "TK" if wanted.by_joint else "T")
        sums[name] = Sums(table, run(joint_mask, "NT") if wanted.per_sequence else None)
    return sums


@functools.partial(jax.jit, static_argnames=("metric", "is_observed", "kept"))
def _tile_errors(
    metric: str, is_observed: bool, source: Array, targets: Array, joint_mask: Array | None, kept: str
) -> Array:
    """`kept` names the axes of the output. Rows of padding are zero on both sides, so they add no error."""
    predictions = zero_velocity(source, targets.shape[1]) if is_observed else source
    if kept == "NT":
        return mean_error(metric, predictions, targets, joint_mask, "frame")
    if kept == "TK":
        return summed_error(metric, predictions, targets, joint_mask, (-3,))
    return summed_error(metric, predictions, targets, joint_mask, (-3, -1))[:, None] / targets.shape[2]


def _added(parts: Iterable[tuple[int, dict[str, Sums]]], count: int, placement: Placement) -> ErrorTotals:
    tables: dict[str, Any] = {}
    sequences: dict[str, list[np.ndarray]] = {}
    for rows, part in parts:
        for name, sums in part.items():
            tables[name] = tables.get(name, 0) + sums.table.astype(np.float64)
            if sums.per_sequence is not None:
                sequences.setdefault(name, []).append(sums.per_sequence[:rows])
    return ErrorTotals(
        {name: placement.concatenate(table[None]).sum(0) / count for name, table in tables.items()},
        {name: placement.concatenate(np.concatenate(each)) for name, each in sequences.items()},
        placement.device_count,
    )
