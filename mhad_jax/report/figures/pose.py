"""Figures of a pose result and its analysis."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from PIL import Image

from mhad_jax.io.plotting import BLUE, GREY, ORANGE, PURPLE, SKY, VERMILION, Picture, drawing
from mhad_jax.pose.analysis.breakdown import analyse
from mhad_jax.pose.analysis.findings import Analysis, Case
from mhad_jax.pose.analysis.localisation import KINDS
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.protocol import RECALL_LEVELS
from mhad_jax.pose.result import PoseResult
from mhad_jax.pose.schema import Schema

_MOST_BARS = 30


def _analysis(result: PoseResult) -> Analysis:
    return result.analysis or analyse(result)


def mean_precision(result: PoseResult) -> np.ndarray:
    """(thresholds, 101) over all areas, averaged over the categories that have people."""
    return np.ma.masked_invalid(result.precision[..., 0]).mean(2).filled(np.nan)


def precision_curves(curves: dict[str, np.ndarray], caption: str) -> Picture:
    picture = Picture("Precision against recall", caption)
    with drawing(picture, 5.2, 4.2) as figure:
        axes = figure.subplots()
        lines = [axes.plot(RECALL_LEVELS, precision)[0] for precision in curves.values()]
        axes.set(
            xlabel="Recall (fraction of people)",
            ylabel="Precision (fraction of detections)",
            xlim=(0, 1),
            ylim=(0, 1.02),
        )
        axes.legend(lines, list(curves))
    return picture


def pictures(result: PoseResult, photographs: Path | None, show_labels: bool) -> list[Picture]:
    precision, thresholds = mean_precision(result), result.settings["thresholds"]
    shown = sorted({0, len(thresholds) // 2, max(0, len(thresholds) - 2)})
    curves = {f"OKS {thresholds[i]:.2f} (AP {precision[i].mean():.3f})": precision[i] for i in shown}
    found = [
        precision_curves(curves, "Interpolated, over people of all sizes."),
        *([_skeleton(result)] if show_labels else []),
        *([_reliability(result)] if _analysis(result).calibration else []),
        _error_kinds(result),
    ]
    return found + ([_worst_cases(result, photographs)] if show_labels and _analysis(result).worst_cases else [])


def _skeleton(result: PoseResult) -> Picture:
    truth = result.scored.truth
    picture = Picture("Error by keypoint", "Matched people. The figure is the labels' mean pose, seen from the front.")
    usable = truth.labelled & (truth.boxes[:, 2:].min(1) > 0)[:, None]
    points = (truth.keypoints[..., :2] - truth.boxes[:, None, :2]) / truth.boxes[:, None, 2:].clip(min=1e-9)
    # People face either way, so left and right would average onto the middle.
    side = np.array([("left" in name.lower()) - ("right" in name.lower()) for name in truth.schema.keypoints])
    facing = np.where(((points[..., 0] - 0.5) * side * usable).sum(1, keepdims=True) < 0, -1, 1)
    points[..., 0] = 0.5 + (points[..., 0] - 0.5) * facing
    whole = usable & (usable.sum(1) >= np.quantile(usable.sum(1), 0.7))[:, None]
    usable = np.where(whole.any(0), whole, usable)
    pose = (points * usable[..., None]).sum(0) / usable.sum(0).clip(min=1)[:, None]
    errors = 1 - np.array([row["similarity"] for row in _analysis(result).by_keypoint.values()], float)
    with drawing(picture, 5.2, 4.2) as figure:
        axes = figure.subplots()
        _draw_pose(axes, pose, usable.any(0), truth.schema, color="#bbbbbb", zorder=1)
        size = 130 if len(pose) <= 30 else 25
        dots = axes.scatter(pose[:, 0], pose[:, 1], c=errors, s=size, cmap="viridis_r", edgecolors="white", zorder=2)
        axes.set(xlabel="x (fraction of box width)", ylabel="y (fraction of box height)", xlim=(0, 1), ylim=(1, 0))
        axes.set_box_aspect(1.6)
        figure.colorbar(dots, label="1 - mean keypoint similarity (0 to 1)")
    return picture


def _reliability(result: PoseResult) -> Picture:
    picture = Picture(
        "Reliability", "Right means OKS, or a keypoint's similarity, of 0.5. Below the line is overconfident."
    )
    with drawing(picture, 5.2, 4.2) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
        for (name, each), colour in zip(_analysis(result).calibration.items(), (BLUE, VERMILION), strict=False):
            label = name.capitalize() + ("" if each.error is None else f" (error {each.error:.3f})")
            axes.plot(each.confidence, each.accuracy, marker="o", linestyle="-", color=colour, label=label)
        axes.set(xlabel="Mean confidence in the bin", ylabel="Share that is right", ylim=(0, 1.02))
        axes.legend()
    return picture


def _error_kinds(result: PoseResult) -> Picture:
    rows = {name: row for name, row in _analysis(result).by_keypoint.items() if row["good"] is not None}
    names = [name for name in rows if name in sorted(rows, key=lambda name: rows[name]["good"])[:_MOST_BARS]]
    caption = f"The {_MOST_BARS} worst keypoints." if len(rows) > _MOST_BARS else "The rest of each bar is good."
    picture = Picture("Kinds of localisation error", caption, wide=True)
    with drawing(picture, 10.6, 3.6) as figure:
        axes, below = figure.subplots(), np.zeros(len(names))
        for kind, colour in zip(KINDS[1:], (SKY, ORANGE, PURPLE, GREY), strict=True):
            shares = 100 * np.array([rows[name][kind] for name in names], float)
            axes.bar(range(len(names)), shares, bottom=below, color=colour, label=kind.capitalize())
            below += shares
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right")
        axes.set(ylabel="Labelled keypoints (%)")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return picture


def _worst_cases(result: PoseResult, photographs: Path | None) -> Picture:
    cases, inputs = _analysis(result).worst_cases, result.scored.on_host()
    picture = Picture(
        "Worst cases", "The lowest OKS among well-labelled people, then the largest who were missed.", True
    )
    rows, without_photograph = math.ceil(len(cases) / 4), 0
    with drawing(picture, 10.6, 2.7 * rows + 0.3) as figure:
        for number, case in enumerate(cases, 1):
            without_photograph += not _draw_case(figure.add_subplot(rows, 4, number), inputs, case, photographs)
        truth = Line2D([], [], color=BLUE, marker="o", label="Truth")
        prediction = Line2D([], [], color=VERMILION, marker="x", linestyle="--", label="Prediction")
        figure.legend(handles=[truth, prediction], loc="outside upper center", ncols=2)
    if photographs and without_photograph:
        picture.caption += f" {without_photograph} of their photographs could not be read from the folder."
    return picture


def _draw_case(axes: Any, inputs: Inputs, case: Case, photographs: Path | None) -> bool:
    """Returns whether a photograph was drawn."""
    truth = inputs.truth
    labelled = truth.labelled[case.person]
    points = truth.keypoints[case.person, :, :2]
    _draw_pose(axes, points, labelled, truth.schema, color=BLUE, marker="o")
    shown = points[labelled]
    if case.result is not None:
        predicted = inputs.scored_keypoints[case.result, :, :2]
        drawn = labelled & predicted.any(1)  # Many models put a keypoint that they did not find at 0, 0.
        _draw_pose(axes, predicted, drawn, truth.schema, color=VERMILION, marker="x", linestyle="--")
        shown = np.concatenate([shown, predicted[drawn]])
    shown = shown if len(shown) else points
    (x, y), half = (shown.min(0) + shown.max(0)) / 2, 0.6 * np.ptp(shown, axis=0).max() + 5
    names = truth.image_fields.get("file_name")
    photograph = None if names is None else _photograph(photographs, names[truth.image[case.person]])
    if photograph is not None:
        axes.imshow(photograph, alpha=0.75)
    outcome = "missed" if case.oks is None else f"OKS {case.oks:.2f}"
    axes.set(
        xlim=(x - half, x + half), ylim=(y + half, y - half), xlabel="x (pixels)", ylabel="y (pixels)", aspect="equal"
    )
    axes.set_title(f"Image {str(case.image_id)[:20]}: {outcome}")
    return photograph is not None


def _photograph(folder: Path | None, name: Any) -> np.ndarray | None:
    """A name in a label file must not pull a picture from elsewhere into a report that is passed on."""
    if folder is None or not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
        return None
    try:
        with Image.open(folder / name) as image:
            return np.asarray(image.convert("RGB"))
    except OSError, ValueError, Image.DecompressionBombError:
        return None


def _draw_pose(axes: Any, points: np.ndarray, shown: np.ndarray, schema: Schema, **style: Any) -> None:
    for bone in map(list, schema.bones):
        if shown[bone].all():
            axes.plot(*points[bone].T, **{"linestyle": "-", **style, "marker": "", "linewidth": 1.4})
    axes.plot(*points[shown].T, **{**style, "linestyle": "", "markersize": 3.5})
