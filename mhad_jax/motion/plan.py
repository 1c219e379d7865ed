"""`evaluate`'s options, checked against the targets."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.io.arrays import read_npz, to_host
from mhad_jax.io.ids import as_text
from mhad_jax.motion.horizons import chosen_horizons
from mhad_jax.motion.inputs import units
from mhad_jax.motion.inputs.masks import Coverage
from mhad_jax.motion.kernels.errors import Metric
from mhad_jax.motion.metrics import METRICS, chosen_metrics
from mhad_jax.motion.own_metrics import vetted

USUAL_METRICS, USUAL_SAMPLED_METRICS = ("mse", "mpjpe"), ("ade", "fde", "apd")
# Each threshold's default, and the unit that it is given in.
_THRESHOLDS = {"pck_threshold": (150.0, "mm"), "multimodal_threshold": (0.5, "m")}


class Options(TypedDict, total=False):
    """The keywords that `evaluate` and `compare` share.

    Attributes:
        metrics: Names, or `Metric`s of your own. By default mse and mpjpe; for sampled futures, ade, fde and apd.
        labels: Arrays of length N, such as subject and action, to break the scores down by; or a .npz file's path.
        joint_mask: (K,), true for joints that count.
        mask: (N, T) or (N, T, K), true for what counts; or a file's path. The rest may hold anything.
        lengths: (N,), how many leading frames of each sequence count; or a file's path.
        unit: "m", "cm" or "mm". With it, each metric is reported in its customary unit.
        prediction_unit: The predictions' unit, if it is not the targets'.
        layout: The arrays' axes, such as "NTF3", "KDT" or "SNTKD", where their shape does not settle it.
        horizons: Frames, counting from 1, or times such as "80ms". By default 2, 4, 8, 10, 13, 15 and the last.
        frame_rate: Frames a second, for horizons in milliseconds.
        root: The root joint, counting from 0, which root_mpjpe and the next two need.
        root_relative: Subtract each pose's root before every metric.
        drop_root: Leave the root out of every metric.
        pck_threshold: In millimetres; 150 by default.
        multimodal_threshold: In metres, for mmade and mmfde; 0.5 by default.
        by_joint: Break the scores down by joint too, which is somewhat slower.
        per_sequence: Keep each sequence's errors in the result even without labels.
    """

    metrics: Iterable[str | Metric] | None
    labels: Mapping[str, Any] | PathLike | None
    joint_mask: Any
    mask: Any
    lengths: Any
    unit: str | None
    prediction_unit: str | None
    layout: str | None
    horizons: Iterable[int | str] | None
    frame_rate: float | None
    root: int | None
    root_relative: bool
    drop_root: bool
    pck_threshold: float
    multimodal_threshold: float
    by_joint: bool
    per_sequence: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Predictions are multiplied by `scale`. `root` is set only if something is relative to it.

    `stated` names the settings that the user has given and that a guard would otherwise ask for.
    """

    metrics: tuple[Metric, ...]
    coverage: Coverage
    labels: dict[str, np.ndarray]
    scale: float
    root: int | None
    by_joint: bool
    per_sequence: bool
    stated: frozenset[str]
    settings: dict[str, Any]

    @classmethod
    def of(cls, options: Mapping[str, Any], shape: tuple[int, ...], is_sampled: bool = False) -> Plan:
        """For targets of `shape`, (N, T, K, D)."""
        if unknown := options.keys() - Options.__annotations__:
            raise InputError(
                f"{', '.join(sorted(unknown))}: no such option; there are {', '.join(Options.__annotations__)}"
            )
        count, frames, joints, coordinates = shape
        unit, root, frame_rate = (options.get(name) for name in ("unit", "root", "frame_rate"))
        is_relative, drops_root = bool(options.get("root_relative")), bool(options.get("drop_root"))
        scale = units.prediction_scale(unit, options.get("prediction_unit"))
        usual = USUAL_SAMPLED_METRICS if is_sampled else USUAL_METRICS
        metrics = chosen_metrics(usual if options.get("metrics") is None else options["metrics"])
        if is_sampled and (single := [each.name for each in metrics if not each.is_sampled]):
            raise InputError(
                f"the predictions hold several samples for each window, but {', '.join(single)} would need one; "
                "choose from ade, fde, apd, mmade and mmfde"
            )
        is_used = is_relative or any(each.is_root_relative for each in metrics)
        if (is_used or drops_root) and not (isinstance(root, int | np.integer) and 0 <= root < joints):
            raise InputError(f"these settings need `root` (--root): one of the {joints} joints, counting from 0")
        thresholds = _thresholds(options, metrics)
        in_own_unit = {name: x * units.prediction_scale(unit, _THRESHOLDS[name][1]) for name, x in thresholds.items()}
        if is_relative:
            metrics = tuple(dataclasses.replace(each, is_root_relative=True) for each in metrics)
        masks = (options.get(name) for name in ("joint_mask", "mask", "lengths"))
        coverage = Coverage.of(shape[:3], *masks, root if drops_root else None)  # type: ignore[call-arg]
        if is_used:
            Coverage.of(shape[:3], None, options.get("mask"), options.get("lengths"), None).check_root(root)  # type: ignore[arg-type]
        labels = {name: checked_label(name, values, count) for name, values in _labels(options.get("labels")).items()}
        settings = {
            "metrics": [each.name for each in metrics],
            "frames": frames,
            "joints": joints,
            "coordinates": coordinates,
            "joint_mask": None if coverage.joints is None else coverage.joints.tolist(),
            "masked_frames": coverage.varies,
            "unit": unit,
            "prediction_unit": options.get("prediction_unit") or unit,
            "horizons": chosen_horizons(options.get("horizons"), frames, frame_rate),
            "frame_rate": frame_rate,
            "root": root if is_used or drops_root else None,
            "root_relative": is_relative,
            "drop_root": drops_root,
            **thresholds,
        }
        metrics = tuple(each.given(root=None if root is None else int(root), **in_own_unit) for each in metrics)
        metrics = tuple(each if each.name in METRICS else vetted(each, coverage, coordinates) for each in metrics)
        by_joint, per_sequence = bool(options.get("by_joint")), bool(options.get("per_sequence") or labels)
        return cls(
            metrics,
            coverage,
            labels,
            scale,
            root if is_used else None,
            by_joint,
            per_sequence,
            frozenset(name for name in ("prediction_unit", "layout") if options.get(name)),
            settings,
        )

    def select(self, rows: np.ndarray) -> Plan:
        """For some of the windows."""
        flags = self.coverage.flags[rows] if self.coverage.varies else self.coverage.flags  # type: ignore[index]
        coverage = Coverage((len(rows), *self.coverage.shape[1:]), flags)
        return dataclasses.replace(self, coverage=coverage, labels={name: x[rows] for name, x in self.labels.items()})


def _labels(given: Any) -> Mapping[str, Any]:
    if not isinstance(given, str | os.PathLike):
        return given or {}
    return {name: values for name, values in read_npz(given).items() if name not in ("trial", "start")}


def checked_label(name: str, values: Any, count: int) -> np.ndarray:
    array = np.asarray(to_host(values))
    if array.shape != (count,):
        raise InputError(f"label {name!r} has shape {array.shape}, but there are {count} sequences")
    return as_text(array) if array.dtype.kind in "OS" else array


def _thresholds(options: Mapping[str, Any], metrics: tuple[Metric, ...]) -> dict[str, float]:
    """Those that a metric takes."""
    chosen = {}
    for name, (default, own_unit) in _THRESHOLDS.items():
        for metric in (each for each in metrics if name in each.takes):
            chosen[name] = options.get(name, default)
            if options.get("unit") is None:
                raise InputError(
                    f"{metric.name} has a threshold in {own_unit}, so it needs the arrays' `unit` (--unit)"
                )
            if not 0 < chosen[name] < np.inf:
                raise InputError(f"{name} is {chosen[name]}; it must be above 0")
    return chosen
