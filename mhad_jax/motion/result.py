"""What `motion.evaluate` returns, and how it follows from sums and counts."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mhad_jax.core.results import NOT_STORED, Result, defined
from mhad_jax.motion.horizons import MEANINGS

# By meaning, metric and frame.
Horizons = dict[str, dict[str, dict[int, float]]]
_MOST_TABLED_VALUES = 200


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MotionResult(Result):
    """Every table is keyed by metric, zero velocity's included, and is in that metric's unit. NaN is for no value.

    Attributes:
        at_frame: The error at each frame alone; entry 0 is frame 1.
        up_to_frame: The mean error over frames 1 to each frame.
        horizons: Both of those at the chosen frames, as `horizons["at_frame"]["mse"][2]`.
        by_joint: The error of each joint, if asked for.
        by_label: For each label and each of its values, the metrics and `windows`.
        horizons_by_label: Their horizons, as `horizons_by_label["action"][3]["at_frame"]["mse"][2]`.
        mean_over_label, horizons_over_label: The plain mean of those over a label's values, whatever their sizes.
        per_sequence: (sequences, frames) errors, or (sequences,); kept if asked for or if there are labels. Not stored.
        weights: How many values stand behind each of those. Not stored.
    """

    kind = "motion"
    at_frame: dict[str, np.ndarray]
    up_to_frame: dict[str, np.ndarray]
    horizons: Horizons
    by_joint: dict[str, np.ndarray]
    by_label: dict[str, dict[int | str, dict[str, Any]]]
    horizons_by_label: dict[str, dict[int | str, Horizons]] = dataclasses.field(default_factory=dict)
    mean_over_label: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    horizons_over_label: dict[str, Horizons] = dataclasses.field(default_factory=dict)
    per_sequence: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, metadata=NOT_STORED, repr=False)
    weights: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, metadata=NOT_STORED, repr=False)


class Sums(NamedTuple):
    """Of one metric, with frames on the last axis: sums of values, and how many they are."""

    values: np.ndarray
    counts: np.ndarray

    @property
    def at_frame(self) -> np.ndarray:
        return np.divide(self.values, self.counts, out=np.full(self.values.shape, np.nan), where=self.counts > 0)

    @property
    def up_to_frame(self) -> np.ndarray:
        return Sums(self.values.cumsum(-1), self.counts.cumsum(-1)).at_frame

    def grouped(self, group: np.ndarray) -> Sums:
        """Adds up the rows of each group."""
        return Sums(*(np.stack([np.bincount(group, column) for column in each.T], 1) for each in self))


class Measured(NamedTuple):
    """One metric's `Sums` over (frames), (joints) and (sequences, frames). Without frames, it has one of them."""

    has_frames: bool
    by_frame: Sums
    by_joint: Sums | None
    by_sequence: Sums | None


def tables(measured: Mapping[str, Measured], labels: Mapping[str, np.ndarray], horizons: list[int]) -> dict[str, Any]:
    """The fields that are particular to a `MotionResult`."""
    framed = [name for name, each in measured.items() if each.has_frames]
    fields: dict[str, Any] = {
        meaning: {name: getattr(measured[name].by_frame, meaning) for name in framed} for meaning in MEANINGS
    }

    def at_horizons(rows: Mapping[str, Mapping[str, np.ndarray]]) -> Horizons:
        return {m: {name: {f: float(x[f - 1]) for f in horizons} for name, x in rows[m].items()} for m in MEANINGS}

    sequences = {name: each.by_sequence for name, each in measured.items() if each.by_sequence}
    fields |= {
        "horizons": at_horizons(fields),
        "by_joint": {name: each.by_joint.at_frame for name, each in measured.items() if each.by_joint},
        "per_sequence": {n: x.at_frame if n in framed else x.at_frame[:, 0] for n, x in sequences.items()},
        "weights": {n: x.counts if n in framed else x.counts[:, 0] for n, x in sequences.items()},
        **{name: {} for name in ("by_label", "horizons_by_label", "mean_over_label", "horizons_over_label")},
    }
    for label, column in labels.items():
        values, group, sizes = np.unique(column, return_inverse=True, return_counts=True)
        sums = {name: each.grouped(group) for name, each in sequences.items()}
        means = {name: each.up_to_frame[:, -1] for name, each in sums.items()}
        fields["by_label"][label] = {
            value: {**{name: defined(mean[i]) for name, mean in means.items()}, "windows": int(sizes[i])}
            for i, value in enumerate(values.tolist())
        }
        fields["mean_over_label"][label] = {name: float(_mean_of_known(mean)) for name, mean in means.items()}
        if len(values) <= _MOST_TABLED_VALUES:
            rows = {meaning: {name: getattr(sums[name], meaning) for name in framed} for meaning in MEANINGS}
            fields["horizons_by_label"][label] = {
                value: at_horizons({m: {name: x[i] for name, x in rows[m].items()} for m in MEANINGS})
                for i, value in enumerate(values.tolist())
            }
            over = {m: {name: _mean_of_known(x) for name, x in rows[m].items()} for m in MEANINGS}
            fields["horizons_over_label"][label] = at_horizons(over)
    return fields


def _mean_of_known(rows: np.ndarray) -> np.ndarray:
    return Sums(np.asarray(np.nansum(rows, 0)), (~np.isnan(rows)).sum(0)).at_frame
