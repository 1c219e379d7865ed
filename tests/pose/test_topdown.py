"""From raw model output to scores: decoding, rescoring, NMS and xtcocotools' rules."""

import json

import jax
import numpy as np
import pytest
import scipy.ndimage
from references import SUMMARIES, accelerator_branches, assert_same_summaries, awkward_scenes, flat_arrays, pycocotools

from mhad_jax import InputError, pose
from mhad_jax.data.synthetic_poses import boxes_of, synthetic_poses

SIGMAS = np.array(pose.load_schema("coco").sigmas)
MMPOSE = {"rescore": "bbox_keypoint", "nms": "oks", "input_size": (256, 192)}


def mmpose_settings(real_data):
    for entry in json.loads((real_data / "topdown" / "expected.json").read_text()):
        options = MMPOSE | {"rescore": entry["score_mode"], "nms": entry["nms_mode"].removesuffix("_nms")}
        yield options, pytest.approx({name: entry[name] for name in SUMMARIES if name in entry}, abs=1e-9)


def picked(scores, like):
    return {name: float(scores[name]) for name in like.expected}


@pytest.fixture(scope="module")
def raw(real_data):
    paths = real_data / "keypoints" / "coco_val250" / "truth.json", real_data / "topdown" / "raw.json"
    return paths, pose.read_ground_truth(paths[0]), pose.read_predictions(paths[1])


def test_the_seven_settings_give_mmposes_figures(real_data, raw, scored):
    paths, truth, found = raw
    settings = list(mmpose_settings(real_data))
    for options, expected in settings:
        assert picked(pose.evaluate(truth, found, **options).metrics, expected) == expected
    stored = scored("pose", ground_truth=paths[0], predictions=paths[1], **MMPOSE | {"input_size": "256x192"})
    assert len(settings) == 7 and picked(stored["metrics"], settings[0][1]) == settings[0][1]
    assert [stored["settings"][name] for name in MMPOSE] == ["bbox_keypoint", "oks", [256, 192]]
    assert pose.evaluate(truth, found).metrics["ap"] == pytest.approx(0.4759, abs=1e-4)


@pytest.mark.slow
def test_every_other_route_gives_them_too(real_data, raw):
    _, truth, found = raw
    arrays = flat_arrays(truth, found)[0]
    with jax.enable_x64(True):
        for options, expected in mmpose_settings(real_data):
            assert picked(pose.score(truth.on_device(), *arrays, **options), expected) == expected
        options, expected = next(mmpose_settings(real_data))
        state = pose.DetectionAccumulator.empty(len(found), truth.schema).update(np.arange(len(found)), *arrays)
        assert picked(state.compute(truth.on_device(), **options), expected) == expected
    evaluator = pose.Evaluator(truth, **options)
    evaluator.update(found.image_ids, found.keypoints, found.scores, found.boxes)
    assert picked(evaluator.compute().metrics, expected) == expected
    compared = pose.compare(truth, {"a": found}, resamples=100, **options)
    low, high = compared.entries[0].intervals["ap"]
    assert compared.metrics["a/ap"] == pytest.approx(expected.expected["ap"]) and low < compared.metrics["a/ap"] < high


def test_decoding_gives_mmposes_keypoints(real_data):
    stored = np.load(real_data / "topdown" / "heatmaps.npz")
    for method in ("msra", "dark", "udp"):
        np.testing.assert_allclose(
            pose.decode_heatmaps(stored["heatmaps"], (256, 192), method), stored[method], 0, 1e-3
        )
    np.testing.assert_allclose(pose.decode_simcc(stored["simcc_x"], stored["simcc_y"]), stored["simcc"], 0, 1e-3)


def decoded_by_loops(heatmap, method):
    """One 16 x 12 map, in its own pixels."""
    y, x = np.unravel_index(heatmap.argmax(), heatmap.shape)
    if heatmap.max() <= 0:
        return -1, -1
    if method == "msra":
        across = np.sign(heatmap[y, x + 1] - heatmap[y, x - 1]) if 1 < x < 11 and y > 0 else 0
        return x + across / 4, y + (np.sign(heatmap[y + 1, x] - heatmap[y - 1, x]) if 1 < y < 15 and x > 0 else 0) / 4
    if method == "dark" and not (1 < x < 10 and 1 < y < 14):
        return x, y
    blurred = scipy.ndimage.gaussian_filter(heatmap, 2, mode="constant", radius=5)
    blurred = np.clip(blurred * heatmap.max() / blurred.max(), *((1e-10, None) if method == "dark" else (1e-3, 50)))
    f = np.pad(np.log(blurred), 2, mode="edge")[y : y + 5, x : x + 5]
    if method == "dark":
        xx, yy = (f[2, 4] - 2 * f[2, 2] + f[2, 0]) / 4, (f[4, 2] - 2 * f[2, 2] + f[0, 2]) / 4
        xy = (f[3, 3] - f[1, 3] - f[3, 1] + f[1, 1]) / 4
    else:
        xx, yy = f[2, 3] - 2 * f[2, 2] + f[2, 1], f[3, 2] - 2 * f[2, 2] + f[1, 2]
        xy = (f[3, 3] - f[2, 3] - f[3, 2] + 2 * f[2, 2] - f[2, 1] - f[1, 2] + f[1, 1]) / 2
    hessian = np.array([[xx, xy], [xy, yy]]) + (method == "udp") * np.finfo(np.float32).eps * np.eye(2)
    return (x, y) - np.linalg.solve(hessian, [(f[2, 3] - f[2, 1]) / 2, (f[3, 2] - f[1, 2]) / 2])


@pytest.mark.parametrize("method", ["msra", "dark", "udp"])
def test_decoding_at_borders_and_of_faint_strong_and_empty_maps(method):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:16, :12]
    centres, heights = rng.uniform(-1, (12, 16), (90, 2)), rng.choice([-1, 0.0015, 0.4, 60], 90)
    maps = np.stack(
        [h * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 8) for (a, b), h in zip(centres, heights, strict=True)]
    )
    expected = np.array([decoded_by_loops(each, method) for each in maps]) * (48, 64)
    expected = np.column_stack([expected / np.subtract((12, 16), method == "udp"), maps.max((1, 2))])
    with jax.enable_x64(True):
        np.testing.assert_allclose(pose.decode_heatmaps(maps, (64, 48), method), expected, atol=1e-6)
    maps[0, 9, 9] = np.nan
    assert np.isnan(pose.decode_heatmaps(maps, (64, 48), method)[0]).all()


@pytest.mark.slow
def test_accelerators_decode_alike():
    maps = np.random.default_rng(0).random((40, 16, 12)) ** 8 * 0.01
    with jax.enable_x64(True):
        on_cpu = pose.decode_heatmaps(maps, (64, 48), "udp")
        with accelerator_branches():
            np.testing.assert_allclose(pose.decode_heatmaps(maps, (64, 48), "udp"), on_cpu, atol=1e-6)


def test_the_flip_test_undoes_a_mirror():
    maps, sides = np.random.default_rng(0).random((2, 25, 8, 6), np.float32), pose.load_schema("inclusive").mirrored
    assert sides[[0, 1, 16, 17, 24]].tolist() == [0, 2, 15, 18, 23]
    mirrored = maps[:, sides, :, ::-1]
    np.testing.assert_array_equal(pose.flip_average(maps, mirrored, "inclusive", shift=False), maps)
    shifted = pose.flip_average(maps, mirrored, "inclusive", shift=True)
    np.testing.assert_allclose(shifted[..., 1:], (maps[..., 1:] + maps[..., :-1]) / 2)


def test_channels_last_and_a_swapped_size_are_refused():
    for shape, size in (((2, 64, 48, 17), (256, 192)), ((2, 17, 64, 48), (192, 256))):
        with pytest.raises(InputError, match="heatmaps need shape"):
            pose.decode_heatmaps(np.zeros(shape), size)


@pytest.mark.parametrize("keypoints", [5, 17, 133])
def test_rescoring_equals_numpy_to_the_last_bit(keypoints):
    rng = np.random.default_rng(0)
    poses, box = rng.random((200, keypoints, 3)).round(1), rng.random(200)
    poses[0, :, 2] = 0.2
    confidences = np.ascontiguousarray(poses[..., 2])
    sure = [each[each > 0.2].tolist() for each in confidences]
    expected = {
        "bbox": box,
        "keypoint": confidences.mean(1),
        "bbox_rle": box + confidences.mean(1) + confidences.max(1),
        "bbox_keypoint": box * [np.cumsum(each)[-1] / len(each) if each else 0 for each in sure],
    }
    with jax.enable_x64(True):
        for mode, scores in expected.items():
            np.testing.assert_array_equal(pose.rescore(poses, box, mode), scores)


def survivors_by_loops(found, threshold, soft):
    points = found.keypoints[..., :2]
    areas, kept = np.ptp(points, axis=1).prod(1), []
    for image in np.unique(found.image_ids):
        standing = {row: found.scores[row] for row in np.flatnonzero(found.image_ids == image)}
        for _ in range(20):
            if standing:
                kept.append(best := max(standing, key=standing.get))
                del standing[best]
            for row in list(standing):
                squares = np.square(points[row] - points[best]).sum(1)
                oks = np.float32(np.exp(-squares / (2 * SIGMAS) ** 2 / (areas[row] + areas[best])).mean())
                if soft:
                    standing[row] *= np.exp(-(oks**2) / threshold)
                elif oks > threshold:
                    del standing[row]
    return np.sort(kept)


@pytest.mark.parametrize("nms, threshold", [("oks", 0.9), ("oks", 0.3), ("soft_oks", 0.9)])
def test_nms_matches_plain_loops(nms, threshold, write_json):
    labels, results = awkward_scenes(1, images=30)
    truth = pose.read_ground_truth(write_json("gt.json", labels), "coco")
    found = pose.read_predictions(write_json("dt.json", results))
    kept = survivors_by_loops(found, threshold, nms == "soft_oks")
    assert len(kept) < 0.9 * len(found)
    with jax.enable_x64(True):
        arrays = found.image_ids, found.keypoints, found.scores
        np.testing.assert_array_equal(
            np.flatnonzero(pose.oks_nms(*arrays, threshold=threshold, soft=nms != "oks")), kept
        )
    expected = pycocotools(labels, [results[row] for row in kept])
    assert_same_summaries(pose.evaluate(truth, found, nms=nms, nms_threshold=threshold).metrics, expected)


def test_analysis_sees_only_what_survives():
    sample = synthetic_poses(40, "inclusive", results_per_image=4)
    twice = {name: np.concatenate([column, column]) for name, column in sample.results.items()}
    once, doubled = (
        pose.analyse(pose.evaluate(sample.truth(), found, rescore="keypoint", nms="oks"), resamples=0)
        for found in (sample.predictions(), pose.Predictions(**twice))
    )
    assert once.costs == doubled.costs and once.by_keypoint_group == doubled.by_keypoint_group


def test_xtcocotools_rules_and_crowdpose_levels(write_json):
    labels, results = awkward_scenes(3, images=30)
    for result in results[::4]:
        result["keypoints"][2::3] = [0] * 17
    for number, image in enumerate(labels["images"]):
        image["crowdIndex"] = [0.0, 0.2, 0.79, 0.8, 0.19][number % 5]
    truth = pose.read_ground_truth(write_json("gt.json", labels), "coco")
    found = pose.read_predictions(write_json("dt.json", results))
    theirs = pose.evaluate(truth, found, rules="xtcocotools").metrics
    assert theirs["ap"] != pose.evaluate(truth, found).metrics["ap"]

    for person in labels["annotations"]:
        person["num_keypoints"] = int(np.count_nonzero(person["keypoints"][2::3]))
    results = [each for each in results if max(each["keypoints"][2::3]) > 0]
    assert_same_summaries(theirs, pycocotools(labels, results))
    for level, indices in {"easy": (0.0, 0.19), "medium": (0.2, 0.79), "hard": (0.8,)}.items():
        images = [each["id"] for each in labels["images"] if each["crowdIndex"] in indices]
        assert theirs[f"ap_crowd_{level}"] == pytest.approx(pycocotools(labels, results, imgIds=images).stats[0], 1e-12)
    with jax.enable_x64(True):
        on_device = pose.score(truth.on_device(), *flat_arrays(truth, found)[0], rules="xtcocotools")
    assert all(float(on_device[name]) == pytest.approx(theirs[name], 1e-12) for name in theirs if name[0] == "a")


def test_settings_that_cannot_apply_are_refused():
    sample = synthetic_poses(5)
    truth, found = sample.truth(), sample.predictions()
    flat = pose.Predictions(found.image_ids, found.keypoints[..., :2], found.scores, boxes_of(found.keypoints))
    for detections, options, cause in [
        (found, MMPOSE, "no boxes"),
        (flat, MMPOSE, "confidences"),
        (found, {"nms": "oks_nms"}, "choose from"),
        (found, {"score_mode": "bbox"}, "no such option"),
        (found, {"nms": "oks", "input_size": 256}, "height and the width"),
    ]:
        with pytest.raises(InputError, match=cause):
            pose.evaluate(truth, detections, **options)


def test_the_first_maximum_and_any_nan_are_found_wherever_they_are():
    maps = np.random.default_rng(0).integers(1, 400, (3072, 1, 64, 48)).astype(np.float32)  # With many ties.
    decoded = np.asarray(pose.decode_heatmaps(maps, (64, 48)))[:, 0]
    np.testing.assert_array_equal(decoded[:, :2].round() @ [1, 48], maps.reshape(3072, -1).argmax(1))
    np.fill_diagonal(maps.reshape(3072, -1), [np.nan, -np.nan])
    assert np.isnan(pose.decode_heatmaps(maps, (64, 48))).all()
