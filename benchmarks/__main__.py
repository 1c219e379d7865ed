"""Runs the suite, prints its table, and writes results.json, results.md and ratios.png."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from benchmarks import model_cases, motion_cases, peers, pose_cases, server_cases, topdown_cases
from benchmarks.timing import OURS, Row, silenced
from mhad_jax.io.plotting import BLUE, GREY, VERMILION, Picture, drawing
from mhad_jax.report.tables.table import Table

SUITES = {
    "pose": pose_cases,
    "topdown": topdown_cases,
    "motion": motion_cases,
    "models": model_cases,
    "server": server_cases,
}
_SUITES = flags.DEFINE_list("suites", list(SUITES), f"Which of {', '.join(SUITES)} to run.")
_QUICK = flags.DEFINE_bool("quick", False, "Only the smallest and the headline size.")
_SEED = flags.DEFINE_integer("seed", 0, "Seeds the synthetic workloads.")
_REAL_DATA = flags.DEFINE_string("real_data", os.environ.get("MHAD_JAX_TEST_DATA"), "The folder of real files, if any.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", "benchmark-results", "Where to write.")
flags.register_validator("suites", lambda names: set(names) <= set(SUITES), f"Choose from {', '.join(SUITES)}.")


def main(_: list[str]) -> None:
    folder = Path(_OUTPUT_DIR.value)
    folder.mkdir(parents=True, exist_ok=True)
    real_data = Path(_REAL_DATA.value).resolve() if _REAL_DATA.value else None
    warnings.filterwarnings("ignore", "hotcoco: kpt_oks_sigmas")
    rows: list[Row] = []
    for suite in _SUITES.value:
        with tempfile.TemporaryDirectory() as scratch, silenced():
            rows += SUITES[suite].rows(Path(scratch), real_data, _QUICK.value, _SEED.value)
    groups = list(dict.fromkeys(row.group for row in rows))
    rows.sort(key=lambda row: groups.index(row.group))
    _add_scaling(rows)
    machine, table = _machine(), _table(rows)
    stored = [dataclasses.asdict(row) | {"rival": row.rival, "ratio": row.ratio} for row in rows]
    (folder / "results.json").write_text(
        json.dumps({"machine": machine, "seed": _SEED.value, "rows": stored}, indent=1)
    )
    (folder / "results.md").write_text(table.to_markdown(), encoding="utf-8")
    if targeted := [row for row in rows if row.target and row.ratio]:
        (folder / "ratios.png").write_bytes(_chart(targeted, machine).png)
    print(json.dumps(machine), table.to_text(), sep="\n\n")


def _add_scaling(rows: list[Row]) -> None:
    """Ten times the input should cost at most twelve times as much."""
    by_name = {(row.group, row.case): row for row in rows}
    for large, small in (("10 times val", pose_cases.VAL), ("1,000,003 sequences", "100,003 sequences")):
        for row in rows:
            if row.case == large and OURS in row.warm_seconds:
                tenth = by_name[row.group, small]
                row.extra["time over a tenth's"] = row.warm_seconds[OURS] / tenth.warm_seconds[OURS]


def _machine() -> dict[str, Any]:
    packages = ["jax", "numpy", *peers.COCO_STYLE, *["vernier"] * peers.HAS_VERNIER]
    details = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    return {
        "processor": next((line.partition(": ")[2] for line in details if "model name" in line), platform.processor()),
        "cores": os.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }


def _table(rows: list[Row]) -> Table:
    def milliseconds(seconds: float | None) -> float | None:
        return None if seconds is None else 1e3 * seconds

    cells = [
        [
            row.group,
            row.case,
            *map(milliseconds, (row.first_seconds.get(OURS), row.compile_seconds, row.warm_seconds.get(OURS))),
            row.rival or "",
            milliseconds(row.warm_seconds.get(row.rival or "")),
            row.ratio,
            f"{row.target:.3g} {'met' if row.ratio >= row.target else 'MISSED'}" if row.target and row.ratio else "",
            "; ".join(
                f"{name}: {value:,.0f}" if value >= 1000 else f"{name}: {value:.3g}"
                for name, value in row.extra.items()
            ),
        ]
        for row in rows
    ]
    header = [
        "Work",
        "Input",
        "First, ms",
        "Compiling, ms",
        "Warm, ms",
        "Fastest rival",
        "Rival, ms",
        "Ratio",
        "Target",
        "Also",
    ]
    return Table("A ratio above 1 means that mhad_jax is faster", header, cells, decimals=2)


def _chart(rows: list[Row], machine: dict[str, Any]) -> Picture:
    picture = Picture("Speed ratios")
    with drawing(picture, 9, 1.2 + 0.22 * len(rows)) as figure:
        axes, places = figure.subplots(), range(len(rows))
        ratios, targets = [row.ratio or 0 for row in rows], [row.target or 0 for row in rows]
        colours = [BLUE if ratio >= target else VERMILION for ratio, target in zip(ratios, targets, strict=True)]
        axes.hlines(places, 1, ratios, colors=colours, linestyles="-", linewidth=6)
        axes.plot(targets, places, "|", color="black", markersize=10, label="Target")
        axes.axvline(1, color=GREY, linewidth=0.8)
        axes.set_yticks(places, [f"{row.group}: {row.case} (vs {row.rival}) {row.ratio:.2f}x" for row in rows])
        axes.set(xscale="log", xlabel="Fastest rival's warm time / ours (times)", ylim=(len(rows), -1))
        axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], map(str, ticks))
        axes.set_title(f"{machine['processor']}, {machine['cores']} cores; device: {machine['device']}")
        axes.plot([], [], color=VERMILION, linewidth=6, label="Missed")
        axes.legend()
    return picture


if __name__ == "__main__":
    app.run(main)
