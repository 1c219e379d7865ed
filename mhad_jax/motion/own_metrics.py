"""What `evaluate` finds out about a user's metric before it trusts it."""

import dataclasses
import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.motion.inputs.masks import Coverage
from mhad_jax.motion.kernels.errors import Metric, counted, joint_errors, sequence_values

_PROBED_ROWS = 8


def vetted(metric: Metric, coverage: Coverage, coordinates: int) -> Metric:
    """With the hash of its program: a function may read a threshold from outside, which `jit` would not see change."""
    if "pool" in metric.takes:
        return metric
    true = jax.ShapeDtypeStruct((1, *coverage.shape[1:], coordinates), np.float64)
    predicted = true.update(shape=(1, 2, *true.shape[1:])) if metric.is_sampled else true
    mask = None if coverage.flags is None else jax.ShapeDtypeStruct(true.shape[:-1], bool)
    with on_host():
        try:
            text = jax.jit(functools.partial(_values, metric)).lower(predicted, true, mask).as_text()
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise InputError(
                f"the metric {metric.name!r} runs under `jit`, so write it with jax.numpy, and not with NumPy or `if`"
            ) from error
        metric = dataclasses.replace(metric, program=hashlib.sha256(text.encode()).hexdigest())
        if coverage.flags is not None and metric.keeps_joints_apart and _sees_masked(metric, coverage, coordinates):
            raise InputError(
                f"the metric {metric.name!r} mixes joints or frames, so masked ones would change it; "
                'give it takes=("joint_mask",) or a `lag`, and leave them out in its kernel'
            )
    return metric


def _values(metric: Metric, predicted: Array, true: Array, mask: Array | None) -> Array:
    if metric.axes:
        return joint_errors(metric, predicted, true, mask)
    return sequence_values((metric,), predicted, true, mask)[metric.name]


def _sees_masked(metric: Metric, coverage: Coverage, coordinates: int) -> bool:
    """Tries some of the mask's rows on random poses."""
    count, frames, joints = coverage.shape
    flags = np.broadcast_to(np.asarray(coverage.flags), (count if coverage.varies else 1, frames, joints))
    partial = np.flatnonzero(flags.any((1, 2)) & ~flags.all((1, 2)))
    if not len(partial):
        return False
    mask = flags[partial[np.arange(_PROBED_ROWS) * len(partial) // _PROBED_ROWS]]
    return bool(_differs(metric, *np.random.default_rng(0).random((2, *mask.shape, coordinates)), mask))


@functools.partial(jax.jit, static_argnames="metric")
def _differs(metric: Metric, predicted: Array, true: Array, mask: Array) -> Array:
    masked, whole = (joint_errors(metric, predicted, true, each) for each in (mask, None))
    return (counted(metric, mask, mask.shape) & ~jnp.isclose(masked, whole, equal_nan=True)).any()
