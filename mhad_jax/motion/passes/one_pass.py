"""All of `evaluate`'s sums as one program, for accelerators, where memory traffic and transfers are the cost."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from mhad_jax.core.numerics import reduce_together
from mhad_jax.core.parallel.devices import Parcel
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.motion.inputs.layouts import Axes
from mhad_jax.motion.inputs.sequences import sample
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY, zero_velocity
from mhad_jax.motion.kernels.errors import Metric, joint_errors

_BLOCK = 16


class Wanted(NamedTuple):
    """What a pass is to add up. Predictions are multiplied by `scale` first."""

    metrics: tuple[Metric, ...]
    scale: float
    by_joint: bool
    per_sequence: bool


class PartSums(NamedTuple):
    """Of one metric: its sum at each (frame, joint), and at each (sequence, frame).

    Without `by_joint`, the first has one column, for all joints.
    """

    table: Any
    per_sequence: Any


def sources_of(arrays: dict[str, Any], wanted: Wanted) -> dict[str, tuple[Metric, str]]:
    """The metric and the role behind each number."""
    prefixes = {"predictions": "", "observed": ZERO_VELOCITY}
    return {prefixes[role] + m.name: (m, role) for role in prefixes if role in arrays for m in wanted.metrics}


@functools.partial(jax.jit, static_argnames=("axes", "wanted"))
@on_any_mesh()
def sum_and_sample(
    sources: dict[str, Array], joint_mask: Array | None, axes: tuple[tuple[str, Axes], ...], wanted: Wanted
) -> Parcel:
    """`sum_errors` of arrays as the caller holds them, and the samples that the checks need."""
    arrays = {role: own.arrange(sources[role]) for role, own in axes}
    samples = {role: sample(array, role).astype(float) for role, array in arrays.items()}
    return Parcel.of((_sums(*with_mask(arrays, joint_mask), wanted), samples))


@functools.partial(jax.jit, static_argnames="wanted")
def sum_errors(arrays: dict[str, Array], joint_mask: Array | None, wanted: Wanted) -> Parcel:
    """Sums by name, from (N, T, K, D) arrays by role. "mask" and "real" have a row for each sequence too."""
    return Parcel.of(_sums(arrays, joint_mask, wanted))


def with_mask(arrays: dict[str, Any], flags: Any) -> tuple[dict[str, Any], Any]:
    """A mask with a row for each sequence joins the arrays; one of joints alone stays apart."""
    return (arrays, flags) if flags is None or flags.shape[:2] == (1, 1) else (arrays | {"mask": flags}, None)


def _sums(arrays: dict[str, Array], joint_mask: Array | None, wanted: Wanted) -> dict[str, PartSums]:
    """XLA splits a long sum by padding its input, which it must then store. Sums over short blocks need no padding."""
    count = len(arrays["targets"])
    whole = count - count % _BLOCK
    parts = [
        _block_sums(
            {role: x[start:end].reshape(-1, size, *x.shape[1:]) for role, x in arrays.items()}, joint_mask, wanted
        )
        for start, end, size in ((0, whole, _BLOCK), (whole, count, count - whole))
        if start < end
    ]
    return {
        name: PartSums(
            sum(part[name].table.sum(0) for part in parts),
            jnp.concatenate([part[name].per_sequence for part in parts]) if wanted.per_sequence else None,
        )
        for name in parts[0]
    }


def _block_sums(blocks: dict[str, Array], joint_mask: Array | None, wanted: Wanted) -> dict[str, PartSums]:
    """From (blocks, rows, T, K, D), with a table for each block."""
    targets, names = blocks["targets"].astype(float), sources_of(blocks, wanted)
    frames = targets.shape[2]

    def predictions_of(role: str) -> Array:
        given = blocks[role].astype(float)
        return zero_velocity(given, frames) if role == "observed" else given * wanted.scale

    mask = blocks.get("mask", None if joint_mask is None else joint_mask.reshape(-1))
    errors = [joint_errors(metric, predictions_of(role), targets, mask) for metric, role in names.values()]
    if "real" in blocks:
        errors = [jnp.where(blocks["real"][..., None, None], each, 0) for each in errors]

    def summed(axis: int) -> list[Array]:
        return lax.optimization_barrier(reduce_together(errors, [0] * len(errors), [jnp.add] * len(errors), axis))

    if not wanted.per_sequence:
        tables = [table if wanted.by_joint else table.sum(2, keepdims=True) for table in summed(1)]
        return {name: PartSums(table, None) for name, table in zip(names, tables, strict=True)}
    if wanted.by_joint:  # Two sums need two kernels, which are to read the errors and not the inputs again.
        errors = lax.optimization_barrier(errors)
    by_sequence = summed(3)
    tables = summed(1) if wanted.by_joint else [each.sum(1)[..., None] for each in by_sequence]
    parts = zip(names, tables, by_sequence, strict=True)
    return {name: PartSums(table, rows.reshape(-1, frames)) for name, table, rows in parts}
