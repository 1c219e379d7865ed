"""Checking a pose submission against a list of images, with no labels."""

from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.results import Validation
from mhad_jax.io import coco_detections, coco_records
from mhad_jax.io.coco_detections import DetectionRecord
from mhad_jax.io.coco_records import Field, Id
from mhad_jax.io.json_files import JsonFile
from mhad_jax.io.json_numbers import count_numbers
from mhad_jax.pose.checks.detections import all_problems
from mhad_jax.pose.formats import coco_truth
from mhad_jax.pose.formats.reading import read_predictions
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import Schema


def validate(
    predictions: PathLike,
    images: PathLike,
    schema: Schema | PathLike | None = None,
    *,
    shared_keypoints: bool = False,
    category: Id | None = None,
    prediction_schema: Schema | PathLike | None = None,
    box_format: Any = None,
) -> list[str]:
    """Every reason why `evaluate` would refuse a file, short of those that need labels; empty if there is none.

    `images` is a COCO file with `images`, and `categories` unless `schema` is given.
    """
    listing = read_listing(images, schema, category)
    return review(predictions, listing, shared_keypoints, schema=prediction_schema, box_format=box_format).problems


def read_listing(path: PathLike, schema: Schema | PathLike | None = None, category: Id | None = None) -> GroundTruth:
    """A COCO file's images and categories, as ground truth with nobody in it."""
    file = msgspec.structs.replace(coco_truth.truth_file(JsonFile(path)), annotations=[])
    return coco_truth.ground_truth_of(file, str(path), schema, category=category)


def review(
    submission: Predictions | PathLike,
    listing: GroundTruth,
    shared_keypoints: bool = False,
    protocol: Protocol | None = None,
    **options: Any,
) -> Validation:
    """The problems and, if it can be read, how much of the test set it covers. `options` are `read_predictions`'."""
    detections, problems = (
        (submission, []) if isinstance(submission, Predictions) else _read(submission, listing, options)
    )
    if detections is None:
        return Validation.of(problems, submission)
    inputs = Inputs.of(listing, detections, protocol or Protocol(), shared_keypoints)
    images, covered = (
        int(listing.is_scored.sum()),
        int(listing.is_scored[np.unique(inputs.image[inputs.image >= 0])].sum()),
    )
    notes = [f"It has {len(detections):,} detections, on {covered:,} of the {images:,} images."]
    notes += ["Everyone on an image without detections counts as missed."] * (covered < images)
    counts = {"detections": len(detections), "images": images, "images_covered": covered}
    return Validation.of([*problems, *all_problems(inputs)], detections.source, notes, **counts)


def _read(path: PathLike, listing: GroundTruth, options: dict[str, Any]) -> tuple[Predictions | None, list[str]]:
    """If it cannot be read as it is, record by record, so that every fault is found."""
    try:
        return read_predictions(path, category=listing.chosen_category, **options), []
    except InputError as error:
        problems: list[str] = []
        try:
            records = _decode_each(coco_detections.detection_records(JsonFile(path), msgspec.Raw), str(path), problems)
            whole = _mended(records, listing, str(path), problems)
            mended = Predictions(**coco_detections.columns_of(whole, str(path), options.get("box_format")), **options)
        except InputError:
            mended = None
        return mended, problems or [str(error)]


def _decode_each(raws: list[msgspec.Raw], source: str, problems: list[str]) -> list[DetectionRecord | None]:
    decoder = msgspec.json.Decoder(DetectionRecord, strict=False)
    records: list[DetectionRecord | None] = []
    faulty: dict[str, list[int]] = {}
    for index, raw in enumerate(raws):
        try:
            records.append(decoder.decode(raw))
        except (msgspec.ValidationError, UnicodeDecodeError) as error:
            records.append(None)
            faulty.setdefault(str(error), []).append(index)
    problems += (f"{Field(source, 'detection', '').at(at)}: {cause}" for cause, at in faulty.items())
    return records


def _mended(given: list[Any], listing: GroundTruth, source: str, problems: list[str]) -> list[DetectionRecord]:
    """Notes each faulty field and puts a sound one in its place, so that later checks still see every record."""
    decoded = [each for each in given if each]
    if not decoded:
        return []
    width = coco_records.usual_width([each.keypoints for each in decoded]) or 3 * len(listing.schema)
    model = next((each for each in decoded if count_numbers(each.keypoints) == width), None)
    stand_in = msgspec.structs.replace(
        model or DetectionRecord(keypoints=msgspec.Raw(msgspec.json.encode([0] * width))),
        image_id=listing.images.ids[0].item(),
        category_id=listing.categories.ids[0].item() if any(each.category_id is not None for each in decoded) else None,
        score=0.0,
        bbox=coco_records.ABSENT,
    )
    records = [each or stand_in for each in given]
    for name in ("image_id", "score", *(() if stand_in.category_id is None else ("category_id",))):
        problems += Field(source, "detection", name).missing([getattr(each, name) for each in records])
        for each in records:
            if getattr(each, name) is None:
                setattr(each, name, getattr(stand_in, name))
    lists = coco_records.keypoint_lists(width, coco_records.point_width(stand_in, source), False)
    for name, widths, nesting in (("keypoints", (width,), lists), ("bbox", (0, 4, 5), (1, 2))):
        faulty = coco_records.faulty_rows([getattr(each, name) for each in records], widths, nesting)
        problems += Field(source, "detection", name).problems(faulty)
        for index in (index for at in faulty.values() for index in at):
            setattr(records[index], name, getattr(stand_in, name))
    return records
