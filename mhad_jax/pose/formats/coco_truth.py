"""Reading a COCO keypoint file's images, categories and people."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.files import PathLike, unchanged
from mhad_jax.io import coco_records as records_of
from mhad_jax.io.coco_records import SWAP_HINT, Field, Id, PoseRecord
from mhad_jax.io.ids import IdIndex, as_ids
from mhad_jax.io.json_files import JsonFile
from mhad_jax.io.json_numbers import count_numbers
from mhad_jax.pose.checks.labels import check_large_areas
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.schema import SCHEMA_HELP, AreaSource, Schema, load_schema, schema_for_names


class Annotation(PoseRecord, gc=False):
    area: float | None = None
    iscrowd: bool | float | None = None
    num_keypoints: float | None = None
    track_id: Any = None


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: Any = None
    width: Any = None
    height: Any = None
    video_id: Any = None
    vid_id: Any = None
    is_labeled: bool | float | None = None
    crowdIndex: Any = None


class Category(msgspec.Struct):
    id: Id
    name: Any = None
    keypoints: list[str | int] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.keypoints or ()))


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
    category: Id | None = None,
) -> GroundTruth:
    """Reads a COCO keypoint file (.json, .json.gz or .zip) and prepares it for any number of models.

    Args:
        schema: A built-in schema's name or a TOML file. By default the file's keypoint names decide.
        area: "annotation" or "box", in place of the schema's choice.
        fields: Annotation or image fields to keep, for `analyse` to break scores down by.
        category: The id or name of the one category to score. Detections of the others are left out.
    """
    with unchanged(path):
        text = JsonFile(path)
        file = truth_file(text)
        if not file.annotations:
            raise InputError(f"{path}: has no annotations to score against; `mhad-jax validate` needs none")
        names = (fields,) if isinstance(fields, str) else tuple(fields)
        return ground_truth_of(file, str(path), schema, area, category, *_named_fields(text, file, names))


def truth_file(text: JsonFile) -> TruthFile:
    file = text.decode(TruthFile | list[msgspec.Raw])
    if not isinstance(file, list):
        return file
    if file and b'"joints"' in bytes(file[0]):
        raise InputError(f"{text.path}: holds MPII's annotations, which have no OKS; convert them to COCO's format")
    raise InputError(f"{text.path}: holds a list, not an object with images and annotations; {SWAP_HINT}")


def ground_truth_of(
    file: TruthFile,
    source: str,
    schema: Schema | PathLike | None,
    area: AreaSource | None = None,
    category: Id | None = None,
    fields: dict[str, list[Any]] | None = None,
    image_fields: dict[str, list[Any]] | None = None,
) -> GroundTruth:
    people, fields = file.annotations, fields or {}
    image_ids, category_ids = records_of.image_and_category_ids(people, "annotation", source)
    scored, others = _choose_categories(file.categories, category_ids, category, source)
    if others and category_ids:
        own = np.flatnonzero(_index(others).find(as_ids(category_ids, source)) < 0)
        people, image_ids, category_ids = ([each[i] for i in own] for each in (people, image_ids, category_ids))
        fields = {name: [values[i] for i in own] for name, values in fields.items()}
        if not people:
            raise InputError(f"{source}: has no annotation of the category {category!r}")
    chosen = _choose_schema(scored, schema, source)
    keypoints, with_parts = _labelled_keypoints(people, chosen, source)
    # The field decides, even against the labels; but WholeBody's counts the body alone.
    stated = np.array([None if with_parts else person.num_keypoints for person in people], float)
    listed = {
        "file_name": [image.file_name for image in file.images],
        "video_id": [image.vid_id if image.video_id is None else image.video_id for image in file.images],
    }
    if any(image.crowdIndex is not None for image in file.images):
        listed["crowdIndex"] = [image.crowdIndex for image in file.images]
    tracks = [person.track_id for person in people]
    truth = GroundTruth.from_arrays(
        image_ids,
        keypoints,
        schema=chosen,
        areas=np.array([person.area for person in people], float),
        boxes=records_of.read_boxes(people, "annotation", source),
        crowd=np.array([person.iscrowd or 0 for person in people], bool),
        ignored=np.where(np.isnan(stated), ~(keypoints[..., 2] > 0).any(1), stated == 0),
        category_ids=category_ids or ([scored[0].id] * len(people) if len(scored) == 1 else None),
        all_image_ids=[image.id for image in file.images],
        all_category_ids=[each.id for each in scored] or None,
        unlabelled_image_ids=[image.id for image in file.images if image.is_labeled == 0],
        area=area,
        fields=fields,
        image_fields=listed | (image_fields or {}),
        track_ids=None if tracks.count(None) == len(tracks) else tracks,
        source=source,
    )
    check_large_areas(truth.areas, truth.boxes, ((image.width, image.height) for image in file.images), source)
    return dataclasses.replace(
        truth,
        body_keypoints=len(load_schema("coco")) if with_parts else None,
        other_categories=_index(others),
        whole_image_fields=tuple(image_fields or ()),
    )


def _index(categories: list[Category]) -> IdIndex:
    return IdIndex(as_ids([category.id for category in categories], "categories"))


def _choose_categories(
    categories: list[Category], used_ids: list[Any] | None, wanted: Id | None, source: str
) -> tuple[list[Category], list[Category]]:
    """Those scored, and those set aside: all but the one wanted, or unused ones of other skeletons."""
    if wanted is not None:
        by_id = _index(categories)
        at = by_id.find(as_ids([wanted], "category"))[0]
        scored = [each for each in categories if each.name == wanted or by_id.find(as_ids([each.id], source)) == at]
        if len(scored) != 1:
            raise InputError(f"{source}: `category` (--category) must be one of {_listing(categories)}")
        return scored, [each for each in categories if each is not scored[0]]
    skeletons = [each for each in categories if each.names]
    if len({_skeleton(each) for each in skeletons}) <= 1:
        return categories, []
    used = IdIndex(as_ids(used_ids, source)) if used_ids else _index(categories)
    in_use = [each for each in skeletons if used.find(as_ids([each.id], source))[0] >= 0]
    if len({_skeleton(each) for each in in_use}) != 1:
        raise InputError(
            f"{source}: its categories have different keypoints; choose one with `category` (--category): "
            + _listing(in_use or skeletons)
        )
    others = [each for each in skeletons if _skeleton(each) != _skeleton(in_use[0])]
    return [each for each in categories if each not in others], others


def _skeleton(category: Category) -> Any:
    try:
        return schema_for_names(category.names, "").name
    except InputError:
        return category.names


def _listing(categories: list[Category]) -> str:
    return first_few((f"{each.id} ({each.name})" if each.name else each.id for each in categories), 10)


def _choose_schema(categories: list[Category], schema: Schema | PathLike | None, source: str) -> Schema:
    names = next((category.names for category in categories if category.names), ())
    if schema is None:
        return schema_for_names(names, source)
    chosen = load_schema(schema)
    if chosen.is_reordering_of(names):
        raise InputError(f"{source}: its keypoints are in another order than the {chosen.name} schema's")
    return chosen


def _labelled_keypoints(people: list[Annotation], schema: Schema, source: str) -> tuple[np.ndarray, bool]:
    """(G, K, 3), and whether WholeBody's parts were joined to make it."""
    absent = records_of.absent_among([person.keypoints for person in people])
    if len(absent) == len(people):
        if people:
            raise InputError(f"{source}: no annotation has `keypoints`; this needs a person keypoints file")
        return np.zeros((0, len(schema), 3)), False
    present = np.delete(np.arange(len(people)), absent)
    first, width = people[present[0]], 3 * len(schema)
    with_parts = records_of.has_parts(first) and count_numbers(first.keypoints) != width
    rows = records_of.keypoint_rows(people, with_parts)
    usual = records_of.usual_width([rows[i] for i in present[: records_of.SAMPLED_ROWS]])
    if records_of.point_width(first, source) == 2 or usual not in (width, None):
        raise InputError(
            f"{source}: annotations have {usual} keypoint values, but the {schema.name} schema needs x, y and v "
            f"for {len(schema)} keypoints; {SCHEMA_HELP}"
        )
    lists = records_of.keypoint_lists(width, 3, with_parts)
    nothing = msgspec.json.encode([0] * width) + b",[]" * (lists[0] - 1)
    for i in absent:
        rows[i] = rows[i] if people[i].num_keypoints else nothing
    return Field(source, "annotation", "keypoints").table(rows, width, lists).reshape(-1, len(schema), 3), with_parts


def _named_fields(
    text: JsonFile, file: TruthFile, names: tuple[str, ...]
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Each person's value of each field, their own or else their image's; and the fields that only images have."""
    if not names:
        return {}, {}
    renamed, source = {f"field{i}": name for i, name in enumerate(dict.fromkeys(names))}, str(text.path)
    record: Any = msgspec.defstruct("Record", [(key, Any, None) for key in renamed], rename=renamed)
    extra = text.decode(msgspec.defstruct("File", [("images", list[record]), ("annotations", list[record])]))
    images = IdIndex(ids := as_ids([image.id for image in file.images], source))
    listing = dict(zip(images.find(ids).tolist(), extra.images, strict=True))
    own_images = images.find(as_ids([person.image_id for person in file.annotations], source)).tolist()
    fields, image_fields = {}, {}
    for key, name in renamed.items():
        own = [getattr(person, key) for person in extra.annotations]
        fields[name] = [
            getattr(listing.get(image), key, None) if value is None else value
            for value, image in zip(own, own_images, strict=True)
        ]
        if all(value is None for value in fields[name]):
            raise InputError(f"{source}: no annotation or image has the field {name!r}")
        if all(value is None for value in own):
            image_fields[name] = [getattr(image, key) for image in extra.images]
    return fields, image_fields
