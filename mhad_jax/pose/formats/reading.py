"""`read_predictions`: the reader for a path, by what it ends in."""

from pathlib import Path

from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike, unchanged
from mhad_jax.io.coco_detections import DetectionRecord, Parsed, columns_of, detection_records
from mhad_jax.io.coco_records import Id
from mhad_jax.io.ids import IdIndex, as_ids
from mhad_jax.io.json_files import JsonFile
from mhad_jax.pose.formats.npz import read_archive
from mhad_jax.pose.formats.per_image import read_folder
from mhad_jax.pose.predictions import BoxFormat, Predictions
from mhad_jax.pose.schema import Schema


def read_predictions(
    path: PathLike,
    schema: Schema | PathLike | None = None,
    *,
    box_format: BoxFormat | None = None,
    category: Id | None = None,
) -> Predictions:
    """Reads COCO's results (.json or .jsonl; plain, .gz or in a .zip), a .npz, or a folder with a file for each image.

    Args:
        schema, box_format: As in `Predictions`.
        category: The id of the one category to read, from JSON whose categories have different keypoints.
    """
    if isinstance(path, Parsed):
        if category is None:
            return Predictions(**path.columns, schema=schema, box_format=box_format)
        path = path.path
    if Path(path).is_dir():
        with blame(path):
            return read_folder(Path(path), schema, box_format)
    with unchanged(path):
        if Path(path).suffix.lower() == ".npz":
            return read_archive(path, schema=schema, box_format=box_format)
        records = detection_records(JsonFile(path))
        records = records if category is None else _of_category(records, category)
        return Predictions(**columns_of(records, str(path), box_format), schema=schema, box_format=box_format)


def _of_category(records: list[DetectionRecord], category: Id) -> list[DetectionRecord]:
    """Those of one category, and any that name none."""
    ids = [category if record.category_id is None else record.category_id for record in records]
    is_own = IdIndex(as_ids([category], "category")).find(as_ids(ids, "category_id")) == 0
    if records and not is_own.any():
        raise InputError(f"no detection has the category_id {category!r}")
    return [record for record, kept in zip(records, is_own, strict=True) if kept]
