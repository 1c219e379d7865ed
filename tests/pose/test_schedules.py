"""The host and the device schedule, held to pycocotools together."""

import contextlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import (
    SUMMARIES,
    accelerator_branches,
    assert_same_curves,
    assert_same_summaries,
    assert_scores_match,
    awkward_scenes,
    flat_arrays,
    licc_by_loops,
    people_paired_by,
    pycocotools,
)

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.pose.kernels import sorting
from mhad_jax.pose.schema import BUILT_IN

OTHER = {"max_results": 7, "thresholds": (0.3, 0.75, 1.0), "area_ranges": ((0, 1e10), (0, 1500), (4000, 9216))}
THEIR_NAMES = {"max_results": "maxDets", "thresholds": "iouThrs", "area_ranges": "areaRng"}
SAMPLE = synthetic_poses(30, "inclusive", results_per_image=6)
TRUTH, FOUND = SAMPLE.truth(), SAMPLE.predictions()
ARRAYS = flat_arrays(TRUTH, FOUND)[0][:3]


def in_one_shape(labels, arrays, keywords):
    """Pads with people who are ignored and far away and with masked NaN, so that all seeds share a program."""
    people, rows = 64 - len(labels.areas), 300 - len(arrays[0])
    far = {"keypoints": 1e7, "label_counts": 1, "areas": 1, "ignored": True, "scene": 63}
    last = {"image": labels.images - 1, "category": labels.categories - 1}

    def pad(array, count, value):
        return (
            None if array is None else np.concatenate([array, np.full((count, *array.shape[1:]), value, array.dtype)])
        )

    fields = ("keypoints", "label_counts", "areas", "boxes", "crowd", "ignored", "image", "category", "scene")
    grown = {name: pad(np.asarray(getattr(labels, name)), people, (far | last).get(name, 0)) for name in fields}
    index, keypoints, scores, _, boxes = arrays
    arrays = pad(index, rows, -5), *(pad(x, rows, np.nan) for x in (keypoints, scores)), np.arange(300) < len(index)
    labels = pose.Labels(**vars(labels) | grown | {"scenes": 64})
    return labels, (*arrays, pad(boxes, rows, np.inf)), {name: pad(x, rows, 99) for name, x in keywords.items()}


@pytest.mark.parametrize(
    "schema, categories, options, as_accelerator",
    [
        *((name, 1, {}, False) for name in BUILT_IN),
        ("inclusive", 3, {}, False),
        ("coco", 2, OTHER, False),
        ("inclusive", 1, {"max_results": 7}, True),
        ("coco", 3, OTHER, True),
    ],
)
@pytest.mark.slow
def test_both_schedules_match_pycocotools(schema, categories, options, as_accelerator, write_json):
    chosen = pose.load_schema(schema)
    params = {THEIR_NAMES[name]: [x] if name == "max_results" else np.array(x) for name, x in options.items()}
    params = {name: x.tolist() if name == "areaRng" else x for name, x in params.items()}
    with accelerator_branches() if as_accelerator else contextlib.nullcontext(), jax.enable_x64(True):
        for seed in range(8):
            labels, results = awkward_scenes(seed, len(chosen), categories)
            for number, result in enumerate(results if categories > 1 else ()):
                result["bbox"] = [0, 0, 32 * (number % 5), 32 * (number % 4)]
            truth = pose.read_ground_truth(write_json("gt.json", labels), schema, area="annotation")
            found = pose.read_predictions(write_json("dt.json", results))
            expected, on_host = (
                pycocotools(labels, results, chosen.sigmas, **params),
                pose.evaluate(truth, found, **options),
            )
            padded, arrays, keywords = in_one_shape(truth.on_device(), *flat_arrays(truth, found))
            on_device = pose.score(padded, *arrays, **keywords, **options)
            assert_same_curves(on_host, expected)
            assert_scores_match(on_device, expected)
            for name, value in on_host.metrics.items():
                assert float(on_device[name]) == pytest.approx(np.nan if value is None else value, 0, 1e-12, True)
            if not options:
                assert_same_summaries(on_host.metrics, expected)
            if chosen.has_exclusions:
                licc = licc_by_loops(people_paired_by(expected))
                assert {name: float(on_device[name]) for name in licc} == pytest.approx(licc, abs=1e-12)


@pytest.mark.slow
def test_every_route_matches_pycocotools_on_the_real_files(real_data):
    expected = json.loads((real_data / "keypoints" / "expected.json").read_text())
    for name, entry in expected.items():
        path = real_data / "keypoints" / name
        truth, found = pose.read_ground_truth(path.with_name("truth.json")), pose.read_predictions(path)
        index, keypoints = truth.image_index(found.image_ids), found.keypoints[:, : len(truth.schema)]
        columns = index, keypoints, found.scores, np.ones(len(found), bool), found.boxes
        crops = np.resize(np.random.default_rng(0).permutation(len(found)), (len(found) // 64 + 2, 64))
        evaluator = pose.Evaluator(truth)
        with jax.enable_x64(True):
            state = pose.DetectionAccumulator.empty(len(found), truth.schema)
            for rows in crops:
                state = state.update(rows, *(None if each is None else each[rows] for each in columns))
                part = found.select(rows)
                evaluator.update(part.image_ids, keypoints[rows], part.scores, part.boxes, detection_index=rows)
            routes = pose.score(truth.on_device(), *columns), state.compute(truth.on_device())
        for scores in (*routes, evaluator.compute().metrics):
            assert {key: float(scores[key]) for key in SUMMARIES} == pytest.approx(entry["metrics"], abs=1e-12), name


@pytest.mark.slow
def test_many_checkpoints_at_once():
    models = [
        synthetic_poses(30, "inclusive", results_per_image=6, error=e, model_seed=e).predictions() for e in (1, 2)
    ]
    stacked = [jnp.stack(each) for each in zip(*(flat_arrays(TRUTH, found)[0][:3] for found in models), strict=True)]
    scores = jax.jit(jax.vmap(pose.score, (None, 0, 0, 0)))(TRUTH.on_device(), *stacked)
    for name in ("ap", "licc"):
        np.testing.assert_allclose(scores[name], [pose.evaluate(TRUTH, x).metrics[name] for x in models], atol=1e-6)


@pytest.mark.parametrize(
    "flag, column, value", [("unlisted", 0, 30), ("unlisted", 0, -1), ("invalid", 1, np.nan), ("invalid", 2, np.inf)]
)
@pytest.mark.slow
def test_a_fault_never_gives_a_plausible_number(flag, column, value):
    arrays = [array.copy() for array in ARRAYS]
    arrays[column][7] = value
    with pytest.raises(InputError, match="image_index" if flag == "unlisted" else "NaN"):
        pose.score(TRUTH.on_device(), *arrays)
    scores = jax.jit(pose.score)(TRUTH.on_device(), *arrays)
    assert scores[flag] and all(np.isnan(scores[name]).all() for name in ("ap", "licc", "precision"))


def test_arguments_that_do_not_fit_are_refused():
    labels, (index, keypoints, scores) = TRUTH.on_device(), ARRAYS
    for arguments, cause in [
        ((TRUTH, index, keypoints, scores), "on_device"),
        ((labels, index / 1, keypoints, scores), "integers"),
        ((labels, index, keypoints[:, :17], scores), "shared_keypoints"),
        ((labels, index, keypoints.swapaxes(1, 2), scores), "keypoints need shape"),
        ((labels, index, keypoints, scores[:, None]), "scores needs shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            pose.score(*arguments)
    with pytest.raises(InputError, match="does not list the image 0"):
        TRUTH.image_index([0])


@pytest.mark.slow
def test_shared_keypoints_no_detections_and_no_people():
    index, keypoints, scores = ARRAYS
    shared = pose.score(TRUTH.on_device(shared_keypoints=True), index, keypoints, scores)
    assert shared["ap"] == pytest.approx(pose.evaluate(TRUTH, FOUND, shared_keypoints=True).metrics["ap"], abs=1e-6)
    assert pose.score(TRUTH.on_device(), index[:0], keypoints[:0], scores[:0])["ap"] == 0
    assert np.isnan(pose.score(TRUTH.select(np.arange(0)).on_device(), *ARRAYS)["ap"])


@pytest.mark.slow
def test_memory_is_linear_with_one_huge_image():
    def temporary_bytes(people_in_the_first_image):
        sample = synthetic_poses(2000)
        sample.people["image_ids"][:people_in_the_first_image] = sample.image_ids[0]
        arrays = flat_arrays(truth := sample.truth(), sample.predictions())[0]
        return jax.jit(pose.score).lower(truth.on_device(), *arrays).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(1000) < 1.1 * temporary_bytes(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sorts_inside_jit_are_stable(dtype):
    rng = np.random.default_rng(0)
    values = (rng.choice([-2.5, -0.0, 0.0, 1e-30, 0.3, np.inf], 3000) * (1 + rng.integers(4, size=3000) * 2e-7)).astype(
        dtype
    )
    keys = rng.integers(100_000, size=3000, dtype=np.int32) // 7 * 7
    with jax.enable_x64(dtype == np.float64):
        np.testing.assert_array_equal(jax.jit(sorting.descending)(values), np.argsort(-values, kind="stable"))
        np.testing.assert_array_equal(sorting.ascending(jnp.asarray(keys), 99_999), np.argsort(keys, kind="stable"))
