"""A motion result as tables."""

from typing import Any

from mhad_jax.motion.horizons import horizon_name
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY
from mhad_jax.motion.metrics import METRICS
from mhad_jax.motion.result import Horizons, MotionResult
from mhad_jax.report.tables.table import Table, with_unit

HORIZON_TITLES = {"up_to_frame": "Mean error up to each frame", "at_frame": "Error at each frame alone"}


def heading(result: MotionResult) -> str:
    settings = result.settings
    source = f"{settings['data']}, {settings['split']} split: " if "split" in settings else ""
    files, layouts = settings.get("files", {}), dict.fromkeys(settings.get("layouts", {}).values())
    names = " against ".join(files[role] for role in ("predictions", "targets") if role in files)
    remarks = [
        settings.get("samples") and f"best of {settings['samples']} samples",
        settings.get("root_relative") and f"relative to joint {settings['root']}",
        settings.get("drop_root") and "root left out",
        settings.get("masked_frames") and "masked",
    ]
    return (
        f"{names + '; ' if names else ''}{source}{result.metrics['windows']:,} windows of {settings['frames']} frames, "
        f"{settings['joints']} joints and {settings['coordinates']} coordinates"
        + (f" (axes read as {' and '.join(layouts)})" if layouts else "")
        + "".join(f"; {remark}" for remark in remarks if remark)
    )


def title_of(name: str, units: dict[str, str]) -> str:
    """With its unit. A user's metric goes by its name."""
    own = name.removeprefix(ZERO_VELOCITY)
    return with_unit("Zero-velocity " * (own != name) + (METRICS[own].title if own in METRICS else own), units[name])


def label_name(result: MotionResult, label: str, value: Any) -> str:
    named = result.settings.get("action_names", {}).get(str(value)) if label == "action" else None
    return f"{value} {named}" if named else str(value)


def tables(result: MotionResult) -> list[Table]:
    return [*summary(result), *breakdowns(result)]


def summary(result: MotionResult) -> list[Table]:
    scores = [
        [title_of(name, result.units), result.metrics[name], result.metrics[ZERO_VELOCITY + name]]
        for name in result.settings["metrics"]
    ]
    titles = {name: title_of(name, result.units) for name in result.at_frame}
    first = Table("Scores", ["Metric", "Predictions", "Zero velocity"], scores, decimals=4)
    return [first, *horizon_tables(result.horizons, titles, result.settings.get("frame_rate"))]


def horizon_tables(horizons: Horizons, titles: dict[str, str], frame_rate: float | None) -> list[Table]:
    return [
        Table(
            title,
            ["Horizon" if frame_rate else "Frame", *_horizon_names(horizons[meaning][next(iter(titles))], frame_rate)],
            [[own, *horizons[meaning][name].values()] for name, own in titles.items()],
            decimals=2,
        )
        for meaning, title in HORIZON_TITLES.items()
        if titles and horizons
    ]


def breakdowns(result: MotionResult) -> list[Table]:
    names = [name for name in result.units if result.metrics[name] is not None]
    columns, found = [title_of(name, result.units) for name in names], []
    decimals = 3 if {"m", "fraction"} & set(result.units.values()) else 2
    for label, groups in result.by_label.items():
        rows = [
            [label_name(result, label, value), row["windows"], *(row[name] for name in names)]
            for value, row in groups.items()
        ]
        if label in result.mean_over_label:
            rows.append([f"Mean over {label}s", "", *(result.mean_over_label[label][name] for name in names)])
        rows.append(["All windows", result.metrics["windows"], *(result.metrics[name] for name in names)])
        found.append(Table(f"By {label}", [label.capitalize(), "Windows", *columns], rows, decimals))
    found += action_tables(result, ("at_frame",))
    if not result.by_joint:
        return found
    joints = result.settings.get("skeleton", {}).get("joints") or [""] * result.settings["joints"]
    rows = [
        [f"{k} {joint}".strip(), *(float(x[k]) for x in result.by_joint.values())] for k, joint in enumerate(joints)
    ]
    return [*found, Table("By joint", ["Joint", *(title_of(x, result.units) for x in result.by_joint)], rows, decimals)]


def action_tables(result: MotionResult, meanings: tuple[str, ...] = ("at_frame", "up_to_frame")) -> list[Table]:
    """Action by horizon, as Human3.6M papers print it. Their "average" is the mean over actions."""
    if "action" not in result.horizons_by_label:
        return []
    rows = {label_name(result, "action", value): own for value, own in result.horizons_by_label["action"].items()}
    rows |= {"Mean over actions": result.horizons_over_label["action"], "All windows": result.horizons}
    found = []
    for meaning in meanings:
        word = "at" if meaning == "at_frame" else "up to"
        for metric in (each for each in result.settings["metrics"] if each in result.at_frame):
            names = [name for name in (metric, ZERO_VELOCITY + metric) if name in result.at_frame]
            horizons = _horizon_names(result.horizons[meaning][metric], result.settings["frame_rate"])
            found.append(
                Table(
                    f"{title_of(metric, result.units)} by action, {word} each horizon",
                    ["Action", *horizons * len(names)],
                    [[row, *(x for name in names for x in own[meaning][name].values())] for row, own in rows.items()],
                    3 if result.units[metric] == "fraction" else 1,
                    groups=[
                        ("", 1),
                        *((title, len(horizons)) for title in ("Predictions", "Zero velocity")[: len(names)]),
                    ],
                )
            )
    return found


def _horizon_names(frames: Any, frame_rate: float | None) -> list[str]:
    return [horizon_name(frame, frame_rate) if frame_rate else str(frame) for frame in frames]
