"""Decoding, rescoring and NMS against MMPose, if `MMPOSE_PYTHON` names an interpreter that has it."""

import contextlib
import functools
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.timing import OURS, Row, race
from mhad_jax import pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses
from mhad_jax.pose.kernels.precision import SUMMARIES

Rivals = Callable[[str], dict[str, Callable[[], Any]]]
SETTINGS: pose.Options = {"rescore": "bbox_keypoint", "nms": "oks", "input_size": (256, 192), "rules": "xtcocotools"}


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    with _mmpose(scratch) as rivals:
        for crops in (64,) if quick else (64, 1024):
            yield from _decoding(crops, scratch, rivals, seed)
        yield _scoring(scratch, (lambda _: {}) if quick else rivals, seed)


@contextlib.contextmanager
def _mmpose(scratch: Path) -> Iterator[Rivals]:
    if not os.environ.get("MMPOSE_PYTHON"):
        yield lambda _: {}
        return
    command = [os.environ["MMPOSE_PYTHON"], "-W", "ignore", Path(__file__).with_name("mmpose_peer.py"), scratch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def ask(job: str) -> Any:
            print(job, file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        yield lambda job: {"MMPose": lambda: ask(job)}


def _decoding(crops: int, scratch: Path, rivals: Rivals, seed: int) -> Iterator[Row]:
    """Synthetic output: a blob for each keypoint, on noise."""
    rng = np.random.default_rng(seed)

    def blobs(size: int, sigma: float) -> np.ndarray:
        return np.exp(-np.square((np.arange(size) - size * rng.uniform(0.05, 0.95, (crops, 17, 1))) / sigma) / 2)

    heatmaps = rng.uniform(0.1, 1, (crops, 17, 1, 1)) * blobs(64, 2)[..., None] * blobs(48, 2)[..., None, :]
    outputs = {"heatmaps": heatmaps + rng.normal(0, 0.003, heatmaps.shape), "x": blobs(384, 5), "y": blobs(512, 6)}
    outputs = {name: array.astype(np.float32) for name, array in outputs.items()}
    np.savez(scratch / f"{crops}.npz", **outputs)
    resident = jax.device_put(outputs)
    for method in ("msra", "dark", "udp", "simcc"):
        decode = functools.partial(pose.decode_heatmaps, resident["heatmaps"], method=method)
        if method == "simcc":
            decode = functools.partial(pose.decode_simcc, resident["x"], resident["y"])
        contenders = {OURS: lambda decode=decode: np.asarray(decode())[0, :, :2]} | rivals(f"{method} {crops}")
        row = race(f"decoding, {method}", f"{crops:,} crops", contenders, tolerance=1e-4, target=10)
        row.extra["µs a crop"] = 1e6 * row.warm_seconds[OURS] / crops
        yield row


def _scoring(scratch: Path, rivals: Rivals, seed: int) -> Row:
    sample = synthetic_poses(seed=seed)
    truth, found = sample.truth(), pose.Predictions(**sample.results, boxes=boxes_of(sample.results["keypoints"]))
    (scratch / "truth.json").write_text(json.dumps(sample.coco_truth()))
    np.savez(scratch / "schema.npz", sigmas=truth.schema.sigmas)
    found.save(scratch / "detections.npz")
    for load in rivals("load").values():
        load()

    def ours() -> list[float]:
        metrics = pose.evaluate(truth, found, **SETTINGS).metrics
        return [metrics[name] for name in SUMMARIES]

    return race(
        "rescoring, NMS and AP", "val-sized", {OURS: ours} | rivals("score"), tolerance=1e-9, target=200, runs=3
    )
