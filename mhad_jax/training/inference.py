"""Running a model on any number of windows."""

import functools
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array

from mhad_jax import motion
from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, aligned, map_rows
from mhad_jax.data.skeleton import JOINTS
from mhad_jax.data.windows import OBSERVED_FRAMES, Windows
from mhad_jax.models import MotionModel
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, state_unit
from mhad_jax.motion.inputs.units import prediction_scale

_FEW_WINDOWS, _WINDOWS_PER_TILE = 128, 1024


def predict(model: MotionModel, observed: Any, *, unit: str | None = None, layout: str | None = None) -> np.ndarray:
    """The next 15 frames, (N, 15, 20, 3), after the last 15 of `observed`, an array or a file's path.

    Input is in metres unless `unit` is "cm" or "mm"; predictions are in the same unit.
    """
    given, scale = Sequences.of(observed, "observed", layout), prediction_scale("m", unit)
    shape = given.shape
    if shape[1] < OBSERVED_FRAMES or shape[2:] != (len(JOINTS), 3):
        raise InputError(
            f"{given.name}: a model needs shape (N, {OBSERVED_FRAMES} or more, {len(JOINTS)}, 3); got {shape}"
        )
    given.check_finite(slice(-OBSERVED_FRAMES, None))
    if unit is None:
        check_metres(given.array[:, -1], given.name, state_unit("unit"))
    placement = Placement.local()
    definition, state = nnx.split(in_evaluation_mode(model))
    rows = Rows(given.array[:, -OBSERVED_FRAMES:], dtype=np.dtype(np.float32), scale=scale)
    with placement.active(float64=False):
        state = jax.device_put(state, placement.replicated)
        predictions = map_rows(
            _predict,
            [rows],
            placement,
            definition,
            state,
            tile=_FEW_WINDOWS if len(rows) <= 4 * _FEW_WINDOWS else _WINDOWS_PER_TILE,
        )
    given.check_unchanged()
    return aligned(predictions if scale == 1 else predictions / np.float32(scale))


def in_evaluation_mode(model: nnx.Module) -> nnx.Module:
    """A copy without dropout, whose batch norm uses its running averages."""
    copy = nnx.clone(model)
    copy.eval()
    return copy


def score(model: MotionModel, windows: Windows) -> motion.MotionResult:
    """MSE in cm², beside zero velocity."""
    predictions = predict(model, windows.observed, unit="m")
    return motion.evaluate(
        predictions, windows.targets, observed=windows.observed, metrics=["mse"], unit="m", prediction_unit="m"
    )


@functools.partial(jax.jit, static_argnames="definition")
def _predict(observed: Array, definition: nnx.GraphDef, state: nnx.State) -> Array:
    with jax.default_matmul_precision("highest"):
        return nnx.merge(definition, state)(observed)
