import json

import numpy as np
import pytest
from references import (
    assert_same_curves,
    assert_same_summaries,
    awkward_scenes,
    compilations,
    licc_by_loops,
    people_paired_by,
    pycocotools,
)

from mhad_jax import pose
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.pose.host import pairing


@pytest.fixture
def evaluate(write_json):
    def run(truth, results, schema="coco", **options):
        labels = pose.read_ground_truth(write_json("gt.json", truth), schema)
        return pose.evaluate(labels, pose.read_predictions(write_json("dt.json", results)), **options)

    return run


@pytest.mark.parametrize("seed", range(60))
def test_whole_arrays_match_pycocotools(seed, evaluate):
    truth, results = awkward_scenes(seed, categories=3 if seed % 5 == 0 else 1)
    if seed % 3 == 0:
        for number, result in enumerate(results):
            result["bbox"] = [0, 0, 32 * (number % 5), 32 * (number % 4)]
    result, expected = evaluate(truth, results), pycocotools(truth, results)
    assert_same_curves(result, expected)
    assert_same_summaries(result.metrics, expected)


@pytest.mark.parametrize("seed", range(6))
def test_licc_uses_pycocotools_pairs(seed, evaluate):
    truth, results = awkward_scenes(seed, keypoints=25, images=20)
    evaluator = pycocotools(truth, results, pose.load_schema("inclusive").sigmas)
    result, expected = evaluate(truth, results, "inclusive"), licc_by_loops(people_paired_by(evaluator))
    assert_same_curves(result, evaluator)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("schema, images, people", [("coco", 500, 2.2), ("inclusive", 40, 15), ("wholebody", 60, 3)])
def test_arrays_of_several_tiles_match_pycocotools(schema, images, people, monkeypatch):
    monkeypatch.setattr("mhad_jax.pose.host.pairing._PAIRS_AT_ONCE", 3000)
    monkeypatch.setattr("mhad_jax.pose.host.ranking._TILE_VALUES", 2**16)
    sample = synthetic_poses(images, schema, people_per_image=people)
    expected = pycocotools(sample.coco_truth(), sample.coco_results(), sample.schema.sigmas)
    assert_same_curves(pose.evaluate(sample.truth(), sample.predictions()), expected)


def test_float32_arrays_are_scored_in_float64():
    sample = synthetic_poses(80)
    narrow = pose.Predictions(**sample.results | {"keypoints": sample.results["keypoints"].astype(np.float32)})
    assert pose.evaluate(sample.truth(), narrow).metrics == pose.evaluate(sample.truth(), sample.predictions()).metrics


def test_new_predictions_of_a_similar_size_do_not_recompile():
    def run(results_per_image, model_seed):
        sample = synthetic_poses(700, "inclusive", results_per_image=results_per_image, model_seed=model_seed)
        pose.evaluate(sample.truth(), sample.predictions())

    pose.evaluate(*(sample := synthetic_poses(700, "inclusive"), sample.truth(), sample.predictions())[1:])
    with compilations() as seen:
        run(19, 1)
        run(23, 2)
    assert not seen


def test_changed_predictions_are_scored_afresh():
    sample = synthetic_poses(50)
    truth, found = sample.truth(), sample.predictions()
    assert pose.evaluate(truth, found).metrics["ap"] > 0.5
    found.keypoints[..., :2] += 5000
    assert pose.evaluate(truth, found).metrics["ap"] == 0


def test_one_huge_image_costs_only_its_own_pairs(monkeypatch):
    rows, original = [], pairing.map_rows
    monkeypatch.setattr(pairing, "map_rows", lambda f, x, *a, **k: rows.append(len(x[0])) or original(f, x, *a, **k))
    ordinary, huge = synthetic_poses(300), synthetic_poses(1, people_per_image=1000, results_per_image=1000, seed=1)
    truth, results = ordinary.coco_truth(), ordinary.coco_results()
    people = {name: np.concatenate([ordinary.people[name], huge.people[name]]) for name in ordinary.people}
    found = {name: np.concatenate([ordinary.results[name], huge.results[name]]) for name in ordinary.results}
    people["image_ids"][-1000:] = found["image_ids"][-1000:] = 0
    labels = pose.GroundTruth.from_arrays(**people, schema="coco", all_image_ids=[0, *ordinary.image_ids.tolist()])
    truth["images"].append({"id": 0})
    truth["annotations"] += [
        each | {"image_id": 0, "id": -each["id"] + 10**6} for each in huge.coco_truth()["annotations"]
    ]
    results += [each | {"image_id": 0} for each in huge.coco_results()]
    assert_same_curves(pose.evaluate(labels, pose.Predictions(**found)), pycocotools(truth, results))
    # The best 20 of each image meet its people, first in the bound and at most again for OKS.
    assert 20 * 1000 < sum(rows) <= 2 * 20 * len(labels)


def test_real_files_meet_their_expected_figures(real_data, scored):
    folder = real_data / "keypoints"
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) >= 6
    for name, entry in expected.items():
        result = scored("pose", ground_truth=(folder / name).with_name("truth.json"), predictions=folder / name)
        assert result["settings"]["schema"] == entry["schema"]
        assert {key: result["metrics"][key] for key in entry["metrics"]} == pytest.approx(entry["metrics"], abs=1e-12)
        assert result["metrics"]["licc"] is None


def test_built_in_schemas_have_the_published_sigmas(real_data):
    for name, published in json.loads((real_data / "keypoints" / "sigmas.json").read_text()).items():
        schema = pose.load_schema(name)
        assert (list(schema.keypoints), list(schema.sigmas)) == (published["keypoints"], published["sigmas"])
    assert pose.read_ground_truth(real_data / "keypoints" / "aic" / "truth.json").schema.name == "aic"
