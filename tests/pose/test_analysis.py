"""Each analysis must find a fault that was planted for it."""

import numpy as np
import pytest
from references import pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import synthetic_poses

SAMPLE = synthetic_poses(150, "inclusive", people_per_image=2, results_per_image=5)
TRUTH = SAMPLE.truth()
SCHEMA = SAMPLE.schema


def perfect():
    """A result on every person's labels, sure of exactly those keypoints that are labelled."""
    keypoints = TRUTH.keypoints.copy()
    keypoints[..., 2] = np.where(TRUTH.labelled, 0.9, 0.1)
    centre = TRUTH.boxes[:, None, :2] + TRUTH.boxes[:, None, 2:] / 2
    keypoints[..., :2] = np.where(TRUTH.labelled[..., None], keypoints[..., :2], centre)
    return keypoints


def analysed(keypoints, truth=TRUTH):
    keep = ~truth.ignored
    found = pose.Predictions(truth.images.ids[truth.image][keep], keypoints[keep], np.linspace(1, 0.5, keep.sum()))
    return pose.analyse(pose.evaluate(truth, found))


def test_a_perfect_model_has_no_fault():
    analysis = analysed(perfect())
    assert (analysis.errors["good"], analysis.phantoms["rate"]) == (1, 0)
    assert all(row["pck"] == row["similarity"] == 1 for row in analysis.by_keypoint.values())
    assert all(row["ap"] == pytest.approx(1) and row["licc"] == 1 for row in analysis.by_occluded_keypoints.values())


def test_swapped_left_and_right():
    keypoints = perfect()
    both = TRUTH.labelled & TRUTH.labelled[:, SCHEMA.mirrored]
    analysis = analysed(np.where(both[..., None], keypoints[:, SCHEMA.mirrored], keypoints))
    assert analysis.errors["inversion"] > 0.4 and analysis.errors["swap"] == analysis.errors["miss"] == 0
    assert analysis.errors["near_miss_people"] > 50
    assert analysis.by_keypoint["left_wrist"]["inversion"] > 0.5 and analysis.by_keypoint["nose"]["good"] == 1


@pytest.mark.slow
def test_jitter_swap_and_miss():
    labels = np.zeros((2, 25, 3))
    labels[:, :17] = np.column_stack([np.arange(17) * 40, np.zeros(17), np.full(17, 2)])
    labels[1, :17, 1] = 300
    truth = pose.GroundTruth.from_arrays([1, 1], labels, areas=[2500, 2500], schema="inclusive")
    keypoints = labels.copy()
    keypoints[0, 5, 1] += 2 * 0.079 * 50
    keypoints[0, 9], keypoints[0, 13, 1] = labels[1, 9], 150
    rows = analysed(keypoints, truth).by_keypoint
    assert (rows["left_shoulder"]["jitter"], rows["left_wrist"]["swap"], rows["left_knee"]["miss"]) == (0.5, 0.5, 0.5)
    assert rows["left_shoulder"]["similarity"] == pytest.approx((1 + np.exp(-0.5)) / 2)
    assert (rows["left_shoulder"]["pck"], rows["left_knee"]["pck"]) == (1, 0.5)


def test_a_phantom_ankle():
    keypoints = perfect()
    keypoints[:, 15, 2] = 0.95
    analysis = analysed(keypoints)
    rows = analysis.by_keypoint
    ruled_out = (TRUTH.labelled[:, [21, 23]].any(1) & ~TRUTH.ignored).sum()
    assert (rows["left_ankle"]["phantom_rate"], rows["left_ankle"]["ruled_out"]) == (1, ruled_out)
    assert rows["right_ankle"]["phantom_rate"] == 0
    assert analysis.phantoms["rate"] == pytest.approx(ruled_out / analysis.phantoms["ruled_out"])
    assert (rows["below_left_knee_end"]["licc"], rows["below_left_knee_end"]["loses_to"]) == (0, "left_ankle")
    assert analysis.by_keypoint_group["upper_body"]["licc"] == 1 > analysis.by_keypoint_group["lower_body"]["licc"]


def test_a_weak_place_of_limb_difference():
    keypoints = perfect()
    keypoints[TRUTH.labelled[:, 22], :, :2] += 2000
    analysis = analysed(keypoints)
    row = analysis.by_limb_difference_place["above_right_knee_end"]
    assert (row["ap"], row["people"]) == (0, (TRUTH.labelled[:, 22] & ~TRUTH.ignored).sum())
    assert analysis.by_limb_difference_count["0"]["ar"] == 1 > analysis.by_limb_difference_count["1"]["ar"]
    assert all(TRUTH.labelled[case.person, 22] for case in analysis.worst_cases if case.result is None)


def test_weakness_under_occlusion_and_in_one_keypoint_group():
    keypoints = perfect()
    keypoints[(TRUTH.keypoints[..., 2] == 1).sum(1) >= 3, :, :2] += 2000
    rows = analysed(keypoints).by_occluded_keypoints
    assert (rows["3 or more"]["ar"], rows["none"]["ar"]) == (0, 1)
    keypoints = perfect()
    keypoints[:, 17:, :2] += 2000
    rows = analysed(keypoints).by_keypoint_group
    assert (rows["residual_ends"]["ar"], rows["standard"]["ar"]) == (0, 1)


def test_named_fields_match_their_definitions(write_json, scored):
    truth, results = SAMPLE.coco_truth(), SAMPLE.coco_results()
    for person in truth["annotations"]:
        person["age"] = "child" if person["id"] % 3 else "adult"
    for number, image in enumerate(truth["images"]):
        image["crowdIndex"], image["place"] = number / 150, "in" if number % 4 else "out"
    paths = {"ground_truth": write_json("gt.json", truth), "predictions": write_json("dt.json", results)}
    by_field = scored("pose", **paths, fields="age,crowdIndex,place")["analysis"]["by_field"]
    outdoors = pycocotools(truth, results, SCHEMA.sigmas, imgIds=SAMPLE.image_ids[::4].tolist()).stats
    assert [by_field["place"]["out"][name] for name in ("ap", "ar")] == pytest.approx(outdoors[[0, 5]], abs=1e-12)

    # Hoiem's precision, R N / (R N + F), from pycocotools' own matches.
    evaluator = pycocotools(truth, results, SCHEMA.sigmas)
    images = [each for each in evaluator.evalImgs[:150] if each]
    order = np.argsort(-np.concatenate([each["dtScores"] for each in images]), kind="stable")
    matched, ignored = (np.hstack([each[name] for each in images])[:, order] for name in ("dtMatches", "dtIgnore"))
    people = np.concatenate([np.array(each["gtIds"])[each["gtIgnore"] == 0] for each in images])
    recall = ((matched > 0) & (ignored == 0) & (matched % 3 == 0)).cumsum(1) / (people % 3 == 0).sum()
    precision = recall * len(people) / (recall * len(people) + ((matched == 0) & (ignored == 0)).cumsum(1) + 1e-16)
    ap = np.mean([np.where(recall >= level, precision, 0).max(1) for level in np.linspace(0, 1, 101)])
    assert (by_field["age"]["adult"]["ap"], by_field["age"]["adult"]["ar"]) == pytest.approx((ap, recall[:, -1].mean()))
    assert len(by_field["crowdIndex"]) == 4
    assert sum(row["people"] for row in by_field["crowdIndex"].values()) == (~TRUTH.ignored).sum()
    with pytest.raises(InputError, match="height_cm"):
        pose.read_ground_truth(paths["ground_truth"], fields=["height_cm"])


@pytest.mark.slow
def test_a_random_group_gets_the_overall_ap_and_a_weak_one_is_found():
    sample, rng = synthetic_poses(2500, results_per_image=6), np.random.default_rng(1)
    group = np.where(rng.random(5500) < 0.6, rng.integers(12, size=5500), -1).astype(str)
    found = sample.predictions()
    truth = pose.GroundTruth.from_arrays(
        **sample.people, schema="coco", all_image_ids=sample.image_ids, fields={"g": group}
    )
    result = pose.evaluate(truth, found)
    rows, overall = pose.analyse(result).by_field["g"], result.metrics["ap"]
    assert np.mean([rows[str(number)]["ap"] for number in range(12)]) == pytest.approx(overall, abs=0.012)
    assert sum(low <= overall <= high for low, high in (row["intervals"]["ap"] for row in rows.values())) >= 11

    sample.people["areas"][group == "3"] /= 2  # The same errors now cost this group more.
    truth = pose.GroundTruth.from_arrays(
        **sample.people, schema="coco", all_image_ids=sample.image_ids, fields={"g": group}
    )
    rows = pose.analyse(pose.evaluate(truth, found)).by_field["g"]
    assert all(rows["3"]["intervals"]["ap"][1] < row["intervals"]["ap"][0] for name, row in rows.items() if name != "3")


@pytest.mark.parametrize(
    "change", [lambda poses: poses * 0, lambda poses: poses[:, SCHEMA.mirrored], lambda poses: poses + 1e-3]
)
def test_a_reused_buffer_is_noticed(change):
    found = pose.Predictions(**SAMPLE.results | {"keypoints": SAMPLE.results["keypoints"].copy()})
    result = pose.evaluate(TRUTH, found)
    found.keypoints[:] = change(found.keypoints)
    with pytest.raises(InputError, match="changed since"):
        pose.analyse(result)


def test_no_results_can_be_analysed():
    analysis = pose.analyse(pose.evaluate(TRUTH, pose.Predictions([], [], [])))
    assert analysis.errors["keypoints"] == 0
    assert all(case.result is None for case in analysis.worst_cases)


def two_in_a_row(images=20):
    labels = np.zeros((2 * images, 17, 3))
    labels[:] = np.column_stack([np.arange(17) * 40, np.zeros(17), np.full(17, 2)])
    labels[1::2, :, 1] = 300
    ids = np.arange(2 * images) // 2
    return ids, labels, pose.GroundTruth.from_arrays(ids, labels, areas=[2500] * len(ids), schema="coco")


@pytest.mark.parametrize(
    "fault", ["jitter", "inversion", "swap", "miss", "false_positives", "missed_people", "ranking"]
)
def test_the_cost_of_a_planted_fault_is_all_the_lost_ap(fault):
    ids, poses, truth = two_in_a_row()
    scores = np.linspace(0.9, 0.5, len(ids))
    if fault == "jitter":
        poses[..., 1] += 100 * np.array(truth.schema.sigmas)
    elif fault == "inversion":
        poses[:, 7:11] = poses[:, [8, 7, 10, 9]]
    elif fault in ("swap", "miss"):
        poses[::2, 7:11, 1] = 300 if fault == "swap" else 150
    elif fault == "missed_people":
        ids, poses, scores = ids[::2], poses[::2], scores[::2]
    else:  # Poses of nobody; or, for the ranking, sloppy copies that outscore the good ones.
        extra = np.add(poses, [0, 1000 if fault == "false_positives" else 2, 0])
        ids, poses, scores = np.tile(ids, 2), np.concatenate([poses, extra]), np.concatenate([scores, scores + 0.05])
    result = pose.evaluate(truth, pose.Predictions(ids, poses, scores))
    costs = pose.analyse(result, resamples=0).costs
    assert result.metrics["ap"] < 0.9
    if fault == "ranking":
        assert costs["ranking"] > 0.2 and costs["miss"] == costs["missed_people"] == 0
    else:
        assert costs.pop(fault) == pytest.approx(1 - result.metrics["ap"])
        assert all(cost == 0 for kind, cost in costs.items() if kind != "ranking")


@pytest.mark.parametrize("claimed, error", [(0.75, 0), (0.95, 0.2)])
def test_overconfidence_is_measured(claimed, error):
    ids, poses, truth = two_in_a_row()
    poses[..., 2] = claimed
    poses[::4, :, 1] += 1000
    calibration = pose.analyse(pose.evaluate(truth, pose.Predictions(ids, poses, poses[:, 0, 2]))).calibration
    assert (calibration["scores"].error, calibration["scores"].accuracy) == (pytest.approx(error), [0.75])
    ids, poses, truth = two_in_a_row()
    poses[..., 2] = claimed
    poses[np.arange(40 * 17).reshape(40, 17) % 4 == 0, 1] += 100
    calibration = pose.analyse(pose.evaluate(truth, pose.Predictions(ids, poses, np.full(40, 3)))).calibration
    assert (calibration["keypoints"].error, calibration["scores"].error) == (pytest.approx(error), None)


def test_a_model_that_assumes_intact_limbs_scores_the_baseline():
    keypoints = perfect()
    keypoints[..., 2] = np.where(np.arange(25) < 17, 0.9, 0.1)
    keep = ~TRUTH.ignored
    found = pose.Predictions(TRUTH.images.ids[TRUTH.image][keep], keypoints[keep], np.ones(keep.sum()))
    scores = pose.evaluate(TRUTH, found).metrics
    assert 0.7 < scores["licc"] == scores["licc_intact_baseline"] < 1 and scores["licc_residual_ends"] == 0
