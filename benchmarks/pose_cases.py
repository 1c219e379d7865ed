"""Pose scoring against the Rust evaluators."""

import dataclasses
import functools
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
lazy import hotcoco

from benchmarks.peers import COCO_STYLE, Peers
from benchmarks.processes import START_JAX, command_row, has_room, peak_megabytes, run_python
from benchmarks.timing import ON_ACCELERATOR, OURS, Row, compilations_during, race
from mhad_jax import pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses
from mhad_jax.pose.kernels.precision import SUMMARIES

VAL = "val-sized"
WORKLOADS: dict[str, dict[str, Any]] = {
    "100 images": {"images": 100},
    VAL: {},
    "val-sized, badly localised": {"error": 3.0},
    "val-sized, crowded": {"people_per_image": 14},
    "val-sized, 3 detections an image": {"results_per_image": 3},
    "val-sized, 25 keypoints": {"schema": "inclusive"},
    "val-sized, 133 keypoints": {"schema": "wholebody"},
    "10 times val": {"images": 50_000},
}
_HUGE = ("val-sized, 133 keypoints", "10 times val")
_QUICK = ("100 images", VAL)
_HOTCOCO_LOOP = """
import sys, hotcoco
labels, scores = hotcoco.COCO(sys.argv[1]), []
for path in sys.argv[2:]:
    evaluator = hotcoco.COCOeval(labels, labels.loadRes(path), "keypoints")
    evaluator.evaluate(); evaluator.accumulate(); evaluator.summarize()
    scores.append(float(evaluator.stats[0]))
print(scores, flush=True)
"""


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    truth: Path
    results: Path
    boxed: Path

    @classmethod
    def synthetic(cls, name: str, scratch: Path, **options: Any) -> Workload:
        sample = synthetic_poses(**WORKLOADS[name] | options)
        workload = cls(name, *(scratch / f"{role} {options}.json" for role in ("truth", "results", "boxed")))
        workload.truth.write_bytes(msgspec.json.encode(sample.coco_truth()))
        workload.results.write_bytes(msgspec.json.encode(sample.coco_results()))
        workload.boxed.write_bytes(msgspec.json.encode(sample.coco_results(with_boxes=True)))
        return workload

    @classmethod
    def real(cls, results: Path, scratch: Path) -> Workload:
        records = json.loads(results.read_text())
        for record in records:
            record.setdefault("bbox", boxes_of(np.reshape(record["keypoints"], (1, -1, 3)))[0].tolist())
        (boxed := scratch / "real boxed.json").write_text(json.dumps(records))
        return cls(f"real {results.parent.name}/{results.stem}", results.with_name("truth.json"), results, boxed)


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    for name in _QUICK if quick else WORKLOADS:
        if name in _HUGE and not has_room(name, 10e9):
            continue
        workload = Workload.synthetic(name, scratch, seed=seed)
        yield from _interfaces(workload, is_large=name != "100 images")
        if name in _QUICK:
            arguments = ["pose", f"--ground_truth={workload.truth}", f"--predictions={workload.results}"]
            yield command_row(f"pose, {name}", arguments, scratch, target=None if name == VAL else 1 / 1.3)
        if name == "100 images":
            yield _first_call(workload)
        if name == VAL:
            yield _bootstrap(workload, Workload.synthetic(name, scratch, seed=seed, model_seed=1))
            yield from () if quick else [_many_files(workload, scratch, seed)]
    for pattern in ("coco_val250/model*.json", "coco_small/model.json") if real_data else ():
        for results in sorted((real_data / "keypoints").glob(pattern)):  # type: ignore[operator]
            yield from _interfaces(Workload.real(results, scratch), is_large=False)


def _summaries(truth: pose.GroundTruth, found: pose.Predictions) -> list[float]:
    metrics = pose.evaluate(truth, found).metrics
    return [-1 if metrics[name] is None else metrics[name] for name in SUMMARIES]


def _interfaces(workload: Workload, is_large: bool) -> Iterator[Row]:
    name = workload.name
    truth, found = pose.read_ground_truth(workload.truth), pose.read_predictions(workload.results)
    peers = Peers(workload.truth, workload.results, workload.boxed, truth.schema.sigmas)
    order = np.argsort(found.image_ids, kind="stable")
    poses = found.keypoints[order].astype(np.float64)  # vernier takes no other type.
    arrays = {"image_ids": found.image_ids[order], "keypoints": poses, "scores": found.scores[order]}
    with_boxes = arrays | {"boxes": boxes_of(arrays["keypoints"])}

    rivals = peers.on_loaded_data(with_boxes)
    row = race(
        "loaded data",
        name,
        {OURS: lambda: _summaries(truth, found)} | rivals,
        target=4 if name == VAL else 2.5 if is_large else 1 if "val250" in name else None,
    )
    similar = found.select(np.random.default_rng(0).random(len(found)) < 0.9)
    row.extra["compilations for other predictions"] = compilations_during(lambda: pose.evaluate(truth, similar))
    yield row
    if name in (VAL, "val-sized, 25 keypoints"):
        yield from _in_jit(name, truth, found, rivals)
    del rivals

    runs = 3 if name in _HUGE else None
    ours = {OURS: lambda: _summaries(truth, pose.Predictions(**arrays))}
    yield race("model's arrays", name, ours | peers.from_arrays(with_boxes), target=2 if is_large else None, runs=runs)

    found.save(archive := workload.boxed.with_suffix(".npz"))
    ours = {OURS: lambda: _summaries(pose.read_ground_truth(workload.truth), pose.read_predictions(archive))}
    yield race("labels and a .npz", name, ours | peers.from_files(), target=3 if is_large else None, runs=runs)

    ours = {OURS: lambda: _summaries(pose.read_ground_truth(workload.truth), pose.read_predictions(workload.results))}
    row = race("two JSON files", name, ours | peers.from_files(), target=1 if is_large else None, runs=runs)
    reading = f"pose.read_ground_truth({str(workload.truth)!r}), pose.read_predictions({str(workload.results)!r})"
    if is_large and (peak := peak_megabytes(f"from mhad_jax import pose; pose.evaluate({reading})")):
        row.extra["files, MB"] = (workload.truth.stat().st_size + workload.results.stat().st_size) / 1e6
        row.extra["peak above JAX's own, MB"] = peak["resident"] - peak_megabytes(START_JAX)["resident"]
    yield row


def _in_jit(name: str, truth: pose.GroundTruth, found: pose.Predictions, rivals: dict[str, Any]) -> Iterator[Row]:
    """Resident float32 data, as in an evaluation step."""
    images, labels, exact = len(truth.images), truth.on_device(), _summaries(truth, found)
    flat = jax.device_put((truth.image_index(found.image_ids), found.keypoints, found.scores))
    padded = jax.device_put((*pose.truth_batches(truth, images), *pose.prediction_batch(truth, found)))

    def by_detection(labels: pose.Labels, *flat: Any) -> dict[str, jax.Array]:
        empty = pose.DetectionAccumulator.empty(len(found), truth.schema)
        return empty.update(np.arange(len(found)), *flat).compute(labels)

    def by_image(*padded: Any) -> dict[str, jax.Array]:
        return pose.PoseAccumulator.empty(images, truth.schema).update(*padded).compute()

    def in_one_array(program: Any, *arguments: Any) -> jax.Array:
        scores = program(*arguments)
        return jax.numpy.stack([scores[name] for name in (*SUMMARIES, "licc")])

    programs = {
        "score": (pose.score, (labels, *flat), 20 if ON_ACCELERATOR else 1),
        "DetectionAccumulator": (by_detection, (labels, *flat), None),
        "PoseAccumulator": (by_image, padded, None),
    }
    for title, (program, arguments, target) in programs.items():
        step = functools.partial(jax.jit(functools.partial(in_one_array, program)), *arguments)
        ours = {OURS: lambda step=step: np.asarray(step())[:-1]}
        row = race(f"{title} inside jit", name, ours | rivals, target=target, tolerance=1e-4)
        row.extra["largest difference from float64"] = float(np.abs(ours[OURS]() - np.array(exact)).max())
        yield row
    if ON_ACCELERATOR:
        with jax.enable_x64(True):
            resident = pose.Predictions(found.image_ids, *jax.device_put((found.keypoints, found.scores)))
        yield race("evaluate, arrays on the device", name, {OURS: lambda: _summaries(truth, resident)} | rivals)


def _first_call(workload: Workload) -> Row:
    """In a new process with no cache, once the files are read."""
    script = (
        f"import time; from mhad_jax import pose; truth = pose.read_ground_truth({str(workload.truth)!r}); "
        f"found = pose.read_predictions({str(workload.results)!r}); started = time.perf_counter(); "
        "pose.evaluate(truth, found); print(time.perf_counter() - started)"
    )
    seconds = statistics.median(float(run_python("-c", script)) for _ in range(5))
    return Row("first evaluate in a process", workload.name, {}, {OURS: seconds})


def _many_files(first: Workload, scratch: Path, seed: int) -> Row:
    """Both are whole processes, and read the labels once."""
    paths = [scratch / f"model {number}.json" for number in range(18)]
    for number, path in enumerate(paths):
        path.write_bytes(msgspec.json.encode(synthetic_poses(seed=seed, model_seed=number).coco_results()))

    def ours() -> list[float]:
        flags = f"--ground_truth={first.truth}", "--resamples=0", f"--output={scratch / 'compared.json'}"
        run_python("-m", "mhad_jax", "compare", *flags, *paths, XDG_CACHE_HOME=str(scratch / "cache of compare"))
        return [json.loads((scratch / "compared.json").read_text())["metrics"][f"{path.stem}/ap"] for path in paths]

    def theirs() -> list[float]:
        return json.loads(run_python("-c", _HOTCOCO_LOOP, first.truth, *paths).splitlines()[-1])

    contenders = {OURS: ours} | ({"hotcoco": theirs} if "hotcoco" in COCO_STYLE else {})
    return race("compare command", "18 val-sized JSON files", contenders, target=1.2, runs=3)


def _bootstrap(first: Workload, second: Workload) -> Row:
    """Ours evaluates both models as well; hotcoco has done so before the clock starts."""
    truth = pose.read_ground_truth(first.truth)
    submissions = {"a": pose.read_predictions(first.results), "b": pose.read_predictions(second.results)}
    contenders = {OURS: lambda: [pose.compare(truth, submissions).metrics["a/ap"]]}
    if "hotcoco" in COCO_STYLE:
        both = [Peers(each.truth, each.results, each.boxed, truth.schema.sigmas) for each in (first, second)]
        evaluated = [each.evaluated("hotcoco", *each.load("hotcoco")) for each in both]
        contenders["hotcoco"] = lambda: [hotcoco.compare(*evaluated, n_bootstrap=1000)["metrics_a"]["AP"]]
    return race("1,000 paired resamples", VAL, contenders, target=5, runs=1)
