"""Independent answers: pycocotools, float64 NumPy and plain loops."""

import contextlib
import copy
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SUMMARIES = ["ap", "ap50", "ap75", "ap_medium", "ap_large", "ar", "ar50", "ar75", "ar_medium", "ar_large"]
PARTNERS = {}
for middle, end, above, below in [(7, 9, 17, 19), (8, 10, 18, 20), (13, 15, 21, 23), (14, 16, 22, 24)]:
    PARTNERS |= {middle: [above], end: [above, below], above: [middle, end, below], below: [end, above]}


def coco_objects(truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = copy.deepcopy({"info": {}, **truth})
        labels.createIndex()
        return labels, labels.loadRes(copy.deepcopy(results))


def pycocotools(truth, results, sigmas=None, **params):
    evaluator = COCOeval(*coco_objects(truth, results), "keypoints")
    if sigmas is not None:
        evaluator.params.kpt_oks_sigmas = np.array(sigmas)
    for name, value in params.items():
        setattr(evaluator.params, name, value)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def assert_same_curves(result, evaluator):
    for name in ("precision", "recall"):
        ours = np.nan_to_num(getattr(result, name), nan=-1)
        np.testing.assert_allclose(ours, evaluator.eval[name][..., 0], rtol=0, atol=1e-12)


def assert_same_summaries(metrics, evaluator):
    ours = [-1 if metrics[name] is None else metrics[name] for name in SUMMARIES]
    np.testing.assert_allclose(ours, evaluator.stats, rtol=0, atol=1e-12)


def licc_by_loops(people):
    """`people` are pairs of visibilities and confidences; the latter None for someone missed."""
    passed = due = compared = free = labelled = 0
    for visibility, confidences in people:
        for keypoint in np.flatnonzero(np.asarray(visibility) > 0):
            labelled += 1
            due += keypoint in PARTNERS
            if confidences is not None and keypoint in PARTNERS:
                compared += 1
                passed += all(confidences[keypoint] > confidences[other] for other in PARTNERS[keypoint])
            elif confidences is not None:
                free += 1
    return {"licc": passed / due, "licc_matched": passed / compared, "licc_all_keypoints": (passed + free) / labelled}


def people_paired_by(evaluator):
    """The input of `licc_by_loops`, from pycocotools' own match at OKS 0.5 over all areas."""
    for image in evaluator.evalImgs:
        if image and image["aRng"] == evaluator.params.areaRng[0]:
            for person, result, ignored in zip(image["gtIds"], image["gtMatches"][0], image["gtIgnore"], strict=True):
                if not ignored:
                    confidences = evaluator.cocoDt.anns[result]["keypoints"][2::3] if result else None
                    yield evaluator.cocoGt.anns[person]["keypoints"][2::3], confidences


def joint_errors(metric, predictions, targets, joints=slice(None)):
    """(N, T, K) in float64."""
    x, y = (np.asarray(each, np.float64)[:, :, joints] for each in (predictions, targets))
    if metric == "pa_mpjpe":
        x, y = x - x.mean(2, keepdims=True), y - y.mean(2, keepdims=True)
        u, s, vt = np.linalg.svd(x.swapaxes(-1, -2) @ y)
        sign = np.sign(np.linalg.det(u @ vt))
        u[..., -1] *= sign[..., None]
        s[..., -1] *= sign
        x = x @ u @ vt * (s.sum(-1).clip(min=0) / np.maximum(np.square(x).sum((2, 3)), 1e-300))[..., None, None]
    return np.square(x - y).mean(-1) if metric == "mse" else np.linalg.norm(x - y, axis=-1)


def awkward_scenes(seed, keypoints=17, categories=1, images=8):
    """Crowds, twins, unlabelled people, empty images, tied scores, border areas and over 20 results."""
    rng = np.random.default_rng(seed)
    annotations, results = [], []
    ids = rng.permutation(50)[:images].tolist()
    for image in ids:
        poses = []
        for _ in range(rng.integers(0, 7)):
            size = rng.choice([40, 90, 200])
            twin = poses and rng.random() < 0.4
            pose = (
                poses[-1] + rng.choice([0, 2])
                if twin
                else rng.uniform(0, 150, 2) + rng.uniform(0, size, (keypoints, 2))
            )
            poses.append(pose.round())
            visibility = rng.choice(3, keypoints) * (rng.random() > 0.2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": int(rng.integers(categories)) + 1,
                    "keypoints": np.column_stack([poses[-1], visibility]).ravel().tolist(),
                    "num_keypoints": int((visibility > 0).sum()) * int(rng.random() > 0.1),
                    "area": float(rng.choice([32**2, 96**2, 500, 4000, 20000])),
                    "bbox": [*pose.min(0).tolist(), *(np.ptp(pose, axis=0) * rng.choice([0.2, 1])).tolist()],
                    "iscrowd": int(rng.random() < 0.12),
                }
            )
        for _ in range(rng.choice([0, 3, 12, 30])):
            base = (
                poses[rng.integers(len(poses))] if poses and rng.random() < 0.8 else rng.uniform(0, 300, (keypoints, 2))
            )
            pose = base + rng.normal(size=base.shape) * rng.choice([0, 1, 3, 8, 20])
            results.append(
                {
                    "image_id": image,
                    "category_id": int(rng.integers(categories)) + 1,
                    "keypoints": np.column_stack([pose, rng.integers(0, 6, keypoints) / 5]).ravel().tolist(),
                    "score": float(rng.integers(-1, 8) / 8 if seed % 2 else rng.random()),
                }
            )
    truth = {
        "images": [{"id": image} for image in ids],
        "categories": [{"id": number + 1} for number in range(categories)],
        "annotations": annotations,
    }
    return truth, [results[i] for i in rng.permutation(len(results))]


def python(*arguments, devices=1, wait=True, **options):
    """Runs this interpreter on simulated CPU devices."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | options.pop("env", {})
    arguments = [sys.executable, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    return (
        subprocess.run(arguments, timeout=600, **streams, **options)
        if wait
        else subprocess.Popen(arguments, **streams, **options)
    )


@contextlib.contextmanager
def compilations():
    """Collects an entry for each program that JAX lowers in the block."""
    import jax.monitoring

    seen = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def accelerator_branches():
    """Runs, on the CPU, the branch of each `platform_dependent` that an accelerator would take."""
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", lambda *arguments, default, **others: default(*arguments))
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()


def flat_arrays(truth, found):
    """`pose.score`'s arguments after the labels, and its keywords."""
    arrays = truth.image_index(found.image_ids), found.keypoints, found.scores, None, found.boxes
    return arrays, {"category_index": truth.category_index(found.category_ids)} if len(truth.categories) > 1 else {}


def assert_scores_match(scores, evaluator):
    """For the dict of a device program."""
    for name in ("precision", "recall"):
        ours = np.nan_to_num(np.asarray(scores[name]), nan=-1)
        np.testing.assert_allclose(ours, evaluator.eval[name][..., 0], rtol=0, atol=1e-12)
