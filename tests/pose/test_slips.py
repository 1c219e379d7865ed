"""Each guard against the slip that it names, and against honest work that looks like it."""

import numpy as np
import pytest
from references import pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses
from mhad_jax.pose.analysis.subgroups import field_groups

SAMPLE = synthetic_poses(40, people_per_image=3, results_per_image=4)
TRUTH = SAMPLE.truth()
IDS, POSES, SCORES = (SAMPLE.results[name] for name in ("image_ids", "keypoints", "scores"))
X, Y, WIDTH, HEIGHT = boxes_of(POSES).T


@pytest.mark.parametrize(
    "form, columns",
    {
        "y1, x1, y2, x2": (Y, X, Y + HEIGHT, X + WIDTH),
        "x1, x2, y1, y2": (X, X + WIDTH, Y, Y + HEIGHT),
        "y, x, height, width": (Y, X, HEIGHT, WIDTH),
        "a centre": (X + WIDTH / 2, Y + HEIGHT / 2, WIDTH, HEIGHT),
    }.items(),
)
def test_boxes_in_another_form_are_named(form, columns):
    with pytest.raises(InputError, match=form):
        pose.evaluate(TRUTH, pose.Predictions(IDS, POSES, SCORES, np.stack(columns, 1)))
    assert pose.evaluate(TRUTH, pose.Predictions(IDS, POSES, SCORES, np.stack(columns, 1), box_format="xywh")).metrics


def test_boxes_that_are_merely_bad_are_scored():
    rng, boxes = np.random.default_rng(0), boxes_of(POSES)
    for bad in (rng.permutation(boxes), boxes * rng.uniform(0.5, 1.5, boxes.shape), rng.uniform(5, 300, boxes.shape)):
        assert pose.evaluate(TRUTH, pose.Predictions(IDS, POSES, SCORES, bad)).metrics["ap"] > 0.1


@pytest.mark.parametrize(
    "words, poses",
    {
        "a confidence before": POSES[..., [2, 0, 1]],
        "then all its confidences": np.concatenate([POSES[..., :2].reshape(len(POSES), -1), POSES[..., 2]], 1),
        "around 0 to 1": np.where(np.arange(17)[:, None] < 6, -999, POSES / 1000),
    }.items(),
)
def test_poses_in_another_arrangement_are_named(words, poses):
    with pytest.raises(InputError, match=words):
        pose.evaluate(TRUTH, pose.Predictions(IDS, poses, SCORES))


@pytest.mark.parametrize("words", ["right edge", "whole image", None])
def test_areas_that_flatter_every_pose(words, write_json):
    labels = SAMPLE.coco_truth()
    for person in labels["annotations"]:
        x, y, width, height = person["bbox"]
        whole = labels["images"][0]["width"] * labels["images"][0]["height"]
        person["area"] = {"right edge": (x + width) * (y + height), "whole image": whole}.get(words, 2 * width * height)
    if words is None:
        assert len(pose.read_ground_truth(write_json("gt.json", labels))) == len(TRUTH)
        return
    with pytest.raises(InputError, match=words):
        pose.read_ground_truth(write_json("gt.json", labels))
    assert pose.read_ground_truth(write_json("gt.json", labels), area="box").areas.max() < whole


def test_a_model_that_guesses_categories_keeps_its_score(write_json):
    labels, detections, rng = SAMPLE.coco_truth(), SAMPLE.coco_results(), np.random.default_rng(3)
    labels["categories"] = [labels["categories"][0] | {"id": number} for number in range(30)]
    labels["images"] = [image | {"file_name": f"{image['id']:012}.jpg"} for image in labels["images"]]
    for records, count in ((labels["annotations"], 5), (detections, 30)):
        for record in records:
            record["category_id"] = int(rng.integers(count))
    truth, found = pose.read_ground_truth(write_json("gt.json", labels)), write_json("dt.json", detections)
    ap = pose.evaluate(truth, pose.read_predictions(found)).metrics["ap"]
    assert ap == pytest.approx(pycocotools(labels, detections).stats[0]) and ap < 0.03


def test_track_ids_that_join_nearly_everyone_give_no_interval(write_json):
    labels, found = SAMPLE.coco_truth(), {"a": pose.Predictions(IDS, POSES, SCORES)}
    for person in labels["annotations"]:
        person["track_id"] = 0
    labels["images"] += [{"id": -number} for number in range(1, 20)]
    truth = pose.read_ground_truth(write_json("gt.json", labels))
    joined, apart = (pose.compare(truth, found, resamples=100, resample_by=by) for by in (None, "image"))
    assert not joined.entries[0].intervals and "nearly all of the people" in joined.notes[-1]
    assert np.ptp(apart.entries[0].intervals["ap"]) > 0.05


def test_a_common_value_of_a_field_has_its_own_row():
    groups = field_groups("rare", np.array([0] * 80 + list(range(1, 18)) + [None], object))
    sizes = {"0": 80, "1 to 5": 4, "5 to 9": 4, "9 to 13": 4, "13 to 17": 5, "(not given)": 1}
    assert {name: mask.sum() for name, mask in groups.items()} == sizes


def test_limb_differences_are_known_when_only_shared_keypoints_are_scored():
    sample = synthetic_poses(20, "inclusive", people_per_image=4)
    truth, found = sample.truth(), pose.Predictions(**sample.results)
    whole, shared = (
        pose.analyse(pose.evaluate(truth, found, shared_keypoints=x), resamples=0).by_limb_difference_count
        for x in (False, True)
    )
    assert len(shared) > 1 and [row["people"] for row in shared.values()] == [row["people"] for row in whole.values()]


def test_kernels_read_every_kind_of_array():
    torch = pytest.importorskip("torch")
    labels, index = TRUTH.on_device(), TRUTH.image_index(IDS)
    expected = pose.score(labels, index, POSES, SCORES)["ap"]
    for poses in (POSES.astype(POSES.dtype.newbyteorder()), torch.tensor(POSES, requires_grad=True)):
        assert pose.score(labels, index, poses, SCORES, torch.ones(len(IDS), dtype=torch.bool))["ap"] == expected
    (evaluator := pose.Evaluator(TRUTH)).update(torch.tensor(IDS[:1]), POSES[:2], SCORES[:2])
    assert len(evaluator) == 2
