"""The file that submitters need for `validate`: a ground truth's images and categories, and nothing else."""

import json
from typing import Any

import msgspec

from mhad_jax.core.files import PathLike, check_outputs, write_texts
lazy from mhad_jax.io.json_files import JsonFile

# Only these are copied. Others, such as CrowdPose's crowdIndex, may follow from the labels.
_KEPT = {
    "images": ("id", "file_name", "width", "height", "video_id", "vid_id", "frame_id", "is_labeled"),
    "categories": ("id", "name", "supercategory", "keypoints", "skeleton"),
}


class _Lists(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]] = []


def write_listing(ground_truth: PathLike, output: PathLike) -> int:
    """Gives the number of images. They are sorted by id, since their order could tell of the labels too."""
    check_outputs([output], [ground_truth])
    lists = JsonFile(ground_truth).decode(_Lists)
    kept = {
        name: [{key: x[key] for key in keys if key in x} for x in getattr(lists, name)] for name, keys in _KEPT.items()
    }
    kept["images"].sort(key=lambda image: (len(str(image.get("id"))), str(image.get("id"))))
    write_texts({output: json.dumps(kept) + "\n"})
    return len(kept["images"])
