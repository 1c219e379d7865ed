"""A motion result as tables."""

from typing import Any

from mhad_jax.data.skeleton import ACTIONS, JOINTS
from mhad_jax.motion.result import MotionResult
from mhad_jax.report.names import display_name
from mhad_jax.report.tables.table import Table

HORIZON_TITLES = {"up_to_frame": "Mean error up to each frame", "at_frame": "Error at each frame alone"}


def heading(result: MotionResult) -> str:
    settings = result.settings
    source = f"{settings['data']}, {settings['split']} split: " if "split" in settings else ""
    files, layouts = settings.get("files", {}), dict.fromkeys(settings.get("layouts", {}).values())
    names = " against ".join(files[role] for role in ("predictions", "targets") if role in files)
    return (
        f"{names + '; ' if names else ''}{source}{result.metrics['windows']:,} windows of {settings['frames']} frames, "
        f"{settings['joints']} joints and {settings['coordinates']} coordinates"
        + (f" (axes read as {' and '.join(layouts)})" if layouts else "")
    )


def label_name(result: MotionResult, label: str, value: Any) -> str:
    named = label == "action" and result.settings.get("data") == "UTD-MHAD"
    return f"{value} {ACTIONS[value]}" if named else str(value)


def tables(result: MotionResult) -> list[Table]:
    names = list(result.at_frame)
    columns = [display_name(name, result.units) for name in names]
    scores = [
        [display_name(name, result.units), result.metrics[name], result.metrics[f"zero_velocity_{name}"]]
        for name in result.settings["metrics"]
    ]
    found = [Table("Scores", ["Metric", "Predictions", "Zero velocity"], scores, decimals=4)]
    for meaning, title in HORIZON_TITLES.items():
        errors = result.horizons[meaning]
        rows = [[column, *errors[name].values()] for name, column in zip(names, columns, strict=True)]
        found.append(Table(title, ["Frame", *map(str, errors[names[0]])], rows, decimals=2))
    for label, groups in result.by_label.items():
        rows = [
            [label_name(result, label, value), row["windows"], *(row[name] for name in names)]
            for value, row in groups.items()
        ]
        found.append(Table(f"By {label}", [label.capitalize(), "Windows", *columns], rows, decimals=2))
    if not result.by_joint:
        return found
    is_utd_mhad = result.settings.get("data") == "UTD-MHAD"
    rows = [
        [f"{k} {JOINTS[k]}" if is_utd_mhad else str(k), *(float(result.by_joint[name][k]) for name in names)]
        for k in range(result.settings["joints"])
    ]
    return [*found, Table("By joint", ["Joint", *columns], rows, decimals=2)]
