"""A folder with one JSON file for each image, as MMPose's inferencer and OpenPose write them."""

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.io.coco_detections import DetectionRecord, columns_of
from mhad_jax.io.json_files import JsonFile
from mhad_jax.pose.predictions import Predictions

_NAME, _HIDDEN = re.compile(r"(.+)\.json(?:\.gz)?", re.I), re.compile(r"(^|/)\.")
_DEMO_PREFIX = re.compile(r"(?<![^/])results_(?=[^/]+$)")
_OPENPOSE_SCHEMAS = {25: "body25", 18: "openpose18"}


class _Instance(DetectionRecord, gc=False):
    """MMPose's: x, y pairs, their `keypoint_scores`, and the person's box as corners."""

    bbox_score: float | None = None


class _Person(msgspec.Struct, gc=False):
    pose_keypoints_2d: msgspec.Raw


class _Frame(msgspec.Struct, gc=False):
    """OpenPose's has `people`. MMPose's demo scripts write `instance_info`, in a file named `results_*`."""

    people: list[_Person] | None = None
    instance_info: list[_Instance] | None = None


def read_folder(folder: Path, schema: Any = None, box_format: Any = None) -> Predictions:
    """An image goes by its file's path within the folder, less `.json` and OpenPose's `_keypoints`."""
    inside = {path: path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))}
    paths = {
        path: found[1] for path, name in inside.items() if (found := _NAME.fullmatch(name)) and not _HIDDEN.search(name)
    }
    if len(set(paths.values())) < len(paths):
        raise InputError(f"{folder}: holds an image's file both plain and compressed; remove one")
    if not paths:
        raise InputError(f"{folder}: holds no .json file")
    files = {path: JsonFile(path, mapped=False).decode(list[_Instance] | _Frame) for path in paths}
    for path, file in files.items():
        if isinstance(file, _Frame) and file.people is None:
            if file.instance_info is None:
                raise InputError(f"{path}: holds no `people` or `instance_info`, so it is not one image's file")
            files[path], paths[path] = file.instance_info, _DEMO_PREFIX.sub("", paths[path])
    from_openpose = {isinstance(file, _Frame) for file in files.values()}
    if len(from_openpose) > 1:
        raise InputError(f"{folder}: holds both OpenPose's files and others")
    records: list[DetectionRecord] = []
    for path, file in files.items():
        if isinstance(file, _Frame):
            name = paths[path].removesuffix("_keypoints")
            records += (
                DetectionRecord(name, keypoints=each.pose_keypoints_2d, score=0.0) for each in file.people or ()
            )
        elif any(each.image_id is not None for each in file):
            raise InputError(f"{path}: has image ids, so it is not one image's file; name the file and not its folder")
        else:
            records += (_scored(each, path, paths[path]) for each in file)
    names = [record.image_id for record in records]
    if from_openpose == {False}:
        columns = columns_of(records, str(folder), box_format := box_format or "xyxy")
        columns["file_names"] = names
        return Predictions(**columns, schema=schema, box_format=box_format)
    poses = Predictions(**columns_of(records, str(folder))).keypoints
    # OpenPose's files have no score for a person, so the mean confidence stands in.
    scores = poses[..., -1].mean(1, dtype=np.float64) if records else []
    schema = schema or _OPENPOSE_SCHEMAS.get(poses.shape[1])
    return Predictions(names, poses, scores, schema=schema, file_names=names, source=str(folder))


def _scored(instance: _Instance, path: Path, name: str) -> _Instance:
    instance.image_id = name
    instance.score = instance.bbox_score if instance.score is None else instance.score
    if instance.score is None:
        raise InputError(
            f"{path}: a person has no `bbox_score` or `score`; are these MMPose's files for single images?"
        )
    return instance
