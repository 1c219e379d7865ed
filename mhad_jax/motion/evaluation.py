"""`evaluate`: from a user's arrays or files to a checked, labelled result."""

import functools
from typing import Any, Unpack

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import file_name
from mhad_jax.core.parallel.distributed import check_same_input
from mhad_jax.core.results import defined
from mhad_jax.motion.inputs import slips, units
from mhad_jax.motion.inputs.masks import common_ending, padded_together
from mhad_jax.motion.inputs.sequences import Sequences, read_inputs
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY
from mhad_jax.motion.metrics import METRICS
from mhad_jax.motion.passes.one_pass import Wanted
from mhad_jax.motion.passes.per_window import window_values
from mhad_jax.motion.passes.totals import total_errors
from mhad_jax.motion.plan import Options, Plan
from mhad_jax.motion.result import Measured, MotionResult, Sums, tables


def evaluate(
    predictions: Any,
    targets: Any,
    *,
    observed: Any = None,
    distributed: bool = False,
    progress: bool = False,
    **options: Unpack[Options],
) -> MotionResult:
    """Scores predicted motion beside zero velocity: where it is, or from the host in tiles on all local devices.

    Args:
        predictions: (N, T, K, D), or (N, S, T, K, D) for sampled futures: a NumPy, JAX or PyTorch array, the path of
            a .npy, .npz or .mat file, or a list of (T, K, D) sequences of any lengths. None scores zero velocity alone.
        targets: The true frames, (N, T, K, D), likewise.
        observed: The frames before them, which zero velocity needs.
        distributed: Every process of a `jax.distributed` job passes the same input, scores its
            share and gets the whole result.
        progress: Show a progress bar for input above 256 MiB.
        options: The metrics, masks, units and tables; see `Options`.

    Raises:
        InputError: The input cannot be scored; the message says why.
    """
    (targets, predictions), lengths = padded_together(targets, predictions)
    if lengths is not None:
        options = with_lengths(options, lengths)
    inputs = read_inputs(predictions, targets, common_ending(observed), options.get("layout"))
    plan = Plan.of(options, inputs["targets"].shape, any(each.samples for each in inputs.values()))
    return evaluate_inputs(inputs, plan, distributed=distributed, progress=progress)


def with_lengths(options: Any, lengths: np.ndarray) -> Any:
    if options.get("lengths") is not None or options.get("layout"):
        raise InputError("a list of (T, K, D) sequences of different lengths takes neither `lengths` nor `layout`")
    return {**options, "lengths": lengths}


def evaluate_inputs(
    inputs: dict[str, Sequences], plan: Plan, *, blind: bool = False, distributed: bool = False, progress: bool = False
) -> MotionResult:
    """If `blind`, no guard compares the predictions with the targets."""
    count, names = inputs["targets"].shape[0], plan.settings["metrics"]
    if "observed" not in inputs and (pooled := [each.name for each in plan.metrics if "pool" in each.takes]):
        raise InputError(
            f"{' and '.join(pooled)} need the `observed` frames (--observed), to find windows that start alike"
        )
    if distributed:
        check_same_input(*inputs["targets"].shape, len(inputs), len(plan.labels))
    check = functools.partial(
        slips.check_samples, inputs, coverage=plan.coverage, unit=plan.settings["unit"], stated=plan.stated
    )
    run = functools.partial(_measure, inputs, plan, (lambda _: None) if blind else check, distributed, progress)
    measured, devices = _finite(run, inputs, plan)
    for each in inputs.values():
        each.check_unchanged()

    notes, settings = [], dict(plan.settings)
    if "predictions" not in inputs:
        notes.append("No predictions were given, so the scores are those of zero velocity.")
        measured |= {name: measured[ZERO_VELOCITY + name] for name in names}
        settings["prediction_unit"] = settings["unit"]
    if "observed" not in inputs:
        notes.append("Zero velocity is missing because the observed frames were not given.")
    if any(each.is_sampled for each in plan.metrics):
        settings["samples"] = max(each.samples or 1 for each in inputs.values())
    settings["files"] = {role: file_name(each.file.path) for role, each in inputs.items() if each.file}
    settings["layouts"] = {role: each.axes.layout for role, each in inputs.items()}
    listed = {prefix + each.name: each for each in plan.metrics for prefix in ("", ZERO_VELOCITY)}
    measured = {name: measured[name] for name in listed if name in measured}
    headline = {name: defined(each.by_frame.up_to_frame[-1]) for name, each in measured.items()}
    return MotionResult(
        metrics={name: headline.get(name) for name in listed} | {"windows": count},
        units={name: units.reported(each.unit, settings["unit"])[1] for name, each in listed.items()},
        settings=settings,
        devices=devices,
        notes=notes,
        **tables(measured, plan.labels, settings["horizons"]),
    )


def _finite(run: Any, inputs: dict[str, Sequences], plan: Plan) -> tuple[dict[str, Measured], int]:
    """A NaN or infinity spreads to our metrics' totals, so clean input needs no pass of its own to check it."""

    def faulty(measured: dict[str, Measured]) -> list[str]:
        return [name for name, each in measured.items() if not np.isfinite(each.by_frame.values).all()]

    measured, devices = run(float64=False)
    if faulty(measured) or any(each.name not in METRICS for each in plan.metrics):
        for role, each in inputs.items():
            each.check_finite(
                slice(-1, None) if role == "observed" else slice(None), plan.coverage.needed(role, plan.root)
            )
    if faulty(measured):
        measured, devices = run(float64=True)
    if names := faulty(measured):
        raise InputError(f"{names[0]} is undefined for these arrays, or too large for float64; check their values")
    return measured, devices


def _measure(
    inputs: dict[str, Sequences], plan: Plan, check: Any, distributed: bool, progress: bool, *, float64: bool
) -> tuple[dict[str, Measured], int]:
    """In the units that are reported."""
    framed, whole = (tuple(each for each in plan.metrics if bool(each.axes) == has) for has in (True, False))
    factors = {each.name: units.reported(each.unit, plan.settings["unit"])[0] for each in plan.metrics}
    options, coverage, measured = {"float64": float64, "across_processes": distributed}, plan.coverage, {}
    if framed:
        wanted = Wanted(framed, plan.scale, plan.by_joint or coverage.flags is not None, plan.per_sequence)
        totals = total_errors(inputs, wanted, coverage, check, progress=progress, **options)
        devices = totals.devices
        by_lag = {lag: coverage.counts(lag) for lag in {each.lag for each in framed}}
        for metric in framed:
            in_table, in_sequences = by_lag[metric.lag]
            for name in {metric.name, ZERO_VELOCITY + metric.name} & totals.table.keys():
                table = totals.table[name] * factors[metric.name]
                table = np.where(in_table > 0, table, 0) if wanted.by_joint else table
                has_joints = plan.by_joint and metric.axes == "TK"
                rows = totals.per_sequence.get(name)
                measured[name] = Measured(
                    True,
                    Sums(table.sum(1), in_table.sum(1)),
                    Sums(table.sum(0), in_table.sum(0)) if has_joints else None,
                    None if rows is None else Sums(rows * np.float64(factors[metric.name]), in_sequences),
                )
    else:
        check({role: each.sample(role) for role, each in inputs.items()})
    if whole:
        values, devices = window_values(inputs, whole, plan.scale, coverage, **options)
        counts = coverage.counts(0)[1].any(1, keepdims=True).astype(int)
        for name, each in values.items():
            rows = np.where(counts > 0, each[:, None] * np.float64(factors[name.removeprefix(ZERO_VELOCITY)]), 0)
            kept = Sums(rows, counts) if plan.per_sequence else None
            measured[name] = Measured(False, Sums(rows.sum(0), counts.sum(0)), None, kept)
    return measured, devices
