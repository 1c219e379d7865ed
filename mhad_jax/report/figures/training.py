"""Figures of an adaptation."""

from mhad_jax.data.people import SCORES, AdaptationResult
from mhad_jax.io.plotting import Picture, drawing


def pictures(result: AdaptationResult) -> list[Picture]:
    found = []
    if result.horizons:
        errors = result.horizons["at_frame"]
        lines = {
            title: errors[name] for title, name in zip(("Adapted", "Unadapted", "Zero velocity"), SCORES, strict=True)
        }
        found.append(_lines("Error at each frame alone", "Horizon (frames)", lines))
    if result.by_amount:
        lines = {"Adapted": {amount: row["mse"] for amount, row in result.by_amount.items()}}
        found.append(_lines("Error against the amount of adaptation data", "Recordings of each person", lines))
    if result.matrix:
        stages = ["General", *(f"After {subject}" for subject in result.matrix)]
        by_stage = {f"Subject {name}": dict(zip(stages, row, strict=True)) for name, row in result.matrix.items()}
        found.append(_lines("Each subject's error by stage", "Stage", by_stage))
    return found


def _lines(title: str, across: str, lines: dict[str, dict]) -> Picture:
    with drawing(picture := Picture(title), 5.2, 3.8) as figure:
        axes = figure.subplots()
        drawn = [axes.plot(list(points), list(points.values()), marker=".")[0] for points in lines.values()]
        axes.set(xlabel=across, ylabel="MSE (cm²)")
        axes.set_ylim(bottom=0)
        axes.legend(drawn, list(lines))
    return picture
