"""Detections as other tools write them, and our own archive."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses
from mhad_jax.pose.schema import BUILT_IN

SAMPLE = synthetic_poses(12, results_per_image=4)
IDS, POSES, SCORES = SAMPLE.results.values()
BOXES = boxes_of(POSES)
EXPECTED = pose.evaluate(SAMPLE.truth(), SAMPLE.predictions()).metrics
# COCO's keypoints among BODY_25's, from OpenPose's own list.
IN_BODY_25 = [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11]
STORED = Path(__file__).parents[1] / "stored" / "format_1" / "detections.npz"


def name_of(image):
    return f"frame.{image:05d}"


@pytest.fixture
def scores_of(write_json, scored):
    labels = SAMPLE.coco_truth()
    for image in labels["images"]:
        image["file_name"] = f"val/{name_of(image['id'])}.jpg"
    return lambda path, **flags: scored("pose", ground_truth=write_json("gt.json", labels), predictions=path, **flags)[
        "metrics"
    ]


def records(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(np.asarray(x).tolist() for x in columns.values()))]  # noqa: B905


def test_alphapose_with_halpe_keypoints(scores_of, write_json):
    halpe = np.concatenate([POSES, POSES[:, :9] * 0 + POSES.mean(1, keepdims=True)], 1).reshape(len(POSES), -1)
    names, ones = [f"{name_of(image)}.jpg" for image in IDS], np.ones(len(IDS), int)
    written = records(image_id=names, category_id=ones, keypoints=halpe, score=SCORES, box=BOXES, idx=ones[:, None])
    assert scores_of(write_json("alphapose-results.json", written), prediction_schema="halpe26") == EXPECTED


def test_ultralytics(scores_of, write_json):
    stems = [name_of(image) for image in IDS]
    columns = {"image_id": stems, "file_name": [f"{stem}.jpg" for stem in stems], "category_id": np.ones(len(IDS), int)}
    written = records(**columns, bbox=BOXES, score=SCORES, keypoints=POSES.reshape(len(POSES), -1))
    assert scores_of(write_json("predictions.json", written)) == EXPECTED


def test_mmposes_folder(scores_of, tmp_path):
    corners = np.concatenate([BOXES[:, :2], BOXES[:, :2] + BOXES[:, 2:]], 1)[:, None]
    written = records(keypoints=POSES[..., :2], keypoint_scores=POSES[..., 2], bbox=corners, bbox_score=SCORES)
    (folder := tmp_path / "predictions").mkdir()
    for image in SAMPLE.image_ids:
        (folder / f"{name_of(image)}.json").write_text(json.dumps([written[i] for i in np.flatnonzero(image == IDS)]))
    assert scores_of(folder) == EXPECTED


def test_the_folder_of_mmposes_demo(scores_of, write_json, command, tmp_path):
    written = records(keypoints=POSES[..., :2], keypoint_scores=POSES[..., 2], bbox_score=SCORES)
    (folder := tmp_path / "predictions").mkdir()
    for image in SAMPLE.image_ids:
        frame = {"meta_info": {}, "instance_info": [written[i] for i in np.flatnonzero(image == IDS)]}
        (last := folder / f"results_{name_of(image)}.json").write_text(json.dumps(frame))
    assert scores_of(folder)["ap"] == EXPECTED["ap"]
    truth, before = write_json("gt.json", SAMPLE.coco_truth()), last.read_text()
    for output in (last, folder / "scores.json"):
        assert "among the" in command("pose", ground_truth=truth, predictions=folder, output=output, status=2)
        assert "among the" in command("compare", folder, ground_truth=truth, output=output, status=2)
    assert last.read_text() == before
    last.write_text("{}")
    with pytest.raises(InputError, match="not one image's file"):
        pose.read_predictions(folder)


def test_torchvisions_confidences_in_a_zip_with_a_readme(tmp_path):
    flagged = np.concatenate([POSES[..., :2], np.ones_like(POSES[..., 2:])], -1)
    written = records(image_id=IDS, keypoints=flagged, keypoints_scores=POSES[..., 2], score=SCORES)
    with zipfile.ZipFile(tmp_path / "dt.zip", "w") as archive:
        archive.writestr("README.txt", "Our model")
        archive.writestr("dt.json", json.dumps(written))
    np.testing.assert_array_equal(pose.read_predictions(tmp_path / "dt.zip").keypoints, POSES)


def test_openposes_folder(scores_of, tmp_path):
    body = np.repeat(POSES.mean(1, keepdims=True), 25, 1)
    body[:, IN_BODY_25] = POSES
    written = records(person_id=[[-1]] * len(IDS), pose_keypoints_2d=body.reshape(len(body), -1))
    (folder := tmp_path / "output").mkdir()
    for image in SAMPLE.image_ids:
        frame = {"version": 1.3, "people": [written[i] for i in np.flatnonzero(image == IDS)]}
        (folder / f"{name_of(image)}_keypoints.json").write_text(json.dumps(frame))
    assert (
        scores_of(folder) == pose.evaluate(SAMPLE.truth(), pose.Predictions(IDS, POSES, POSES[..., 2].mean(1))).metrics
    )


def test_keypoints_that_a_schema_lacks_are_named():
    found = pose.Predictions(IDS, POSES[:, :14], SCORES, schema="crowdpose")
    with pytest.raises(InputError, match="nose"):
        pose.evaluate(SAMPLE.truth(), found)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_schema_mirrors_onto_itself(name):
    schema = pose.load_schema(name)
    np.testing.assert_array_equal(schema.mirrored[schema.mirrored], np.arange(len(schema)))
    assert (schema.mirrored != np.arange(len(schema))).sum() > len(schema) / 2


def test_an_archive_keeps_everything(scores_of, tmp_path):
    body = np.zeros((len(IDS), 25, 3), np.float32)
    body[:, IN_BODY_25] = POSES
    names = [f"{name_of(image)}.jpg" for image in IDS]
    pose.Predictions(names, body, SCORES, BOXES, schema="body25").save(tmp_path / "dt.npz")
    assert scores_of(tmp_path / "dt.npz") == EXPECTED
    np.savez_compressed(tmp_path / "plain.npz", image_ids=IDS, keypoints=POSES, scores=SCORES)
    assert scores_of(tmp_path / "plain.npz") == EXPECTED


def test_the_stored_archive_opens():
    found = pose.read_predictions(STORED)
    assert (found.image_ids.tolist(), found.category_ids.tolist(), found.schema.name) == ([7, 9], [1, 1], "coco")
    assert (found.scores.tolist(), found.boxes.tolist()) == ([0.5, 0.25], [[1, 2, 3, 4], [5, 6, 7, 8]])
    np.testing.assert_array_equal(found.keypoints, np.arange(102).reshape(2, 17, 3))


@pytest.mark.parametrize(
    "extra, cause",
    [
        ({"bboxes": BOXES}, "bboxes, which is not known"),
        ({"format_version": 2}, "upgrade mhad_jax"),
        ({"schema": "other.toml"}, "its schema is none of"),
        ({"boxes": np.array([None])}, "never loaded"),
    ],
)
def test_an_archive_that_could_mislead_is_refused(extra, cause, tmp_path):
    np.savez(tmp_path / "dt.npz", image_ids=IDS, keypoints=POSES, scores=SCORES, **extra)
    with pytest.raises(InputError, match=cause):
        pose.read_predictions(tmp_path / "dt.npz")


def test_folders_within_folders_and_names_that_repeat(write_json, scored, tmp_path):
    labels, written = SAMPLE.coco_truth(), records(keypoints=POSES, score=SCORES)
    for number, image in enumerate(labels["images"]):
        image["file_name"] = f"clip{number // 4}/{number % 4}.jpg"
        (path := tmp_path / "out" / "val" / image["file_name"]).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps([written[i] for i in np.flatnonzero(image["id"] == IDS)]).encode()
        path.with_suffix(".json.gz" if number % 2 else ".json").write_bytes(gzip.compress(text) if number % 2 else text)
    truth = write_json("gt.json", labels)
    assert scored("pose", ground_truth=truth, predictions=tmp_path / "out")["metrics"] == EXPECTED
    names = [f"{np.searchsorted(SAMPLE.image_ids, image) % 4}.jpg" for image in IDS]
    assert (
        pose.evaluate(pose.read_ground_truth(truth), pose.Predictions(IDS, POSES, SCORES, file_names=names)).metrics
        == EXPECTED
    )


def test_stems_that_are_also_other_images_ids(write_json):
    labels, stems = (
        SAMPLE.coco_truth(),
        dict(zip(SAMPLE.image_ids.tolist(), np.roll(SAMPLE.image_ids, 1).tolist(), strict=True)),
    )
    labels["images"] = [image | {"file_name": f"{stems[image['id']]}.jpg"} for image in labels["images"]]
    with pytest.raises(InputError, match="give each a `file_name`"):
        pose.evaluate(
            pose.read_ground_truth(write_json("gt.json", labels)),
            pose.Predictions([*map(stems.get, IDS)], POSES, SCORES),
        )


def test_boxes_and_scores_that_would_mislead():
    some = np.where(np.arange(len(IDS))[:, None] % 2, BOXES, np.nan)
    for boxes, own, cause in [
        (BOXES / 640, {}, "at most 2 wide"),
        (BOXES, {"box_format": "xyxy"}, "negative"),
        (some, {}, "no boxes"),
    ]:
        with pytest.raises(InputError, match=cause):
            pose.evaluate(
                SAMPLE.truth(), pose.Predictions(IDS, POSES, SCORES, boxes, **own), nms="oks", input_size="256x192"
            )
    whole = pose.Predictions(IDS, np.tile(POSES, (1, 8, 1))[:, :133], SCORES, whole_scores=-SCORES, schema="wholebody")
    assert pose.evaluate(SAMPLE.truth(), whole).metrics == EXPECTED
