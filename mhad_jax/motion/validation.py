"""Checking a motion submission without its targets."""

from typing import Any

from mhad_jax.core.errors import InputError
from mhad_jax.data.skeleton import JOINTS
from mhad_jax.data.windows import TARGET_FRAMES
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, state_unit
from mhad_jax.motion.inputs.units import prediction_scale


def validate(
    predictions: Any, windows: int, *, prediction_unit: str | None = None, layout: str | None = None
) -> list[str]:
    """Every reason why the predictions are not `windows` UTD-MHAD sequences; empty if there is none."""
    prediction_scale("m", prediction_unit)
    try:
        given = Sequences.of(predictions, "predictions", layout)
    except InputError as error:
        return [str(error)]
    wanted = {"sequences": windows, "frames": TARGET_FRAMES, "joints": len(JOINTS), "coordinates": 3}
    problems = [
        f"{given.name}: has {size} {axis}, not {wanted[axis]}"
        for axis, size in zip(wanted, given.shape, strict=True)
        if size != wanted[axis]
    ]
    checks = [given.check_finite] + (
        [] if prediction_unit else [lambda: check_metres(given.array[:, 0], given.name, state_unit("prediction_unit"))]
    )
    for check in checks:
        try:
            check()  # type: ignore[operator]
        except InputError as error:
            problems.append(str(error))
    return problems
