"""What `pose.evaluate` returns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import file_name
from mhad_jax.core.results import NOT_STORED, Result, defined
from mhad_jax.pose.analysis.findings import Analysis
from mhad_jax.pose.checks.detections import refuse
from mhad_jax.pose.checks.slips import NEAR_ZERO, slip_problems
from mhad_jax.pose.inputs import Inputs, Sample
from mhad_jax.pose.kernels.licc import FIGURES
from mhad_jax.pose.kernels.precision import SUMMARIES
from mhad_jax.pose.protocol import AREA_NAMES, CROWDING_FIGURES


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PoseResult(Result):
    """Scores run from 0 to 1. Arrays are NaN where there is nobody to find.

    Attributes:
        precision: (thresholds, 101 recall levels, categories, area ranges).
        recall: (thresholds, categories, area ranges).
        counts: Images, people to be found, detections, and pairs of labels that exclude each other.
        analysis: What `pose.analyse` found, if the command was asked for it.
        inputs, sample: What was scored, and a copy of a few of its poses, for `analyse`. Not stored.
    """

    kind = "pose"
    precision: np.ndarray = dataclasses.field(repr=False)
    recall: np.ndarray = dataclasses.field(repr=False)
    counts: dict[str, int]
    analysis: Analysis | None = None
    inputs: Inputs | None = dataclasses.field(default=None, metadata=NOT_STORED, repr=False)
    sample: Sample | None = dataclasses.field(default=None, metadata=NOT_STORED, repr=False)

    @property
    def scored(self) -> Inputs:
        if self.inputs is None:
            raise InputError("a result that was loaded from JSON has no detections to look at; evaluate them again")
        return self.inputs


def why_no_licc(inputs: Inputs, constant_confidence: Callable[[], float | None]) -> str | None:
    """`constant_confidence` gives the one value of all confidences, if they have only one."""
    schema = inputs.truth.schema
    if not schema.has_exclusions:
        return f"the {schema.name} schema has no keypoints that exclude each other"
    if not inputs.protocol.pairs_for_licc:
        return "it pairs people at OKS 0.5, which is not the first threshold"
    if inputs.given_keypoints.shape[2] == 2:
        return "the detections have no keypoint confidences"
    if (constant := constant_confidence()) is not None:
        return f"every keypoint confidence is {constant:g}, so it is a flag and not a confidence"
    return None


def pose_result(
    inputs: Inputs,
    scores: Mapping[str, Any],
    counts: Mapping[str, Any],
    sample: Sample,
    no_licc: str | None,
    devices: int,
) -> PoseResult:
    """Labels and explains what either schedule has computed. A score near 0 that a slip explains is an error."""
    truth, protocol, notes = inputs.truth, inputs.protocol, inputs.notes
    metrics = {name: defined(scores[name]) for name in (*SUMMARIES, *CROWDING_FIGURES, *FIGURES) if name in scores}
    if metrics["ap"] is not None and metrics["ap"] < NEAR_ZERO and not inputs.is_blind:
        refuse(slip_problems(inputs, sample))
    if missing := [name for name in SUMMARIES if metrics[name] is None]:
        notes.append(f"Null, with no people or no such threshold behind them: {', '.join(missing)}.")
    if metrics["licc"] is None:
        notes.append(f"LiCC is null because {no_licc or 'no labelled keypoint has an excluded partner'}.")
    if protocol.nms and not protocol.input_size and inputs.detections.boxes is not None:
        notes.append(
            "NMS took areas from the keypoints. For a top-down model's crops, give `input_size` (--input_size)."
        )
    return PoseResult(
        metrics=metrics,
        units=dict.fromkeys(metrics, "fraction"),
        settings={
            "files": {"ground_truth": file_name(truth.source), "predictions": file_name(inputs.detections.source)},
            "schema": truth.schema.name,
            "prediction_schema": inputs.detections.schema and inputs.detections.schema.name,
            "keypoints": len(truth.schema),
            "sigmas": truth.schema.sigmas,
            "area": truth.schema.area,
            **vars(protocol),
            "area_ranges": dict(zip(AREA_NAMES, protocol.area_ranges, strict=True)),
            "categories": truth.categories.ids.tolist(),
        },
        devices=devices,
        notes=notes,
        precision=scores["precision"],
        recall=scores["recall"],
        counts={
            "images": int(truth.is_scored.sum()),
            "unlabelled_images": int((~truth.is_scored).sum()),
            "people": int(counts["people"]),
            "people_matched": int(counts["people_matched"]),
            "results": len(inputs.image),
            "results_scored": int(counts["results_scored"]),
            "zero_area_people": int(((truth.areas == 0) & ~truth.ignored).sum()),
            "conflicting_labels": truth.conflicting_labels,
        },
        inputs=inputs,
        sample=sample,
    )
