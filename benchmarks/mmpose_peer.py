"""MMPose's side of the top-down cases. It needs an older NumPy, so it runs in an environment of its own.

Each line of input names a job, whose input is in the folder given as the argument; each line of output is its answer.
"""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

WIDTH, HEIGHT = 192, 256


@functools.cache
def _arrays(name: str) -> dict[str, np.ndarray]:
    return dict(np.load(Path(sys.argv[1], f"{name}.npz")))


@functools.cache
def _loaded_metric() -> tuple[Any, list[Any]]:
    """With the labels read and every batch already taken in, so that only the scoring is timed."""
    from mmpose.datasets.transforms import TopdownAffine
    from mmpose.evaluation import CocoMetric
    from mmpose.structures.bbox import bbox_xywh2cs

    found, metric = _arrays("detections"), CocoMetric(str(Path(sys.argv[1], "truth.json")))
    metric.dataset_meta = {"num_keypoints": 17, "sigmas": _arrays("schema")["sigmas"], "dataset_name": "coco"}
    crops = TopdownAffine._fix_aspect_ratio(bbox_xywh2cs(found["boxes"], 1.25)[1], WIDTH / HEIGHT)
    samples = [
        {
            "id": row,
            "img_id": int(image),
            "pred_instances": {"keypoints": pose[None, :, :2], "keypoint_scores": pose[None, :, 2]},
            "gt_instances": {"bbox_scores": found["scores"][row : row + 1], "bbox_scales": crops[row : row + 1]},
        }
        for row, (image, pose) in enumerate(zip(found["image_ids"], found["keypoints"], strict=True))
    ]
    metric.process([], samples)
    return metric, metric.results


def _answer(job: str, name: str = "") -> Any:
    from mmpose.codecs import MSRAHeatmap, SimCCLabel, UDPHeatmap

    if job == "load":
        return _loaded_metric() and None
    if job == "score":
        metric, results = _loaded_metric()
        return list(metric.compute_metrics(results).values())
    sizes, outputs = ((WIDTH, HEIGHT), (WIDTH // 4, HEIGHT // 4)), _arrays(name)
    if job == "simcc":
        return SimCCLabel(sizes[0]).decode(outputs["x"], outputs["y"])[0][0].tolist()
    codec = UDPHeatmap(*sizes) if job == "udp" else MSRAHeatmap(*sizes, sigma=2, unbiased=job == "dark")
    decoded = [codec.decode(crop) for crop in outputs["heatmaps"]]
    return decoded[0][0][0].tolist()


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for line in sys.stdin:
        print(json.dumps(_answer(*line.split())), file=answers, flush=True)
