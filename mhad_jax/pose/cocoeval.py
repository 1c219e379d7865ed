"""pycocotools' keypoint interface over `evaluate`, so that an existing script changes one import."""

import copy
import dataclasses
import datetime
import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.pose.formats.coco_truth import TruthFile, ground_truth_of
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host import curves
from mhad_jax.pose.host.evaluation import evaluate_on_host
from mhad_jax.pose.host.pairing import Matches
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels.precision import SUMMARIES
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import (
    AREA_NAMES,
    AREA_RANGES,
    CROWDING_FIGURES,
    MAX_RESULTS,
    RECALL_LEVELS,
    THRESHOLDS,
    Protocol,
)
from mhad_jax.pose.result import PoseResult
from mhad_jax.pose.schema import Schema, load_schema

_CROWD = "keypoints_crowd"
_LABEL_FIELDS = ("image_id", "category_id", "keypoints", "bbox", "area", "iscrowd", "num_keypoints")


@dataclasses.dataclass(slots=True)
class Params:
    """pycocotools' settings for keypoints. Slots make a misspelt one an error."""

    imgIds: Any = ()
    catIds: Any = ()
    iouThrs: Any = dataclasses.field(default_factory=lambda: np.array(THRESHOLDS))
    recThrs: Any = dataclasses.field(default_factory=RECALL_LEVELS.copy)
    maxDets: Any = dataclasses.field(default_factory=lambda: [MAX_RESULTS])
    areaRng: Any = dataclasses.field(default_factory=lambda: [list(bounds) for bounds in AREA_RANGES])
    areaRngLbl: Any = dataclasses.field(default_factory=lambda: list(AREA_NAMES))
    kpt_oks_sigmas: Any = dataclasses.field(default_factory=lambda: np.array(load_schema("coco").sigmas))
    useCats: int = 1
    useSegm: Any = None
    iouType: str = "keypoints"


class COCOeval:
    """Takes pycocotools' `COCO` objects. After `evaluate`, `result` holds the `PoseResult` too."""

    def __init__(
        self,
        cocoGt: Any = None,
        cocoDt: Any = None,
        iouType: str = "segm",
        sigmas: Any = None,
        use_area: bool = True,
        *,
        lvis_style: bool = False,
        print_function: Callable[[str], Any] = print,
    ) -> None:
        """With `sigmas`, as MMPose gives them, the rules are xtcocotools'. The keywords are faster-coco-eval's."""
        if lvis_style:
            raise InputError("mhad_jax's COCOeval supports only lvis_style=False")
        self._print, self._use_area = print_function, use_area
        self._rules = "pycocotools" if sigmas is None and iouType != _CROWD else "xtcocotools"
        self.cocoGt, self.cocoDt = cocoGt, cocoDt
        self.params = Params(iouType=iouType)
        _check_supported(self.params)
        if sigmas is not None:
            self.params.kpt_oks_sigmas = np.array(sigmas)
        if cocoGt is not None:
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())
        self.result: PoseResult | None = None
        self.eval: dict[str, Any] = {}
        self.stats: Any = []

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"mhad_jax's COCOeval has no {name!r}; it gives `params`, `stats`, `eval` and `result`. "
            "For a validation loop, use pose.Evaluator"
        )

    def evaluate(self) -> None:
        started, params = time.perf_counter(), self.params
        _check_supported(params)
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("COCOeval needs both cocoGt and cocoDt")
        self._print("Running per image evaluation...\nEvaluate annotation type *keypoints*")
        params.imgIds, params.catIds = np.unique(params.imgIds).tolist(), np.unique(params.catIds).tolist()
        truth, detections = self._truth(), _predictions(self._chosen(self.cocoDt))
        protocol = Protocol.of(
            max_results=params.maxDets[0], thresholds=params.iouThrs, area_ranges=params.areaRng, rules=self._rules
        )
        self.result, matches = evaluate_on_host(Inputs.of(truth, detections, protocol))
        self._scores = _scores(matches)
        self._evaluated_with, self.eval = copy.deepcopy(params), {}
        self._print(f"DONE (t={time.perf_counter() - started:0.2f}s).")

    def accumulate(self, p: Any = None) -> None:
        started = time.perf_counter()
        if self.result is None:
            raise InputError("call evaluate() before accumulate()")
        params, used = dataclasses.astuple(self.params), dataclasses.astuple(self._evaluated_with)
        if (p is not None and p is not self.params) or not all(map(np.array_equal, params, used, strict=True)):
            raise InputError("accumulate() cannot use other params than evaluate() did; call evaluate() again")
        self._print("Accumulating evaluation results...")
        arrays = {"precision": self.result.precision, "recall": self.result.recall, "scores": self._scores}
        self.eval = {
            "params": self.params,
            "counts": [*self.result.precision.shape, 1],
            "date": f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S}",
            **{name: np.nan_to_num(array, nan=-1)[..., None] for name, array in arrays.items()},
        }
        self._print(f"DONE (t={time.perf_counter() - started:0.2f}s).")

    def summarize(self) -> None:
        if not self.eval or self.result is None:
            raise InputError("call evaluate() and accumulate() before summarize()")
        scores, params = self.result.metrics, self._evaluated_with
        names = SUMMARIES
        if params.iouType == _CROWD:
            names = (*(name for name in SUMMARIES if "_" not in name), *CROWDING_FIGURES)
        self.stats = np.array([-1.0 if scores.get(name) is None else scores[name] for name in names])
        self.stats_as_dict = {
            f"{name[:2].upper()}_{name[2:].lstrip('_') or 'all'}": x for name, x in zip(names, self.stats, strict=True)
        }
        for name, value in zip(names, self.stats, strict=True):
            title = "Average Precision  (AP)" if name.startswith("ap") else "Average Recall     (AR)"
            at = f"0.{name[2:]}" if name[2:].isdigit() else f"{params.iouThrs[0]:0.2f}:{params.iouThrs[-1]:0.2f}"
            area = name.rpartition("_")[2] if "_" in name else "all"
            self._print(f" {title} @[ IoU={at:<9} | area={area:>6} | maxDets={params.maxDets[0]:>3} ] = {value:0.3f}")

    def _truth(self) -> GroundTruth:
        params, images = self.params, self.cocoGt.imgs
        document = {
            "images": [{"id": x, "crowdIndex": images.get(x, {}).get("crowdIndex")} for x in params.imgIds],
            "categories": [{"id": category} for category in params.catIds],
            "annotations": [{key: x[key] for key in _LABEL_FIELDS if key in x} for x in self._chosen(self.cocoGt)],
        }
        sigmas = tuple(np.asarray(params.kpt_oks_sigmas, float).tolist())
        name = "crowdpose" if params.iouType == _CROWD else "params.kpt_oks_sigmas"
        schema = Schema(name, tuple(map(str, range(len(sigmas)))), sigmas, "annotation" if self._use_area else "box")
        with blame("cocoGt", msgspec.ValidationError):
            text = msgspec.json.encode(document, enc_hook=lambda value: value.tolist())
            return ground_truth_of(msgspec.json.decode(text, type=TruthFile, strict=False), "cocoGt", schema)

    def _chosen(self, coco: Any) -> list[dict[str, Any]]:
        images, categories = set(self.params.imgIds), set(self.params.catIds)
        records = coco.dataset.get("annotations", [])
        return [each for each in records if each["image_id"] in images and each["category_id"] in categories]


def _check_supported(params: Params) -> None:
    supported = {
        'iouType="keypoints" or "keypoints_crowd"': params.iouType in ("keypoints", _CROWD) and params.useSegm is None,
        "useCats=1": bool(params.useCats),
        "a single value in maxDets": len(params.maxDets) == 1,
        "the default recThrs": np.array_equal(params.recThrs, RECALL_LEVELS),
        f"areaRngLbl={list(AREA_NAMES)}": tuple(params.areaRngLbl) == AREA_NAMES,
    }
    for setting, holds in supported.items():
        if not holds:
            raise InputError(f"mhad_jax's COCOeval supports only {setting}")


def _predictions(records: list[dict[str, Any]]) -> Predictions:
    with blame("cocoDt", KeyError, problem="a detection lacks a field"):
        image_ids, keypoints, scores, category_ids, areas = (
            [each[key] for each in records] for key in ("image_id", "keypoints", "score", "category_id", "area")
        )
    # loadRes has settled each detection's area, so a box of that area stands in for it.
    boxes = np.column_stack([np.ones((len(areas), 3)), areas])
    return Predictions(image_ids, keypoints, scores, boxes, category_ids, box_format="xywh", source="cocoDt")


def _scores(matches: Matches) -> np.ndarray:
    """The score at which each recall level is first reached, shaped like `precision`."""
    with on_host():
        ranking = curves.Ranking.of(matches)
        arrays: Any = curves.score(matches, ranking)[1]
    scores = np.pad(matches.inputs.scores[matches.order], (0, 1))
    listed = arrays.reached_at + ranking.listed_edges[:-1, None]
    places = np.where(listed < ranking.listed_edges[1:, None], listed, -1)
    at_level = scores[np.pad(ranking.listed, (0, 1), constant_values=-1)[places]]
    at_level[:, 0] = scores[np.where(np.diff(ranking.edges) > 0, ranking.edges[:-1], -1), None]
    return np.where(np.isnan(arrays.precision), np.nan, at_level)
