"""Checking a pose submission against a list of images, with no labels."""

from typing import Any

import msgspec

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.io.json_files import count_numbers
from mhad_jax.pose.checks import detections as checks
from mhad_jax.pose.formats import coco_json, coco_records
from mhad_jax.pose.formats.coco_records import ResultRecord
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import Schema


def validate(
    predictions: PathLike, images: PathLike, schema: Schema | PathLike | None = None, *, shared_keypoints: bool = False
) -> list[str]:
    """Every reason why `evaluate` would refuse a results file; empty if there is none.

    `images` is a COCO file with `images`, and `categories` unless `schema` is given.
    """
    listing = msgspec.structs.replace(coco_json.read_truth_file(images), annotations=[])
    truth = coco_json.ground_truth_of(listing, str(images), schema)
    source, problems = str(predictions), []
    for nan_as_null in (False, True):
        try:
            raws = coco_json.read_result_records(predictions, msgspec.Raw, nan_as_null=nan_as_null)
            break
        except InputError as error:
            problems.append(str(error))
    else:
        return problems[-1:]
    results = _decode_each(raws, source, problems)
    try:
        _mend_fields(results, truth, source, problems)
        found = coco_json.predictions_of(results, source)
        problems += checks.all_problems(Inputs.of(truth, found, Protocol(), shared_keypoints))
    except InputError as error:
        problems.append(str(error))
    return problems


def _decode_each(raws: list[msgspec.Raw], source: str, problems: list[str]) -> list[Any]:
    decoder = msgspec.json.Decoder(ResultRecord, strict=False)
    results: list[ResultRecord | None] = []
    faulty: dict[str, list[int]] = {}
    for index, raw in enumerate(raws):
        try:
            results.append(decoder.decode(raw))
        except msgspec.ValidationError as error:
            results.append(None)
            faulty.setdefault(str(error), []).append(index)
    problems += (f"{source}: detection {first_few(at)} (counting from 0): {cause}" for cause, at in faulty.items())
    return results


def _mend_fields(results: list[Any], truth: GroundTruth, source: str, problems: list[str]) -> None:
    """Notes each faulty field and puts a sound one in its place, so that later checks still see every record."""
    decoded = [each for each in results if each]
    if not decoded:
        results.clear()
        return
    width = coco_json.usual_width([each.keypoints for each in decoded]) or 3 * len(truth.schema)
    model = next((each for each in decoded if count_numbers(each.keypoints) == width), None)
    stand_in = ResultRecord(
        image_id=truth.images.ids[0].item(),
        category_id=truth.categories.ids[0].item() if any(each.category_id is not None for each in decoded) else None,
        keypoints=model.keypoints if model else msgspec.Raw(msgspec.json.encode([0] * width)),
        score=0.0,
    )
    if model and coco_records.has_parts(model):
        stand_in = msgspec.structs.replace(stand_in, **{part: getattr(model, part) for part in coco_records.PARTS})
    results[:] = [each or stand_in for each in results]
    for field in ("image_id", "score", *(() if stand_in.category_id is None else ("category_id",))):
        problems += coco_records.missing_values([getattr(each, field) for each in results], "detection", field, source)
        for each in results:
            if getattr(each, field) is None:
                setattr(each, field, getattr(stand_in, field))
    for field, widths in (("keypoints", (width,)), ("bbox", (4, 0))):
        faulty = coco_records.faulty_rows([getattr(each, field) for each in results], widths)
        problems += coco_records.row_problems(faulty, widths, "detection", field, source)
        for index in (index for records in faulty.values() for index in records):
            setattr(results[index], field, getattr(stand_in, field))
