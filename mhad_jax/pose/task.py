"""A pose test set as a `Task`, and `compare`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mhad_jax.core import comparison
from mhad_jax.core.bootstrap import Bootstrap, Samples
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.metric import Column
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.core.results import Validation
from mhad_jax.core.task import Task, Units
from mhad_jax.pose.analysis.units import FEWEST_UNITS, independent_units, one_holds_nearly_all, video_units
from mhad_jax.pose.evaluation import evaluate_inputs
from mhad_jax.pose.formats.reading import read_predictions
from mhad_jax.pose.formats.validation import review
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import limb_scores
from mhad_jax.pose.host.evaluation import matches_behind
from mhad_jax.pose.host.resampling import weighted_scores
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.metrics import METRICS
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.result import PoseResult

_USUAL = ("ap", "ap50", "ap75", "ar", "ar50", "ar75", "licc", "licc_intact_baseline")
_UNRANKED = ("licc_intact_baseline", "licc_tie_share")


@dataclasses.dataclass(frozen=True, eq=False)
class PoseTask(Task[PoseResult]):
    """`reading` is passed on to `read_predictions`. `resample_by` is "image", "folder" or an image field."""

    truth: GroundTruth
    protocol: Protocol = dataclasses.field(default_factory=Protocol)
    shared_keypoints: bool = False
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    resample_by: str | None = None
    distributed: bool = False

    @classmethod
    def of(cls, truth: GroundTruth, **options: Any) -> PoseTask:
        """Takes the other fields, and `evaluate`'s `Options` in place of `protocol`."""
        if not isinstance(truth, GroundTruth):
            raise InputError(f"the truth must be a GroundTruth, as read_ground_truth gives; got {type(truth).__name__}")
        own = {each.name: options.pop(each.name) for each in dataclasses.fields(cls) if each.name in options}
        return cls(truth, Protocol.of(**options), **own)

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        return {
            name: Column(name, each.title, each.unit, each.higher_is_better, ranked=name not in _UNRANKED)
            for name, each in METRICS.items()
        }

    @property
    def usual_columns(self) -> list[str]:
        return list(_USUAL)

    @functools.cached_property
    def units(self) -> Units:
        return independent_units(self.truth, self.resample_by)

    @property
    def can_resample(self) -> bool:
        return self.units.size > 1 and (self.units.name == "image" or not one_holds_nearly_all(self._unit_of_people))

    @property
    def _unit_of_people(self) -> np.ndarray:
        return self.units.of_row[self.truth.image[~self.truth.ignored]]

    def sources(self) -> tuple[list[Any], Units]:
        return self.truth.images.ids.tolist(), self.units if self.resample_by else video_units(self.truth)

    def examples(self) -> list[Predictions]:
        truth, poses = self.truth, self.truth.keypoints + np.linspace(0, 1, len(self.truth.schema))[:, None]
        ids, scores = truth.images.ids[truth.image], np.linspace(1, 0, len(truth))
        options: dict[str, Any] = {"category_ids": truth.categories.ids[truth.category], "box_format": "xywh"}
        needs_boxes = self.protocol.nms and self.protocol.input_size
        return [
            Predictions(ids, poses.astype(dtype), scores, boxes, **options)
            for dtype in (np.float32, np.float64)
            for boxes in (truth.boxes, None)[: 1 if needs_boxes else 2]
        ]

    def read(self, submission: Predictions | PathLike) -> Predictions:
        if isinstance(submission, Predictions):
            return submission
        return read_predictions(submission, category=self.truth.chosen_category, **self.reading)

    def validate(self, submission: Predictions | PathLike) -> Validation:
        return review(submission, self._listing, self.shared_keypoints, self.protocol, **self.reading)

    @functools.cached_property
    def _listing(self) -> GroundTruth:
        return dataclasses.replace(self.truth.select(np.empty(0, int)), notes=())

    def score(self, submission: Predictions | PathLike, *, blind: bool = False) -> PoseResult:
        inputs = Inputs.of(self.truth, self.read(submission), self.protocol, self.shared_keypoints)
        return evaluate_inputs(dataclasses.replace(inputs, is_blind=blind), self.distributed)

    def scores(self, result: PoseResult) -> dict[str, float | None]:
        return {name: result.metrics.get(name) for name in self.columns}

    def resample(self, result: PoseResult, bootstrap: Bootstrap) -> Samples:
        """Scores over all areas and all images; those of a size or a level of crowding get no interval."""
        matches = matches_behind(result)
        with on_host():
            tallies = None if result.metrics["licc"] is None else limb_scores.tallies(matches)
            samples = weighted_scores(matches, tallies, self.units.of_row, bootstrap.counts(self.units.size))
        return {name: samples[name] for name in self.columns if name in _USUAL or name.startswith("licc")}

    def interval_note(self) -> str:
        if self.units.size == 1:
            return f"There are no intervals: there is only one {self.units.name} to resample."
        if not self.can_resample:
            return (
                f"There are no intervals: one {self.units.name} holds nearly all of the people. If it is really "
                "several videos, give the images a `video_id`, or state `resample_by` (--resample_by)."
            )
        peopled = len(np.unique(self._unit_of_people))
        few = f" Only {peopled} hold people, so the intervals are too narrow." * (peopled < FEWEST_UNITS)
        return f"Intervals resample {self.units.size} units; each is one {self.units.name}.{few}"

    def part(self, rows: np.ndarray) -> PoseTask:
        truth = self.truth.select(np.flatnonzero(rows[self.truth.image]))
        return dataclasses.replace(self, truth=dataclasses.replace(truth, is_scored=truth.is_scored & rows))


def compare(
    truth: GroundTruth,
    submissions: Mapping[str, Predictions | PathLike],
    *,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    on_result: Callable[[str, PoseResult], None] | None = None,
    **options: Any,
) -> comparison.Comparison:
    """Ranks submissions by AP, with paired bootstrap intervals over videos or tracks if there are any, else images.

    Args:
        submissions: Predictions or paths, by name.
        on_result: Called with each name and its full result, which is not kept otherwise.
        options: Those of `evaluate`; `resample_by`, which is "image", "folder" or an image field; and `reading`, a
            dict of `read_predictions`' keywords.
    """
    task = PoseTask.of(truth, **options)
    return comparison.compare(task, submissions, Bootstrap(resamples, seed, confidence), on_result)
