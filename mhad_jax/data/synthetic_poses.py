"""Synthetic people and detections for the demo, tests and benchmarks. No photograph is behind them."""

import dataclasses
from typing import Any

import numpy as np

from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.schema import Schema, load_schema

_FRAME = np.array([640.0, 480.0])
# COCO's left-hand keypoints on a person of height 1 who faces the camera.
_LEFT = [
    (0.02, -0.45),
    (0.05, -0.44),
    (0.12, -0.31),
    (0.18, -0.14),
    (0.21, 0.02),
    (0.08, 0.02),
    (0.1, 0.26),
    (0.11, 0.48),
]
_STANDING = np.array([(0, -0.43)] + [(side * x, y) for x, y in _LEFT for side in (1, -1)])


@dataclasses.dataclass(frozen=True, eq=False)
class SyntheticPoses:
    """Labels and detections as arrays, which `truth` and `predictions` prepare and the `coco_` methods write out."""

    schema: Schema
    image_ids: np.ndarray
    people: dict[str, np.ndarray]
    results: dict[str, np.ndarray]

    def truth(self) -> GroundTruth:
        arrays: dict[str, Any] = self.people
        return GroundTruth.from_arrays(
            **arrays, schema=self.schema, all_image_ids=self.image_ids, source="synthetic truth"
        )

    def predictions(self) -> Predictions:
        arrays: dict[str, Any] = self.results
        return Predictions(**arrays, source="synthetic detections")

    def coco_truth(self) -> dict[str, Any]:
        people = self.people
        columns = {
            "id": np.arange(len(people["areas"])) + 1,
            "image_id": people["image_ids"],
            "keypoints": people["keypoints"].reshape(-1, 3 * len(self.schema)),
            "num_keypoints": (people["keypoints"][..., 2] > 0).sum(1),
            "area": people["areas"],
            "bbox": people["boxes"],
            "iscrowd": people["crowd"].astype(int),
        }
        return {
            "info": {"description": "Synthetic people made by mhad_jax"},
            "images": [{"id": image, "width": 640, "height": 480} for image in self.image_ids.tolist()],
            "categories": [{"id": 1, "name": "person", "keypoints": list(self.schema.keypoints)}],
            "annotations": _records(columns),
        }

    def coco_results(self, with_boxes: bool = False) -> list[dict[str, Any]]:
        poses = self.results["keypoints"]
        columns = {"image_id": self.results["image_ids"], "keypoints": poses.reshape(-1, 3 * len(self.schema))}
        return _records(columns | {"score": self.results["scores"]} | ({"bbox": boxes_of(poses)} if with_boxes else {}))


def synthetic_poses(
    images: int = 5000,
    schema: str = "coco",
    *,
    people_per_image: float = 2.2,
    results_per_image: float = 20.8,
    error: float = 1.0,
    seed: int = 0,
    model_seed: int = 0,
) -> SyntheticPoses:
    """By default the size of COCO val2017. `error` scales how far detections lie from their labels.

    Most people get one good detection. The others are sloppy duplicates and poses of nobody.
    `model_seed` changes the detections and leaves the labels.
    """
    chosen, rng = load_schema(schema), np.random.default_rng(seed)
    image_ids = np.sort(rng.choice(100 * images, images, replace=False)) + 1
    template = _template(chosen)
    count = round(images * people_per_image)
    popularity = rng.gamma(0.5 if people_per_image < 5 else 8, size=images)
    image = np.sort(rng.choice(images, count, p=popularity / popularity.sum()))
    points, height = _poses(rng, template, count)
    exists = _existing_keypoints(rng, chosen, count)
    crowd = rng.random(count) < 0.02
    annotated = exists & (~crowd & (rng.random(count) < 0.75))[:, None] & (rng.random(exists.shape) < 0.8)
    visibility = annotated * rng.choice([1, 2], exists.shape, p=[0.12, 0.88])
    boxes = boxes_of(points).round(2)
    areas = (0.13 * height**2 * rng.uniform(0.8, 1.3, count)).round(2)
    labels = np.concatenate([points.round() * annotated[..., None], visibility[..., None]], -1)
    people = {"image_ids": image_ids[image], "keypoints": labels, "areas": areas, "boxes": boxes, "crowd": crowd}

    rng = np.random.default_rng([seed, model_seed, 1])
    total = round(images * results_per_image)
    found = np.flatnonzero(rng.random(count) < 0.92)[:total]
    duplicates = rng.integers(max(count, 1), size=min(count, (total - len(found)) // 4))
    source = np.concatenate([found, duplicates])
    sloppiness = error * np.concatenate([rng.lognormal(-0.5, 0.45, len(found)), rng.uniform(1.5, 5, len(duplicates))])
    spread = (sloppiness * np.sqrt(areas[source]))[:, None, None] * np.array(chosen.sigmas)[:, None]
    strays = total - len(source)
    poses = np.concatenate(
        [points[source] + spread * rng.normal(size=(len(source), *template.shape)), _poses(rng, template, strays)[0]]
    )
    believed = np.concatenate([exists[source], np.ones((strays, len(chosen)), bool)])
    confidences = (np.where(believed, 0.68, 0.3) + rng.normal(0, 0.17, believed.shape)).clip(0.01, 0.99)
    scores = np.concatenate(
        [np.exp(-0.35 * sloppiness / error) * rng.uniform(0.7, 1, len(source)), rng.beta(1, 7, strays)]
    )
    result_image = np.concatenate([image[source], rng.integers(images, size=strays)])
    order = np.argsort(result_image, kind="stable")
    # Models compute in float32, which also gives the files their usual long decimals.
    keypoints = np.concatenate([poses, confidences[..., None]], -1, dtype=np.float32)[order].astype(np.float64)
    results = {"image_ids": image_ids[result_image[order]], "keypoints": keypoints, "scores": scores[order]}
    return SyntheticPoses(chosen, image_ids, people, results)


def boxes_of(poses: np.ndarray) -> np.ndarray:
    low = poses[..., :2].min(1)
    return np.concatenate([low, poses[..., :2].max(1) - low], 1)


def _template(schema: Schema) -> np.ndarray:
    """COCO's keypoints stand upright. A residual end lies along its limb; any other point lies near the body."""
    coco = load_schema("coco").keypoints
    rng = np.random.default_rng(0)
    template = _STANDING[rng.integers(len(coco), size=len(schema))] + rng.normal(0, 0.02, (len(schema), 2))
    for k, name in enumerate(schema.keypoints):
        if name in coco:
            template[k] = _STANDING[coco.index(name)]
    for end in schema.residual_ends:
        stem = next(a for a, b in schema.bones if b == end)
        template[end] = (template[stem] + template[min(schema.exclusions[end])]) / 2
    return template


def _poses(rng: np.random.Generator, template: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    height = rng.lognormal(4.9, 0.6, count).clip(25, 460)
    shapes = template + 0.025 * rng.standard_normal((count, *template.shape), np.float32)
    return rng.uniform(0.05, 0.95, (count, 1, 2)) * _FRAME + height[:, None, None] * shapes, height


def _existing_keypoints(rng: np.random.Generator, schema: Schema, count: int) -> np.ndarray:
    ends = list(schema.residual_ends)
    exists = np.ones((count, len(schema)), bool)
    exists[:, ends] = False
    for end in ends:
        has_it = (rng.random(count) < 0.12) & ~exists[:, [e for e in schema.exclusions[end] if e in ends]].any(1)
        exists[np.ix_(np.flatnonzero(has_it), np.array(schema.exclusions[end]))] = False
        exists[has_it, end] = True
    return exists


def _records(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), category_id=1) for row in rows]
