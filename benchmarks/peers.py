"""The Rust evaluators, each at its best: all cores, and a box on every result for those that want one."""

import importlib
import importlib.util
import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]
COCO_STYLE = [name for name in ("hotcoco", "ultrafast_pycocotools") if importlib.util.find_spec(name)]
HAS_VERNIER = importlib.util.find_spec("vernier") is not None


class Peers:
    """Each method gives a contender for every installed peer; a contender returns the ten summaries.

    `boxed` is the results file again with a box on every result, which changes no score.
    """

    def __init__(self, truth: Path, results: Path, boxed: Path, sigmas: tuple[float, ...]) -> None:
        self.truth, self.sigmas = truth, sigmas
        self.results = {"hotcoco": results, "ultrafast_pycocotools": boxed, "vernier": boxed}

    def from_files(self) -> dict[str, Run]:
        runs: dict[str, Run] = {
            name: lambda name=name: self.evaluated(name, *self.load(name)).stats for name in COCO_STYLE
        }
        if HAS_VERNIER:
            runs["vernier"] = lambda: self._vernier(self.truth.read_bytes(), self.results["vernier"].read_bytes())
        return runs

    def on_loaded_data(self, arrays: dict[str, np.ndarray]) -> dict[str, Run]:
        loaded = {name: self.load(name) for name in COCO_STYLE}
        runs: dict[str, Run] = {name: lambda name=name: self.evaluated(name, *loaded[name]).stats for name in loaded}
        if HAS_VERNIER:
            dataset, by_image = self._vernier_truth(), _by_image(arrays)
            runs["vernier"] = lambda: self._vernier(dataset, by_image)
        return runs

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> dict[str, Run]:
        """Only vernier takes keypoint arrays. The others take records, which are built before the clock starts."""
        records = json.loads(self.results["vernier"].read_text())
        labels = {name: importlib.import_module(name).COCO(str(self.truth)) for name in COCO_STYLE}
        runs: dict[str, Run] = {
            name: lambda name=name: self.evaluated(name, labels[name], labels[name].loadRes(records)).stats
            for name in labels
        }
        if HAS_VERNIER:
            dataset = self._vernier_truth()
            runs["vernier"] = lambda: self._vernier(dataset, _by_image(arrays))
        return runs

    def load(self, name: str) -> tuple[Any, Any]:
        labels = importlib.import_module(name).COCO(str(self.truth))
        return labels, labels.loadRes(str(self.results[name]))

    def evaluated(self, name: str, labels: Any, results: Any) -> Any:
        evaluator = importlib.import_module(name).COCOeval(labels, results, "keypoints")
        params = evaluator.params
        params.kpt_oks_sigmas = list(self.sigmas) if name == "hotcoco" else np.array(self.sigmas)
        evaluator.params = params
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        return evaluator

    def _vernier_truth(self) -> Any:
        return importlib.import_module("vernier.instance").CocoDataset.from_json(self.truth.read_bytes())

    def _vernier(self, labels: Any, results: Any) -> Any:
        vernier = importlib.import_module("vernier.instance")
        evaluator = vernier.Evaluator(iou=vernier.Keypoints(sigmas={1: self.sigmas}), parity_mode="strict")
        return evaluator.evaluate(labels, results, num_threads=os.cpu_count()).stats


def _by_image(arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """vernier's form: views of the arrays, cut where the image changes."""
    ids = arrays["image_ids"]
    edges = [0, *(np.flatnonzero(np.diff(ids)) + 1).tolist(), len(ids)]
    columns = {name: arrays[name] for name in ("boxes", "scores", "keypoints")} | {
        "labels": np.ones(len(ids), np.int64)
    }
    return [
        {"image_id": int(ids[start]), **{name: column[start:end] for name, column in columns.items()}}
        for start, end in itertools.pairwise(edges)
    ]
