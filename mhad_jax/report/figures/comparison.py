"""Figures of a comparison."""

from mhad_jax.core.comparison import Comparison
from mhad_jax.io.plotting import BLUE, Picture, drawing


def intervals(comparison: Comparison) -> Picture:
    metric, column = next(iter(comparison.columns.items()))
    entries = [entry for entry in comparison.entries[::-1] if entry.metrics[metric] is not None]
    caption = "Overlapping intervals do not rule out a difference; the paired intervals decide that."
    picture = Picture(f"{column.title} with its interval", caption)
    with drawing(picture, 5.2, max(4.2, 0.25 * len(entries))) as figure:
        axes = figure.subplots()
        for place, entry in enumerate(entries):
            if interval := entry.intervals.get(metric):
                axes.plot(interval, [place, place], color=BLUE, linestyle="-", marker="|")
            axes.plot([entry.metrics[metric] or 0], [place], color=BLUE, marker="o")
        axes.set_yticks(range(len(entries)), [entry.name[:30] for entry in entries])
        axes.set(xlabel=f"{column.title} ({column.unit})", ylim=(-0.7, len(entries) - 0.3))
        axes.set_xlim(left=0)
    return picture
