"""Results as tables and pages. Each kind's modules are imported only when one is asked for."""

import importlib
from typing import Any

from mhad_jax.core.errors import InputError
from mhad_jax.core.results import Result
from mhad_jax.report.tables.table import Table
lazy from mhad_jax.report import page, sections

__all__ = ["Table", "html", "tables_of"]


def tables_of(result: Result) -> list[Table]:
    """What the command prints. Each has `to_text`, `to_markdown`, `to_csv` and `to_latex`."""
    if result.kind not in ("motion", "pose", "comparison", "board", "training", "adaptation"):
        raise InputError(f"a {result.kind} result has no tables")
    if result.kind in ("training", "adaptation"):
        return getattr(importlib.import_module(f"{__name__}.tables.training"), f"{result.kind}_tables")(result)
    return importlib.import_module(f"{__name__}.tables.{result.kind}").tables(result)


def html(result: Any) -> str:
    """A self-contained page. It draws nothing of the labels."""
    if result.kind in ("board", "training"):
        return page.render(
            [page.Section(result.settings.get("title", "Training"), "", result.notes, tables_of(result))]
        )
    if result.kind == "comparison":
        return page.render(sections.ComparisonReport().sections(result))
    if result.kind == "pose":
        return page.render([sections.pose_section("Pose scores", result, show_labels=False)])
    if result.kind == "motion":
        return page.render([sections.motion_section("Motion scores", result)])
    if result.kind == "adaptation":
        return page.render([sections.adaptation_section(result)])
    raise InputError(f"a {result.kind} result has no report")
