"""Readers for COCO ground-truth and results files."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.io.ids import IdIndex, as_ids
from mhad_jax.io.json_files import count_numbers, read_json
from mhad_jax.pose.formats import coco_records as records_of
from mhad_jax.pose.formats.coco_records import Annotation, Category, Image, ResultRecord
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.schema import SCHEMA_HELP, AreaSource, Schema, load_schema, schema_for_names

Record = TypeVar("Record")
_SWAP_HINT = "are the ground truth and the results swapped?"


class _WrappedResults(msgspec.Struct, Generic[Record]):
    annotations: list[Record] | None = None


class TruthFile(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation] = []
    categories: list[Category] = []


def read_ground_truth(
    path: PathLike,
    schema: Schema | PathLike | None = None,
    *,
    area: AreaSource | None = None,
    fields: Iterable[str] = (),
) -> GroundTruth:
    """Reads a COCO keypoint file (.json or .json.gz) and prepares it for any number of models.

    Args:
        schema: A built-in schema's name or a TOML file. By default the file's keypoint names decide.
        area: "annotation" or "box", in place of the schema's choice.
        fields: Annotation or image fields to keep, for `analyse` to break scores down by.
    """
    file = read_truth_file(path)
    if not file.annotations:
        raise InputError(f"{path}: has no annotations to score against; `mhad-jax validate` needs none")
    return ground_truth_of(file, str(path), schema, area, _named_fields(path, file, tuple(fields)))


def read_truth_file(path: PathLike) -> TruthFile:
    file = read_json(path, TruthFile | list[msgspec.Raw])
    if isinstance(file, list):
        raise InputError(f"{path}: holds a list, not an object with images and annotations; {_SWAP_HINT}")
    return file


def ground_truth_of(
    file: TruthFile,
    source: str,
    schema: Schema | PathLike | None,
    area: AreaSource | None = None,
    fields: dict[str, list[Any]] | None = None,
) -> GroundTruth:
    people, chosen = file.annotations, _choose_schema(file.categories, schema, source)
    image_ids, category_ids = _image_and_category_ids(people, "annotation", source)
    keypoints, with_parts = _labelled_keypoints(people, chosen, source)
    # The field decides, even against the labels; but WholeBody's counts the body alone.
    stated = np.array([None if with_parts else person.num_keypoints for person in people], float)
    videos = [image.vid_id if image.video_id is None else image.video_id for image in file.images]
    truth = GroundTruth.from_arrays(
        image_ids,
        keypoints,
        schema=chosen,
        areas=np.array([person.area for person in people], float),
        boxes=records_of.read_boxes(people, "annotation", source),
        crowd=[bool(person.iscrowd) for person in people],
        ignored=np.where(np.isnan(stated), ~(keypoints[..., 2] > 0).any(1), stated == 0),
        category_ids=category_ids or ([file.categories[0].id] * len(people) if len(file.categories) == 1 else None),
        all_image_ids=[image.id for image in file.images],
        all_category_ids=[category.id for category in file.categories] or None,
        area=area,
        fields=fields,
        image_fields={"file_name": [image.file_name for image in file.images], "video_id": videos},
        source=source,
    )
    return dataclasses.replace(truth, body_keypoints=len(load_schema("coco"))) if with_parts else truth


def read_predictions(path: PathLike) -> Predictions:
    """Reads COCO results: a list, or an object with `annotations`, as .json or .jsonl, plain or .gz."""
    return predictions_of(read_result_records(path, ResultRecord), str(path))


def read_result_records(path: PathLike, record: Any, *, nan_as_null: bool = False) -> list[Any]:
    file = read_json(path, list[record] | _WrappedResults[record], record, nan_as_null=nan_as_null)
    results = file if isinstance(file, list) else file.annotations
    if results is None:
        raise InputError(f"{path}: holds neither a list of results nor an object with `annotations`")
    return results


def predictions_of(results: Sequence[ResultRecord], source: str) -> Predictions:
    if not results:
        return Predictions([], [], [], source=source)
    scores = [result.score for result in results]
    for problem in records_of.missing_values(scores, "detection", "score", source):
        raise InputError(f"{problem}; {_SWAP_HINT}" if scores.count(None) == len(scores) else problem)
    image_ids, category_ids = _image_and_category_ids(results, "detection", source)
    with_parts = records_of.has_parts(results[0])
    per_point = records_of.point_width(results[0], source)
    rows = records_of.keypoint_rows(results, with_parts)
    width = usual_width(rows)
    if not width:
        raise InputError(f"{source}: detection 0 (counting from 0): `keypoints` is not a list of numbers")
    keypoints = records_of.read_table(rows, width, "detection", "keypoints", source)
    if per_point and not width % per_point:
        keypoints = keypoints.reshape(len(rows), -1, per_point)
    whole_scores = [result.wholebody_score for result in results] if with_parts else [None]
    return Predictions(
        image_ids,
        keypoints,
        np.fromiter(scores, float, len(scores)),
        records_of.read_boxes(results, "detection", source),
        category_ids,
        body_keypoints=(count_numbers(results[0].keypoints) or 0) // (per_point or 3) if with_parts else None,
        whole_scores=None if None in whole_scores else whole_scores,
        source=source,
    )


def usual_width(rows: Sequence[Any]) -> int | None:
    """Goes by a few records, so that a faulty first one is the one blamed."""
    widths = [count_numbers(row) for row in rows[:5]]
    return max(widths, key=lambda width: widths.count(width) if width else 0)


def _image_and_category_ids(records: Sequence[Any], kind: str, source: str) -> tuple[list[Any], list[Any] | None]:
    images, categories = [record.image_id for record in records], [record.category_id for record in records]
    has_categories = any(category is not None for category in categories)
    for values, field in [(images, "image_id")] + [(categories, "category_id")] * has_categories:
        for problem in records_of.missing_values(values, kind, field, source):
            raise InputError(problem)
    return images, categories if has_categories else None


def _choose_schema(categories: list[Category], schema: Schema | PathLike | None, source: str) -> Schema:
    name_lists = [category.keypoints for category in categories if category.keypoints]
    if schema is not None:
        chosen = load_schema(schema)
        if any(map(chosen.is_reordering_of, name_lists)):
            raise InputError(f"{source}: its keypoints are in another order than the {chosen.name} schema's")
        return chosen
    schemas = {schema_for_names(names, source) for names in name_lists or [[]]}
    if len(schemas) > 1:
        raise InputError(f"{source}: its categories have different keypoints; score each in a file of its own")
    return schemas.pop()


def _labelled_keypoints(people: list[Annotation], schema: Schema, source: str) -> tuple[np.ndarray, bool]:
    """(G, K, 3), and whether WholeBody's parts were joined to make it."""
    present = [not records_of.is_absent(person.keypoints) for person in people]
    if not any(present):
        if people:
            raise InputError(f"{source}: no annotation has `keypoints`; this needs a person keypoints file")
        return np.zeros((0, len(schema), 3)), False
    first, width = people[present.index(True)], 3 * len(schema)
    with_parts = records_of.has_parts(first) and count_numbers(first.keypoints) != width
    rows = records_of.keypoint_rows(people, with_parts)
    usual = usual_width([row for row, is_present in zip(rows, present, strict=True) if is_present])
    if records_of.point_width(first, source) == 2 or usual not in (width, None):
        raise InputError(
            f"{source}: annotations have {usual} keypoint values, but the {schema.name} schema needs x, y and v "
            f"for {len(schema)} keypoints; {SCHEMA_HELP}"
        )
    nothing = msgspec.json.encode([0] * width)
    rows = [
        row if is_present or person.num_keypoints else nothing
        for row, is_present, person in zip(rows, present, people, strict=True)
    ]
    return records_of.read_table(rows, width, "annotation", "keypoints", source).reshape(-1, len(schema), 3), with_parts


def _named_fields(path: PathLike, file: TruthFile, names: tuple[str, ...]) -> dict[str, list[Any]]:
    """Each person's value of each field: their annotation's, or else their image's."""
    if not names:
        return {}
    renamed = {f"field{i}": name for i, name in enumerate(dict.fromkeys(names))}
    record: Any = msgspec.defstruct("Record", [(key, Any, None) for key in renamed], rename=renamed)
    extra = read_json(path, msgspec.defstruct("File", [("images", list[record]), ("annotations", list[record])]))
    images = IdIndex(ids := as_ids([image.id for image in file.images], str(path)))
    listing = dict(zip(images.find(ids).tolist(), extra.images, strict=True))
    own_images = images.find(as_ids([person.image_id for person in file.annotations], str(path))).tolist()
    fields = {}
    for key, name in renamed.items():
        fields[name] = [
            getattr(listing.get(image), key, None) if getattr(person, key) is None else getattr(person, key)
            for person, image in zip(extra.annotations, own_images, strict=True)
        ]
        if all(value is None for value in fields[name]):
            raise InputError(f"{path}: no annotation or image has the field {name!r}")
    return fields
