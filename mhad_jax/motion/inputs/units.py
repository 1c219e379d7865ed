"""Length units, and the ones that a result is reported in."""

from mhad_jax.core.errors import InputError

MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0}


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
