"""What a report shows for each kind of result."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mhad_jax.core.comparison import Comparison
from mhad_jax.core.files import PathLike
from mhad_jax.data.people import AdaptationResult
from mhad_jax.motion import MotionResult, MotionTask
from mhad_jax.pose import PoseResult, analyse
from mhad_jax.report.figures import comparison as comparison_figures
from mhad_jax.report.figures import motion as motion_figures
from mhad_jax.report.figures import pose as pose_figures
from mhad_jax.report.figures import training as training_figures
from mhad_jax.report.page import Section
from mhad_jax.report.tables import comparison as comparison_tables
from mhad_jax.report.tables import motion as motion_tables
from mhad_jax.report.tables import pose as pose_tables
from mhad_jax.report.tables.training import adaptation_tables


def pose_section(
    title: str, result: PoseResult, photographs: PathLike | None = None, show_labels: bool = True
) -> Section:
    lead, analysis = pose_tables.tables(dataclasses.replace(result, analysis=None)), result.analysis or analyse(result)
    folder = Path(photographs) if photographs else None
    pictures = pose_figures.pictures(
        dataclasses.replace(result, analysis=analysis), folder, show_labels and bool(result.inputs)
    )
    return Section(
        title, pose_tables.heading(result), result.notes, lead, pictures, pose_tables.analysis_tables(analysis)
    )


def motion_section(title: str, result: MotionResult, task: MotionTask | None = None, submission: Any = None) -> Section:
    """With the task and the submission behind a result that kept its errors per sequence, it draws some poses."""
    predictions = targets = None
    if task and task.observed and submission is None:
        predictions, targets = np.broadcast_to(task.observed.array[:, -1:], task.targets.shape), task.targets.array
    elif task:
        predictions, targets = task.read(submission).array, task.targets.array
    pictures = motion_figures.pictures(result, predictions, targets)
    lead, rest = motion_tables.summary(result), motion_tables.breakdowns(result)
    return Section(title, motion_tables.heading(result), result.notes, lead, pictures, rest)


def adaptation_section(result: AdaptationResult) -> Section:
    lead, *rest = adaptation_tables(result)
    heading = f"{result.metrics['windows']:,} held-out windows"
    return Section("Adaptation", heading, result.notes, [lead], training_figures.pictures(result), rest)


class ComparisonReport:
    """Pass `add` as `on_result`: each submission is drawn at once, so that its arrays can be freed.

    Nothing of the labels is drawn, unless it is asked to `show_labels`. For motion that needs `scored`: each
    submission's task and path, by name.
    """

    def __init__(
        self, show_labels: bool = False, photographs: PathLike | None = None, scored: dict[str, Any] | None = None
    ) -> None:
        self._photographs, self._show_labels, self._scored = photographs, show_labels, scored or {}
        self._sections: dict[str, Section] = {}
        self._curves: dict[str, Any] = {}

    def add(self, name: str, result: PoseResult | MotionResult) -> None:
        if isinstance(result, PoseResult):
            self._sections[name] = pose_section(name, result, self._photographs, self._show_labels)
            self._curves[name] = pose_figures.mean_precision(result).mean(0)
            return
        if (metric := result.settings["metrics"][0]) in result.at_frame:
            self._curves[name] = motion_figures.horizon_errors(result, metric)
        if "predictions" in result.settings["layouts"]:
            self._sections[name] = motion_section(name, result, *self._scored.get(name, ()) * self._show_labels)

    def sections(self, comparison: Comparison) -> list[Section]:
        leaderboard, *others = comparison_tables.tables(comparison)
        pictures = [comparison_figures.intervals(comparison)]
        if self._curves and "metrics" in comparison.settings:
            axis_label = comparison_tables.column_title(comparison, comparison.settings["metrics"][0])
            pictures.append(motion_figures.horizon_curves(self._curves, axis_label))
        elif self._curves:
            pictures.append(
                pose_figures.precision_curves(self._curves, "Averaged over OKS thresholds, so the area beneath is AP.")
            )
        first = Section(
            "Comparison", comparison_tables.heading(comparison), comparison.notes, [leaderboard], pictures, others
        )
        return [first, *(self._sections[entry.name] for entry in comparison.entries if entry.name in self._sections)]
