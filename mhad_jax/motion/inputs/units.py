"""Length units, and the ones that a result is reported in."""

import re

from mhad_jax.core.errors import InputError

MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0}


def reported(wanted: str, unit: str | None) -> tuple[float, str]:
    """The factor from values in the arrays' `unit` to the `wanted` one, such as "cm²"; and the unit that results."""
    if not (found := re.fullmatch(r"([cm]?m)(²|\^?2|)(/.*|)", wanted)):
        return 1.0, wanted
    length, squared, rate = found.groups()
    if unit is None:
        return 1.0, f"input unit{squared}{rate}"
    return (MILLIMETRES[unit] / MILLIMETRES[length]) ** (2 if squared else 1), wanted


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
