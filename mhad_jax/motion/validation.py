"""Checking a motion submission without its targets."""

from typing import Any

from mhad_jax.core.errors import InputError
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, state_unit
from mhad_jax.motion.inputs.units import prediction_scale

_LARGEST_VALUE = 1e39


def validate(
    predictions: Any,
    windows: int,
    *,
    frames: int = 15,
    joints: int = 20,
    coordinates: int = 3,
    samples: int | None = None,
    unit: str | None = "m",
    prediction_unit: str | None = None,
    layout: str | None = None,
) -> list[str]:
    """Every reason why the predictions are not `windows` sequences of that shape; empty if there is none.

    The defaults are UTD-MHAD's. `samples` is how many futures each window must have, and `unit` the targets'.
    """
    prediction_scale(unit, prediction_unit)
    try:
        given = Sequences.of(predictions, "predictions", layout, like=(joints, coordinates))
    except InputError as error:
        return [str(error)]
    wanted = {
        "sequences": windows,
        "frames": frames,
        "joints": joints,
        "coordinates": coordinates,
        "samples": samples or 1,
    }
    problems = [
        f"{given.name}: has {size} {axis}, not {wanted[axis]}"
        for axis, size in zip(wanted, (*given.shape, given.samples or 1), strict=True)
        if size != wanted[axis]
    ]
    try:
        given.check_finite()
        if given.array.dtype.itemsize > 4 and max(given.array.max(), -given.array.min()) > _LARGEST_VALUE:
            problems.append(f"{given.name}: has values beyond {_LARGEST_VALUE:g}")
    except InputError as error:
        problems.append(str(error))
    try:
        if unit == "m" and not prediction_unit:
            check_metres(given.sample("predictions")[:, 0], given.name, state_unit("prediction_unit"))
    except InputError as error:
        problems.append(str(error))
    return problems
