"""Figures of a motion result."""

from typing import Any

import numpy as np

from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.io.plotting import BLUE, GREY, VERMILION, Picture, drawing
from mhad_jax.motion import Skeleton
from mhad_jax.motion.inputs.units import prediction_scale
from mhad_jax.motion.metrics import METRICS
from mhad_jax.motion.result import MotionResult
from mhad_jax.report.tables.motion import HORIZON_TITLES, label_name, title_of

_MOST_BARS = 60
_DRAWN_FRAMES, _DRAWN_SAMPLES = 5, 5


def horizon_curves(results: dict[str, dict[str, np.ndarray]], axis_label: str) -> Picture:
    """`results` has, for each name, its errors under each key of `HORIZON_TITLES`."""
    picture = Picture("Error against horizon", "The field uses both meanings; compare like with like.", wide=True)
    with drawing(picture, 10.6, 3.6) as figure:
        for axes, (meaning, title) in zip(figure.subplots(1, 2, sharey=True), HORIZON_TITLES.items(), strict=True):
            lines = []
            for name, errors in results.items():
                style = {"color": GREY, "linestyle": "--"} if name.lower() == "zero velocity" else {}
                lines += axes.plot(range(1, len(errors[meaning]) + 1), errors[meaning], marker=".", **style)
            axes.set(title=title, xlabel="Horizon (frames)", ylabel=axis_label)
        axes.set_ylim(bottom=0)
        axes.legend(lines, list(results))
    return picture


def horizon_errors(result: MotionResult, metric: str) -> dict[str, np.ndarray]:
    return {"up_to_frame": result.up_to_frame[metric], "at_frame": result.at_frame[metric]}


def pictures(result: MotionResult, predictions: Any, targets: Any) -> list[Picture]:
    """`predictions` and `targets` are (N, T, K, D), each in its own unit. Without `targets`, no pose is drawn."""
    metric = result.settings["metrics"][0]
    series = {"Predictions": metric, "Zero velocity": f"zero_velocity_{metric}"}
    series = {title: name for title, name in series.items() if result.metrics[name] is not None}
    axis_label = title_of(metric, result.units)
    curves = {title: horizon_errors(result, name) for title, name in series.items() if name in result.at_frame}
    found = [horizon_curves(curves, axis_label)] if curves else []
    found += [
        _bars(result, label, series, axis_label) for label, rows in result.by_label.items() if len(rows) <= _MOST_BARS
    ]
    return found + (
        [_skeletons(result, predictions, targets)] if targets is not None and targets.shape[-1] >= 2 else []
    )


def _bars(result: MotionResult, label: str, series: dict[str, str], axis_label: str) -> Picture:
    rows = result.by_label[label]
    picture = Picture(f"Error by {label}", wide=len(rows) > 10)
    with drawing(picture, 10.6 if picture.wide else 5.2, 3.8) as figure:
        axes, places = figure.subplots(), np.arange(len(rows))
        for i, ((title, name), colour) in enumerate(zip(series.items(), (BLUE, "#bbbbbb"), strict=False)):
            shift = 0.4 * (i - (len(series) - 1) / 2)
            axes.bar(places + shift, [row[name] or 0 for row in rows.values()], 0.4, color=colour, label=title)
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if picture.wide else {}
        axes.set_xticks(places, [label_name(result, label, value) for value in rows], **slant)
        axes.set(xlabel=label.capitalize(), ylabel=axis_label)
        figure.legend(loc="outside upper center", ncols=2)
    return picture


def _skeletons(result: MotionResult, predictions: Any, targets: Any) -> Picture:
    settings, metric = result.settings, result.settings["metrics"][0]
    errors = np.ma.masked_invalid(result.per_sequence[metric].reshape(len(targets), -1)).mean(1)
    order = np.argsort(errors.filled(np.inf), kind="stable")[: errors.count()]
    order = order[::-1] if metric in METRICS and METRICS[metric].higher_is_better else order
    stored = settings.get("skeleton")
    skeleton = Skeleton(**stored) if stored else UTD_MHAD.signature.skeleton if settings["joints"] == 20 else None
    parents, up = (skeleton.parents, skeleton.up) if skeleton else ((), "y")
    plane = {"x": [1, 0], "y": [0, 1], "z": [0, 2]}[up]
    futures = predictions if predictions.ndim == 5 else predictions[:, None]
    examples = {"Median": order[len(order) // 2], "90th percentile": order[int(0.9 * len(order))], "Worst": order[-1]}
    frames = np.unique(np.linspace(0, settings["frames"] - 1, _DRAWN_FRAMES).round().astype(int))
    unit, scale = (settings["unit"] or "input unit", prediction_scale(settings["unit"], settings["prediction_unit"]))
    picture = Picture(
        "Predicted and true skeletons",
        "Seen from the camera. Truth is solid blue; the prediction is dashed orange.",
        True,
    )
    with drawing(picture, 10.6, 8) as figure:
        grid = figure.subplots(len(examples), len(frames), sharex="row", sharey="row", squeeze=False)
        for row, (title, window) in zip(grid, examples.items(), strict=True):
            for axes, frame in zip(row, frames, strict=True):
                for pose in futures[window, :_DRAWN_SAMPLES, frame]:
                    _draw(axes, np.asarray(pose, float)[:, plane] * scale, parents, VERMILION, "--")
                _draw(axes, np.asarray(targets[window, frame], float)[:, plane], parents, BLUE, "-")
                axes.set(title=f"Frame {frame + 1}", xlabel=f"{'xyz'[plane[0]]} ({unit})", aspect="equal")
            middle, half = (
                np.mean(row[0].get_xlim()),
                max(np.ptp(row[0].get_xlim()), 0.7 * np.ptp(row[0].get_ylim())) / 2,
            )
            row[0].set(ylabel=f"{title}: window {window}\n{up} ({unit})", xlim=(middle - half, middle + half))
    return picture


def _draw(axes: Any, joints: np.ndarray, parents: Any, color: str, linestyle: str) -> None:
    for joint, parent in enumerate(parents):
        axes.plot(*joints[[joint, joint if parent < 0 else parent]].T, color=color, linestyle=linestyle, linewidth=1.2)
    axes.plot(*joints.T, color=color, linestyle="", marker=".", markersize=4)
