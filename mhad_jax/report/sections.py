"""What a report shows for each kind of result."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mhad_jax.core.comparison import Comparison
from mhad_jax.core.files import PathLike
from mhad_jax.io.plotting import Picture
from mhad_jax.motion.evaluation import read_inputs
from mhad_jax.motion.result import MotionResult
from mhad_jax.pose.analysis.breakdown import analyse
from mhad_jax.pose.result import PoseResult
from mhad_jax.report import page
from mhad_jax.report.figures import comparison as comparison_figures
from mhad_jax.report.figures import motion as motion_figures
from mhad_jax.report.figures import pose as pose_figures
from mhad_jax.report.names import display_name
from mhad_jax.report.page import Section
from mhad_jax.report.tables import comparison as comparison_tables
from mhad_jax.report.tables import motion as motion_tables
from mhad_jax.report.tables import pose as pose_tables


def pose_section(
    title: str, result: PoseResult, photographs: PathLike | None = None, show_labels: bool = True
) -> Section:
    lead = pose_tables.tables(dataclasses.replace(result, analysis=None))
    result = dataclasses.replace(result, analysis=result.analysis or analyse(result))
    pictures = pose_figures.pictures(result, Path(photographs) if photographs else None, show_labels)
    return Section(
        title, pose_tables.heading(result), result.notes, lead, pictures, pose_tables.analysis_tables(result.analysis)
    )


def motion_section(
    title: str,
    result: MotionResult,
    predictions: Any,
    targets: Any,
    observed: Any = None,
    layout: str | None = None,
    show_labels: bool = True,
) -> Section:
    """Takes what `motion.evaluate` was given, and a result that kept its errors per sequence."""
    arrays = {role: each.array for role, each in read_inputs(predictions, targets, observed, layout).items()}
    if predictions is None:
        arrays["predictions"] = np.broadcast_to(arrays["observed"][:, -1:], arrays["targets"].shape)
    tables, pictures = (
        motion_tables.tables(result),
        motion_figures.pictures(result, arrays["predictions"], arrays["targets"] if show_labels else None),
    )
    return Section(title, motion_tables.heading(result), result.notes, tables[:3], pictures, tables[3:])


class PoseComparisonReport:
    """Pass `add` as `on_result`: each submission is drawn at once, so that its arrays can be freed."""

    def __init__(self, photographs: PathLike | None = None, show_labels: bool = False) -> None:
        self._photographs, self._show_labels = photographs, show_labels
        self._sections: dict[str, Section] = {}
        self._curves: dict[str, np.ndarray] = {}

    def add(self, name: str, result: PoseResult) -> None:
        self._sections[name] = pose_section(name, result, self._photographs, self._show_labels)
        self._curves[name] = pose_figures.mean_precision(result).mean(0)

    def render(self, comparison: Comparison) -> str:
        curves = pose_figures.precision_curves(self._curves, "Averaged over OKS thresholds, so the area beneath is AP.")
        return _comparison_page(comparison, curves, self._sections)


class MotionComparisonReport:
    """Like `PoseComparisonReport`. `settings` describe the data, and are added to each result's."""

    def __init__(
        self,
        submissions: Mapping[str, Any],
        targets: Any,
        layout: str | None = None,
        settings: Mapping[str, Any] | None = None,
        show_labels: bool = False,
    ) -> None:
        self._show_labels = show_labels
        self._submissions, self._targets, self._layout, self._settings = (submissions, targets, layout, settings or {})
        self._sections: dict[str, Section] = {}
        self._curves: dict[str, dict[str, np.ndarray]] = {}

    def add(self, name: str, result: MotionResult) -> None:
        result.settings.update(self._settings)
        self._curves[name] = motion_figures.horizon_errors(result, result.settings["metrics"][0])
        if name in self._submissions:
            self._sections[name] = motion_section(
                name, result, self._submissions[name], self._targets, layout=self._layout, show_labels=self._show_labels
            )

    def render(self, comparison: Comparison) -> str:
        axis_label = display_name(comparison.settings["metrics"][0], comparison.units)
        return _comparison_page(comparison, motion_figures.horizon_curves(self._curves, axis_label), self._sections)


def _comparison_page(comparison: Comparison, curves: Picture, sections: Mapping[str, Section]) -> str:
    leaderboard, *others = comparison_tables.tables(comparison)
    pictures = [comparison_figures.intervals(comparison), curves]
    first = Section(
        "Comparison", comparison_tables.heading(comparison), comparison.notes, [leaderboard], pictures, others
    )
    return page.render([first, *(sections[entry.name] for entry in comparison.entries if entry.name in sections)])
