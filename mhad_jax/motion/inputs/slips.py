"""Noticing arrays that do not belong together, from a few of their sequences.

Each check names a slip only where it explains what is seen, so that a bad model still gets its bad score.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.motion.inputs.masks import Coverage
from mhad_jax.motion.inputs.sequences import Sequences, sample, sampled_rows
from mhad_jax.motion.inputs.units import MILLIMETRES

_SMALLEST_BODY_METRES, _LARGEST_BODY_METRES, _LEAST_BODY_PIXELS = 0.02, 10, 20
_ENOUGH_SEQUENCES = 3
_LARGEST_VALUE = 1e100


def check_samples(
    inputs: Mapping[str, Sequences],
    samples: Mapping[str, np.ndarray],
    coverage: Coverage,
    unit: str | None,
    stated: Collection[str],
) -> None:
    """Masked joints and frames are left out. Values that are not finite are left for `evaluate` to name."""
    values = {role: np.asarray(each, np.float64) for role, each in samples.items()}
    if coverage.flags is not None:
        flags = sample(np.broadcast_to(coverage.flags, coverage.shape), "targets")
        rows = flags[:, 0].any(1)
        joints = flags[rows, 0].all(0)
        frames = np.logical_and.accumulate(flags[rows][:, :, joints].all((0, 2)))
        if not (rows.any() and joints.any()):
            return
        values = {role: each[rows][:, :, joints] for role, each in values.items()}
        values["targets"] = values["targets"][:, frames]
    values = {role: each for role, each in values.items() if np.abs(each).max() < _LARGEST_VALUE}
    if "targets" not in values:
        return
    if "predictions" in values:
        name, predicted, true = inputs["predictions"].name, values["predictions"][:, 0], values["targets"][:, 0]
        if "prediction_unit" not in stated:
            _check_same_unit(name, predicted, true, unit)
        if "layout" not in stated and _ends_in_confidence(predicted, true):
            raise InputError(
                f"{name}: the third coordinate looks like a confidence beside x and y; leave it out, "
                "or state `layout` (--layout=NTKD) if it is a depth"
            )
    if "observed" in values and (problem := _discontinuity(values["observed"], values["targets"])):
        raise InputError(f"{inputs['observed'].name}: must be the frames just before the targets, but {problem}")


def check_metres(frames: np.ndarray, name: str, remedy: str) -> None:
    """Refuses (frames, K, D) poses whose joints lie too far apart to be in metres."""
    poses = np.asarray(frames[sampled_rows(len(frames))], np.float64)
    if (np.ptp(np.nan_to_num(poses, posinf=0, neginf=0), axis=1).max(-1) > _LARGEST_BODY_METRES).mean() > 0.5:
        raise InputError(f"{name}: too large to be in metres; {remedy}")


def check_small_unit(frames: np.ndarray, name: object, unit: str | None) -> None:
    """Refuses (frames, K, D) poses whose joints lie too close together to be in the `unit` stated."""
    if unit not in (None, "m"):
        across = np.ptp(np.asarray(frames[sampled_rows(len(frames))], np.float64), axis=1).max()
        if 0 < across * MILLIMETRES[unit] / MILLIMETRES["m"] < _SMALLEST_BODY_METRES:
            raise InputError(f"{name}: in {unit}, the whole body would be under 2 cm across; check the `unit`")


def state_unit(setting: str) -> str:
    return f"state `{setting}` (--{setting}=cm or mm)"


def _check_same_unit(name: str, predicted: np.ndarray, true: np.ndarray, unit: str | None) -> None:
    """Refuses poses that resemble their targets only after a change of unit, where they are or once centred."""
    if _resemble(predicted, true, 1):
        return
    shapes = [each - each.mean(1, keepdims=True) for each in (predicted, true)]
    factors = [size / MILLIMETRES[unit] for size in MILLIMETRES.values()] if unit else [1e-3, 0.01, 0.1, 10, 100, 1e3]
    for factor in factors:
        fits = _resemble(shapes[0], shapes[1], factor)
        # A model early in its training may give a tenth of the answer, so this must fit closely.
        if 0.05 < factor < 20:
            fits = fits and 0.9 < factor * np.linalg.norm(shapes[0]) / np.linalg.norm(shapes[1]) < 1.1
        else:
            fits = fits or _resemble(predicted, true, factor)
        if factor != 1 and fits:
            raise InputError(
                f"{name}: about {1 / factor:g} times the size of the targets, so probably in another "
                "unit; state `prediction_unit` (--prediction_unit=m, cm or mm)"
                + ("" if unit else " and the targets' `unit` (--unit)")
            )


def _ends_in_confidence(predicted: np.ndarray, true: np.ndarray) -> bool:
    """Scores from 0 to 1: against flags of visibility, or beside coordinates in pixels."""
    if true.shape[-1] != 3 or predicted[..., 2].min() < 0 or predicted[..., 2].max() > 1:
        return False
    plane, third = true[..., :2], true[..., 2]
    if not (third.any() and (predicted[..., 2] % 1).any()):
        return False
    in_pixels = np.ptp(plane, axis=1).max() > _LEAST_BODY_PIXELS
    if np.isin(third, (0, 1, 2)).all():
        return bool(in_pixels or (plane % 1).any())
    return bool(in_pixels and 0 <= third.min() < third.max() <= 1)


def _resemble(predicted: np.ndarray, true: np.ndarray, factor: float) -> bool:
    difference = predicted * factor - true
    return bool(np.vdot(difference, difference) < 0.25 * np.vdot(true, true))


def _discontinuity(observed: np.ndarray, targets: np.ndarray) -> str | None:
    """`observed` has each sequence's first, last but one and last frame."""
    last, start = observed[:, -1], targets[:, 0]
    to_targets = _distance(last[:, None], targets)
    gap = to_targets[0]
    step = _distance(targets[:, 1], start) if targets.shape[1] > 1 else None
    if step is not None and to_targets.min() < 0.02 * step and not _repeats(targets, 0.02 * step):
        if to_targets.argmin() > 1 and _distance(2 * last - observed[:, 1], start) < 0.9 * step:
            return None  # It heads straight into them, so they span a whole period.
        return "its last frame is one of theirs; cut the target frames off"
    if step is not None and gap <= 3 * step:
        return None
    body = _distance(start, start.mean(1, keepdims=True))
    if step is None:
        step = min(_distance(observed[:, 1], last) or np.inf, body)
    if not body or gap <= max(3 * step, 0.1 * body):
        return None
    if len(start) >= _ENOUGH_SEQUENCES and 3 * _distance(observed[:, 0], start) < gap:
        return "its first frame leads into them and its last does not; is it in reverse order?"
    if _distance(np.sort(last, 1), np.sort(start, 1)) < min(gap / 3, 3 * step):
        return "its joints are in another order than theirs"
    # Targets that begin some frames later are still nearer to their own past than to another sequence's.
    if gap > 0.8 * min(_distance(last, np.roll(start, len(start) // 2, 0)) if len(start) > 1 else np.inf, 2 * body):
        return "its last frame is far from their first; check its unit, its axes, its centring and its order of rows"
    return None


def _repeats(targets: np.ndarray, tolerance: float) -> bool:
    """Whether the first or the second frame comes again, as in periodic motion or where frames are doubled."""
    return any((_distance(targets[:, i, None], targets[:, i + 1 :]) < tolerance).any() for i in (0, 1))


def _distance(a: np.ndarray, b: np.ndarray) -> Any:
    """The distance between whole poses, averaged over sequences."""
    difference = a - b
    return np.sqrt(np.einsum("...kd,...kd->...", difference, difference)).sum(0) / len(difference)
