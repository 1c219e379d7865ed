"""Length units: what a result is reported in, and noticing predictions in the wrong one."""

import numpy as np

from mhad_jax.errors import InputError
from mhad_jax.motion.inputs import Sequences

MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0}
_SAMPLED_SEQUENCES = 16
_LARGEST_BODY_METRES = 10


def reported(metric: str, unit: str | None) -> tuple[float, str]:
    """The factor from the arrays' unit to the one that `metric` is reported in, and its name."""
    squared = metric.endswith("mse")
    if unit is None:
        return 1.0, "input unit²" if squared else "input unit"
    return ((MILLIMETRES[unit] / 10) ** 2, "cm²") if squared else (MILLIMETRES[unit], "mm")


def prediction_scale(unit: str | None, prediction_unit: str | None) -> float:
    """The factor that brings predictions to the targets' unit."""
    for given in (unit, prediction_unit):
        if given is not None and given not in MILLIMETRES:
            raise InputError(f"unknown unit {given!r}; choose from {', '.join(MILLIMETRES)}")
    if prediction_unit is None:
        return 1.0
    if unit is None:
        raise InputError("`prediction_unit` needs the targets' `unit` (--unit) too")
    return MILLIMETRES[prediction_unit] / MILLIMETRES[unit]


def check_metres(sequences: Sequences, setting: str) -> None:
    """Refuses skeletons whose joints lie too far apart to be in metres."""
    sample = np.asarray(sequences.array[:: max(1, len(sequences.array) // _SAMPLED_SEQUENCES), 0], np.float64)
    if (np.ptp(np.nan_to_num(sample, posinf=0, neginf=0), axis=1).max(-1) > _LARGEST_BODY_METRES).mean() > 0.5:
        raise InputError(f"{sequences.name}: too large to be in metres; state `{setting}` (--{setting}=cm or mm)")


def check_same_unit(predictions: Sequences, targets: Sequences, unit: str | None) -> None:
    """Refuses predictions that resemble their targets only after a change of unit.

    Size alone would also accuse an untrained or diverged model, which deserves its bad score.
    """
    step = max(1, len(targets.array) // _SAMPLED_SEQUENCES)
    predicted, true = (np.asarray(each.array[::step, 0], np.float64) for each in (predictions, targets))
    usable = (np.abs(predicted) < 1e100) & (np.abs(true) < 1e100)
    predicted, true = predicted[usable], true[usable]
    others = [size / MILLIMETRES[unit] for size in MILLIMETRES.values()] if unit else [0.01, 0.001, 100, 1000]
    for factor in others:
        if factor != 1 and np.square(predicted * factor - true).sum() < 0.25 * np.square(true).sum():
            raise InputError(
                f"{predictions.name}: about {1 / factor:g} times the size of the targets, so probably in another "
                "unit; state `prediction_unit` (--prediction_unit=m, cm or mm)"
                + ("" if unit else " and the targets' `unit` (--unit)")
            )
