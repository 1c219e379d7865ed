"""`evaluate`: from a user's arrays or files to a checked, labelled result."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import file_name
from mhad_jax.core.parallel.distributed import check_same_input
from mhad_jax.io.arrays import to_host
from mhad_jax.io.ids import as_text
from mhad_jax.motion.inputs import slips, units
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY
from mhad_jax.motion.kernels.errors import check_metrics
from mhad_jax.motion.kernels.shapes import check_coordinates
from mhad_jax.motion.passes.one_pass import Wanted
from mhad_jax.motion.passes.totals import ErrorTotals, total_errors
from mhad_jax.motion.result import MotionResult, at_horizons

_WINDOW_HINT = "; the test split has 16,630 windows, or 16,200 with `skip_last_window` (--skip_last_window)"


def evaluate(
    predictions: Any,
    targets: Any,
    *,
    observed: Any = None,
    metrics: Iterable[str] = ("mse", "mpjpe"),
    labels: Mapping[str, Any] | None = None,
    joint_mask: Any = None,
    unit: str | None = None,
    prediction_unit: str | None = None,
    layout: str | None = None,
    by_joint: bool = False,
    per_sequence: bool = False,
    distributed: bool = False,
    progress: bool = False,
) -> MotionResult:
    """Scores predicted motion beside zero velocity: where it is, or from the host in tiles on all local devices.

    Args:
        predictions: (N, T, K, D) as a NumPy, JAX or PyTorch array, or the path of a .npy, .npz or
            .mat file. None scores zero velocity alone.
        targets: The true frames, likewise.
        observed: The frames before them, (N, S, K, D), which zero velocity needs.
        metrics: Any of "mse", "mpjpe" and "pa_mpjpe".
        labels: Arrays of length N, such as subject and action, to break the scores down by.
        joint_mask: (K,), true for joints that count.
        unit: "m", "cm" or "mm". With it, MSE is reported in cm² and distances in mm.
        prediction_unit: The predictions' unit, if it is not the targets'.
        layout: The arrays' axes, such as "NTF3" or "KDT", where their shape does not settle it.
        by_joint: Break the scores down by joint too, which is somewhat slower.
        per_sequence: Keep each sequence's errors in the result even without labels.
        distributed: Every process of a `jax.distributed` job passes the same input, scores its
            share and gets the whole result.
        progress: Show a progress bar for input above 256 MiB.

    Raises:
        InputError: The input cannot be scored; the message says why.
    """
    chosen = check_metrics(metrics)
    scale = units.prediction_scale(unit, prediction_unit)
    inputs = read_inputs(predictions, targets, observed, layout)
    count, frames, joints, coordinates = inputs["targets"].shape
    mask = None if joint_mask is None else _checked_joint_mask(joint_mask, joints)
    groups = {name: checked_label(name, values, count) for name, values in (labels or {}).items()}
    if predictions is None:
        prediction_unit = None
    if chosen != ("mse",):
        check_coordinates(inputs["targets"].shape)
    if distributed:
        check_same_input(count, frames, joints, coordinates, len(inputs), len(groups))

    wanted = Wanted(chosen, scale, by_joint or mask is not None, per_sequence or bool(groups))
    check = functools.partial(slips.check_samples, inputs, joint_mask=mask, unit=unit, check_unit=not prediction_unit)
    totals = _finite_totals(inputs, wanted, mask, check=check, across_processes=distributed, progress=progress)
    for each in inputs.values():
        each.check_unchanged()
    notes = []
    if predictions is None:
        notes.append("No predictions were given, so the scores are those of zero velocity.")
        for metric in chosen:
            for values in filter(None, (totals.table, totals.per_sequence)):
                values[metric] = values[ZERO_VELOCITY + metric]
    if observed is None:
        notes.append("Zero velocity is missing because the observed frames were not given.")
    settings = {
        "metrics": list(chosen),
        "frames": frames,
        "joints": joints,
        "coordinates": coordinates,
        "files": {role: file_name(each.file.path) for role, each in inputs.items() if each.file},
        "layouts": {role: each.axes.layout for role, each in inputs.items()},
        "joint_mask": None if mask is None else mask.tolist(),
        "unit": unit,
        "prediction_unit": prediction_unit or unit,
    }
    return _result(totals, count, mask, by_joint, groups, settings, notes)


def read_inputs(predictions: Any, targets: Any, observed: Any, layout: str | None) -> dict[str, Sequences]:
    """The inputs that were given, by role, with shapes that agree."""
    if predictions is None and observed is None:
        raise InputError("give predictions, or the observed frames to score zero velocity")
    true = Sequences.of(targets, "targets", layout)
    inputs = {"targets": true}
    for role, source in (("predictions", predictions), ("observed", observed)):
        if source is None:
            continue
        inputs[role] = given = Sequences.of(source, role, layout, like=true)
        shape = list(true.shape)
        if role == "observed":
            shape[1] = given.shape[1]
        if given.shape != tuple(shape):
            problem = f"{given.name}: has shape {given.shape}, but {true.name} need {tuple(shape)}"
            raise InputError(problem + (_WINDOW_HINT if {given.shape[0], shape[0]} == {16200, 16630} else ""))
    return inputs


def checked_label(name: str, values: Any, count: int) -> np.ndarray:
    array = np.asarray(to_host(values))
    if array.shape != (count,):
        raise InputError(f"label {name!r} has shape {array.shape}, but there are {count} sequences")
    return as_text(array) if array.dtype.kind in "OS" else array


def _checked_joint_mask(joint_mask: Any, joints: int) -> np.ndarray:
    mask = np.asarray(to_host(joint_mask))
    if mask.shape != (joints,) or not np.isin(mask, (0, 1)).all() or not mask.any():
        raise InputError(f"joint_mask needs {joints} true or false values, at least one of them true")
    return mask.astype(bool)


def _finite_totals(
    inputs: dict[str, Sequences], wanted: Wanted, mask: np.ndarray | None, **options: Any
) -> ErrorTotals:
    """A NaN or infinity spreads to the totals, so clean input needs no pass of its own to check it."""
    joints = slice(None) if mask is None else mask
    frames = {role: slice(-1, None) if role == "observed" else slice(None) for role in inputs}
    run = functools.partial(total_errors, inputs, wanted, mask, **options)

    def is_finite(totals: ErrorTotals) -> bool:
        parts = [*(table[:, joints] for table in totals.table.values()), *totals.per_sequence.values()]
        return all(np.isfinite(part).all() for part in parts)

    if is_finite(totals := run(float64=False)):
        return totals
    for role, each in inputs.items():
        each.check_finite(frames[role], joints)
    if is_finite(totals := run(float64=True)):
        return totals
    raise InputError("the errors are too large for float64; check the arrays' values")


def _result(
    totals: ErrorTotals,
    count: int,
    mask: np.ndarray | None,
    by_joint: bool,
    groups: dict[str, np.ndarray],
    settings: dict[str, Any],
    notes: list[str],
) -> MotionResult:
    names = [prefix + metric for metric in settings["metrics"] for prefix in ("", ZERO_VELOCITY)]
    reported = {name: units.reported(name, settings["unit"]) for name in names}
    tables = {name: totals.table[name] * reported[name][0] for name in names if name in totals.table}
    per_sequence = {
        name: totals.per_sequence[name] * np.float64(reported[name][0]) for name in tables if totals.per_sequence
    }
    kept = slice(None) if mask is None else mask
    at_frame = {name: table[:, kept].mean(1) for name, table in tables.items()}
    up_to_frame = {name: errors.cumsum() / np.arange(1, len(errors) + 1) for name, errors in at_frame.items()}
    headline = {name: float(up_to_frame[name][-1]) if name in tables else None for name in names}
    return MotionResult(
        metrics=headline | {"windows": count},
        units={name: unit for name, (_, unit) in reported.items()},
        settings=settings,
        devices=totals.devices,
        notes=notes,
        at_frame=at_frame,
        up_to_frame=up_to_frame,
        horizons={
            meaning: {name: at_horizons(errors) for name, errors in table.items()}
            for meaning, table in (("up_to_frame", up_to_frame), ("at_frame", at_frame))
        },
        by_joint={
            name: np.where(mask is None or mask, table.mean(0), np.nan) for name, table in tables.items() if by_joint
        },
        by_label={name: _group_means(values, per_sequence) for name, values in groups.items()},
        per_sequence=per_sequence,
    )


def _group_means(label: np.ndarray, per_sequence: dict[str, np.ndarray]) -> dict[int | str, dict[str, float]]:
    values, group, sizes = np.unique(label, return_inverse=True, return_counts=True)
    means = {name: np.bincount(group, errors.mean(1)) / sizes for name, errors in per_sequence.items()}
    return {
        value: {**{name: float(mean[i]) for name, mean in means.items()}, "windows": int(sizes[i])}
        for i, value in enumerate(values.tolist())
    }
