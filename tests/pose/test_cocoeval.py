import pickle
import re

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval
from references import awkward_scenes, coco_objects, pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import synthetic_poses

PARAMS = [
    {},
    {"catIds": [2]},
    {"imgIds": list(range(0, 50, 2))},
    {"iouThrs": np.array([0.2, 0.75, 1.0])},
    {"kpt_oks_sigmas": np.full(17, 0.1)},
    {"areaRng": [[0, 1e10], [0, 600], [1e9, 1e10]]},
]


@pytest.mark.parametrize("seed, params", list(enumerate(PARAMS)))
def test_a_script_changes_one_import(seed, params, capsys):
    scenes, runs = awkward_scenes(seed, categories=2, images=16), []
    for kind in (COCOeval, pose.COCOeval):
        evaluator = kind(*coco_objects(*scenes), "keypoints")
        for name, value in params.items():
            setattr(evaluator.params, name, value)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        runs.append((evaluator, re.sub(r"t=[\d.]+", "", capsys.readouterr().out)))
    (theirs, their_lines), (ours, our_lines) = runs
    assert our_lines == their_lines
    assert ours.eval["counts"] == theirs.eval["counts"]
    np.testing.assert_allclose(ours.stats, theirs.stats, atol=1e-12)
    for name in ("precision", "recall", "scores"):
        np.testing.assert_allclose(ours.eval[name], theirs.eval[name], atol=1e-12)


@pytest.mark.parametrize("name, value", [("useCats", 0), ("maxDets", [1, 10]), ("recThrs", [0.5]), ("iouType", "bbox")])
def test_what_is_unsupported_is_refused(name, value):
    evaluator = pose.COCOeval(*coco_objects(*awkward_scenes(0)), "keypoints")
    setattr(evaluator.params, name, value)
    with pytest.raises(InputError, match=name):
        evaluator.evaluate()
    with pytest.raises(AttributeError, match="evalImgs"):
        _ = evaluator.evalImgs


def test_mmpose_and_ultralytics_can_call_it_and_it_pickles():
    sample = synthetic_poses(20, "crowdpose", results_per_image=5)
    labels, sigmas, lines = sample.coco_truth(), sample.schema.sigmas, []
    for number, image in enumerate(labels["images"]):
        image["crowdIndex"] = number / 20
    crowded = pose.COCOeval(*coco_objects(labels, sample.coco_results()), "keypoints_crowd", sigmas, False)
    for person in labels["annotations"]:
        person["area"] = person["bbox"][3] * person["bbox"][2] * 0.53
    plain = pose.COCOeval(
        *coco_objects(labels, sample.coco_results()), "keypoints", lvis_style=False, print_function=lines.append
    )
    plain.params.kpt_oks_sigmas = sigmas
    for evaluator in (crowded, plain):
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    expected, easy = (
        pycocotools(labels, sample.coco_results(), sigmas, imgIds=sample.image_ids[:count].tolist()).stats
        for count in (20, 4)
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(crowded)).stats[:7], [*expected[[0, 1, 2, 5, 6, 7]], easy[0]])
    assert plain.stats_as_dict["AP_50"] == pytest.approx(expected[1]) and "Average Recall" in "".join(lines)
