"""One pass over motion arrays of any size: kernels sum a tile at a time, and the host adds the tiles in float64."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.motion.baselines import zero_velocity
from mhad_jax.motion.inputs import on_accelerator
from mhad_jax.motion.metrics import mean_error, summed_error
from mhad_jax.numerics import float_dtype
from mhad_jax.progress import progress_bar
from mhad_jax.tiling import Placement, Rows, run_tiles

ZERO_VELOCITY = "zero_velocity_"
_SMALLEST_TILE_BYTES = 2**19
_LARGE_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class ErrorTotals:
    """By metric: the mean error at each (frame, joint) and, if asked for, at each (sequence, frame).

    Without `by_joint`, the table has one column, for all joints.
    """

    table: dict[str, np.ndarray]
    per_sequence: dict[str, np.ndarray]
    devices: int


def total_errors(
    arrays: dict[str, Any],
    metrics: tuple[str, ...],
    *,
    scale: float,
    joint_mask: np.ndarray | None,
    by_joint: bool,
    per_sequence: bool,
    float64: bool,
    across_processes: bool,
    progress: bool,
) -> ErrorTotals:
    """Scores `arrays["predictions"]`, times `scale`, and `arrays["observed"]` against `arrays["targets"]`."""
    count = len(arrays["targets"])
    dtype = np.dtype(np.float64) if float64 else float_dtype(*(array.dtype for array in arrays.values()))
    placement = Placement.local(float64=dtype == np.float64, across_processes=across_processes)
    in_place = all(map(on_accelerator, arrays.values())) and not (float64 or placement.across_processes)

    def score(*tiles: Array) -> dict[str, Any]:
        # A call for each number: compiled together, XLA would store the differences that they share.
        tile = dict(zip(arrays, tiles, strict=True))
        outputs: dict[str, Any] = {}
        for role, prefix in (("predictions", ""), ("observed", ZERO_VELOCITY)):
            for metric in metrics if role in tile else ():
                run = functools.partial(_tile_errors, metric, bool(prefix), tile[role], tile["targets"])
                table = run(joint_mask if metric == "pa_mpjpe" else None, "TK" if by_joint else "T")
                outputs[prefix + metric] = table, run(joint_mask, "NT") if per_sequence else None
        return outputs

    share = placement.share(count)
    large = progress and arrays["targets"].nbytes >= _LARGE_BYTES
    tables: dict[str, Any] = {}
    sequences: dict[str, list[np.ndarray]] = {}
    with (
        jax.enable_x64(dtype == np.float64),
        progress_bar(large, total=share.stop - share.start, unit=" sequences", desc="Scoring") as bar,
    ):
        if in_place:
            scaled = (a * scale if role == "predictions" and scale != 1 else a for role, a in arrays.items())
            outputs: Any = [(count, jax.device_get(score(*scaled)))]
        else:
            outputs = _over_tiles(score, arrays, dtype, scale, placement, cheap=metrics == ("mse",))
        for rows, output in outputs:
            for name, (table, errors) in output.items():
                tables[name] = tables.get(name, 0) + table.astype(np.float64)
                if per_sequence:
                    sequences.setdefault(name, []).append(errors[:rows])
            bar.update(rows)
    return ErrorTotals(
        {name: placement.concatenate(table[None]).sum(0) / count for name, table in tables.items()},
        {name: placement.concatenate(np.concatenate(parts)) for name, parts in sequences.items()},
        len(arrays["targets"].devices()) if in_place else placement.device_count,
    )


def _over_tiles(
    score: Any, arrays: dict[str, Any], dtype: np.dtype, scale: float, placement: Placement, cheap: bool
) -> Iterator[tuple[int, Any]]:
    sources = [
        Rows(np.asarray(array), dtype=dtype, scale=scale if role == "predictions" else 1)
        for role, array in arrays.items()
    ]
    sequence_bytes = math.prod(arrays["targets"].shape[1:]) * dtype.itemsize
    smallest = 2 ** max(0, (_SMALLEST_TILE_BYTES // sequence_bytes).bit_length() - 1) * len(placement.devices)
    # MSE alone is so quick that the cost of a call shows; other passes gain more from staying in cache.
    multiples = (256, 64, 16, 2) if cheap else (16, 2)
    sizes = [smallest * multiple for multiple in multiples] if len(sources[0]) > 16 * smallest else [smallest]
    return run_tiles(score, sources, sizes, placement)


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
