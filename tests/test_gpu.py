"""What only a real GPU can show: its arithmetic, and PyTorch's memory and streams. Skipped without one."""

import json

import jax
import numpy as np
import pytest
from references import SUMMARIES, assert_same_curves, awkward_scenes, joint_errors, pycocotools

from mhad_jax import motion, pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
mse = motion.mse.__wrapped__  # Without the check of its annotations, which do not name PyTorch.
TARGETS = np.random.default_rng(0).normal(size=(301, 15, 21, 3)).cumsum(1).astype(np.float32)
PREDICTIONS = TARGETS + np.random.default_rng(1).normal(size=TARGETS.shape).astype(np.float32)


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    return module


def resident(found):
    with jax.enable_x64(True):
        return pose.Predictions(found.image_ids, *jax.device_put((found.keypoints, found.scores, found.boxes)))


def test_the_real_files_match_pycocotools(real_data):
    for name, entry in json.loads((real_data / "keypoints" / "expected.json").read_text()).items():
        path = real_data / "keypoints" / name
        truth, found = pose.read_ground_truth(path.with_name("truth.json")), pose.read_predictions(path)
        found = pose.Predictions(found.image_ids, found.keypoints[:, : len(truth.schema)], found.scores, found.boxes)
        metrics = pose.evaluate(truth, resident(found)).metrics
        assert {key: metrics[key] for key in SUMMARIES} == pytest.approx(entry["metrics"], abs=1e-12), name


def test_awkward_scenes_match_pycocotools(write_json):
    labels, results = awkward_scenes(0, images=50)
    truth = pose.read_ground_truth(write_json("gt.json", labels), "coco", area="annotation")
    found = pose.read_predictions(write_json("dt.json", results))
    assert_same_curves(pose.evaluate(truth, resident(found)), pycocotools(labels, results))


@pytest.mark.parametrize("options", [{}, {"rescore": "bbox_keypoint", "nms": "oks", "input_size": (256, 192)}])
def test_a_large_set_scores_as_on_the_host_every_time(options):
    sample = synthetic_poses(schema="inclusive")
    truth, found = sample.truth(), pose.Predictions(**sample.results, boxes=boxes_of(sample.results["keypoints"]))
    first, *later = (pose.evaluate(truth, resident(found), **options).metrics for _ in range(5))
    assert first == pytest.approx(pose.evaluate(truth, found, **options).metrics, abs=1e-12)
    assert all(each == first for each in later)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(None, None, 2)], ids=["all", "offset", "strided"])
def test_views_of_cuda_tensors(dtype, rows, torch):
    tensors = [torch.tensor(each, device="cuda").to(getattr(torch, dtype))[rows] for each in (PREDICTIONS, TARGETS)]
    expected = joint_errors("mse", *(each.double().cpu().numpy() for each in tensors))
    assert motion.evaluate(*tensors, metrics=["mse"]).metrics["mse"] == pytest.approx(expected.mean(), 1e-5)
    np.testing.assert_allclose(mse(*tensors), expected.mean((1, 2)), 1e-5)


def test_a_tensor_that_another_stream_is_still_writing(torch):
    source, targets = (torch.tensor(each, device="cuda") for each in (PREDICTIONS, TARGETS))
    expected, predictions = np.asarray(mse(source, targets)), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        np.testing.assert_array_equal(mse(predictions.copy_(source), targets), expected)


def test_a_tensor_that_is_overwritten_straight_after_a_kernel(torch):
    """As a CUDA graph's output is, at its next replay."""
    predictions, targets = (torch.tensor(each, device="cuda") for each in (PREDICTIONS, TARGETS))
    expected, square = np.asarray(mse(predictions, targets)), jax.numpy.ones((8192, 8192))
    for _ in range(3):
        predictions.copy_(torch.from_numpy(PREDICTIONS))
        busy = square @ square @ square @ square
        errors = mse(predictions, targets)
        predictions.zero_()
        np.testing.assert_array_equal(errors, expected)
        busy.block_until_ready()


def test_an_evaluator_in_a_loop_that_reuses_its_buffers(torch):
    sample = synthetic_poses(60, results_per_image=7)
    truth, found = sample.truth(), sample.predictions()
    evaluator, columns = pose.Evaluator(truth), (found.image_ids, found.keypoints, found.scores)
    buffers = [torch.tensor(each[:34], device="cuda") for each in columns]
    for start in range(0, len(found), 33):
        parts = [torch.tensor(each[start : start + 33]) for each in columns]
        evaluator.update(*(buffer[1 : 1 + len(x)].copy_(x) for buffer, x in zip(buffers, parts, strict=True)))
    assert evaluator.compute().metrics == pytest.approx(pose.evaluate(truth, found).metrics, abs=1e-12)
