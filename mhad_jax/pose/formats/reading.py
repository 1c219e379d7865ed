"""`read_predictions`: the reader for a path, by what it ends in."""

from pathlib import Path

from mhad_jax.core.errors import blame
from mhad_jax.core.files import PathLike, unchanged
from mhad_jax.io.json_files import JsonFile
from mhad_jax.pose.formats.coco_detections import detection_records, of_category, predictions_of
from mhad_jax.pose.formats.coco_records import Id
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
    if Path(path).is_dir():
        with blame(path):
            return read_folder(Path(path), schema, box_format)
    with unchanged(path):
        if Path(path).suffix.lower() == ".npz":
            return read_archive(path, schema=schema, box_format=box_format)
        records = detection_records(JsonFile(path))
        records = records if category is None else of_category(records, category)
        return predictions_of(records, str(path), schema=schema, box_format=box_format)
