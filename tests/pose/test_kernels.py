import jax
import numpy as np
import pytest
from references import awkward_scenes, licc_by_loops, pycocotools

from mhad_jax import pose
from mhad_jax.core import ordering
from mhad_jax.pose.kernels import oks, precision

SIGMAS = pose.load_schema("coco").sigmas


def test_oks_by_hand():
    truth = np.array([[0.0, 0, 2], [9, 9, 0], [5, 5, 1]])
    predicted = np.array([[3.0, 4], [100, 100], [5, 5]])
    assert pose.oks(predicted, truth, 100.0, (0.25, 0.1, 0.1)) == pytest.approx((np.exp(-0.5) + 1) / 2)


def test_oks_matrix_matches_pycocotools():
    evaluator = pycocotools(*awkward_scenes(0))
    compared = 0
    for key, expected in evaluator.ious.items():
        if len(expected):
            people, results = evaluator._gts[key], sorted(evaluator._dts[key], key=lambda each: -each["score"])[:20]
            poses = [np.reshape([each["keypoints"] for each in side], (-1, 17, 3)) for side in (results, people)]
            areas, boxes = (np.array([each[name] for each in people]) for name in ("area", "bbox"))
            np.testing.assert_allclose(pose.oks_matrix(*poses, areas, SIGMAS, boxes), expected, atol=2e-5)
            compared += expected.size
    assert compared > 50


def test_the_bound_never_rules_out_a_match():
    rng = np.random.default_rng(0)
    truth = np.concatenate([rng.uniform(0, 30, (4000, 17, 2)), rng.random((4000, 17, 1)) < 0.08], -1)
    poses = rng.uniform(-60, 90, (4000, 1, 2)) + rng.normal(size=(4000, 17, 2))
    areas, boxes = rng.uniform(0, 20000, 4000), rng.uniform(0, 15, (4000, 4))
    reach = jax.jit(oks.reach)(truth, areas, np.array(SIGMAS), boxes, 0.5)
    possible = np.asarray(oks.touches(jax.jit(oks.extent)(poses)[0], reach))
    matches = np.asarray(pose.oks(poses, truth, areas, SIGMAS, boxes)) >= 0.5
    assert matches.sum() > 100 and (~possible).sum() > 1000
    assert possible[matches].all()


@pytest.mark.parametrize(
    "matrix, options, expected",
    [
        ([[0.9, 0.8], [0.95, 0.6], [0.7, 0.7]], {}, [0, 1, -1]),
        ([[0.7, 0.7], [0.5, 0.49]], {}, [1, 0]),
        ([[0.9, 0.6], [0.9, 0.6], [0.9, 0.6]], {"ignored": np.array([1, 0])}, [1, 0, -1]),
        ([[0.9, 0.6], [0.9, 0.6], [0.9, 0.6]], {"crowd": np.array([1, 0])}, [1, 0, 0]),
        ([[0.4], [0.8]], {"threshold": 0.85}, [-1, -1]),
        ([[], []], {}, [-1, -1]),
    ],
)
def test_greedy_match_by_hand(matrix, options, expected):
    assert pose.greedy_match(np.array(matrix), **options).tolist() == expected


def test_precision_recall_by_hand():
    curve, recall = pose.precision_recall(np.array([1, 0, 0, 1]), np.array([0, 1, 0, 0]), 4)
    np.testing.assert_allclose(curve, [1] * 26 + [2 / 3] * 25 + [0] * 50, rtol=1e-6)
    assert recall == 0.5
    assert np.isnan(pose.precision_recall(np.array([0]), np.array([1]), 0)[0]).all()


@pytest.mark.parametrize("results", [0, 16, 203])
def test_precision_recall_matches_its_definition(results):
    kinds = np.random.default_rng(results).integers(3, size=(20, results))
    curves, recalls = jax.vmap(pose.precision_recall, (0, 0, None))(kinds == 0, kinds == 1, 100)
    for kind, curve, recall in zip(kinds, curves, recalls, strict=True):
        hits, ranked = np.cumsum(kind == 0), np.cumsum(kind < 2).clip(min=1)
        expected = [(hits / ranked)[hits / 100 >= level].max(initial=0) for level in np.linspace(0, 1, 101)]
        np.testing.assert_allclose(curve, expected, rtol=1e-6)
        assert recall == pytest.approx((kind == 0).sum() / 100)


def test_recall_levels_fall_where_float64_puts_them():
    people = np.array([*range(1, 420), 1000, 20_000, 123_400], np.int32)
    expected = [np.searchsorted(np.arange(n + 1) / n, np.linspace(0, 1, 101)) for n in people]
    np.testing.assert_array_equal(precision._hits_needed(jax.numpy.asarray(people[:, None]))[..., 0], expected)


def test_licc_worked_example():
    visibility, confidences = np.zeros(25), np.zeros(25)
    visibility[[5, 7, 19, 13]] = 2
    confidences[[7, 17, 19, 9, 13, 21]] = 0.9, 0.2, 0.6, 0.7, 0.5, 0.5
    expected = {"licc": 1 / 3, "licc_matched": 1 / 3, "licc_all_keypoints": 2 / 4, "licc_tie_share": 1 / 3}
    # Assuming intact limbs is right about the elbow and the knee, and wrong about the forearm's end.
    expected |= {"licc_intact_baseline": 2 / 3, "licc_residual_ends": 0}
    assert pose.licc(confidences, visibility) == pytest.approx(expected)


def test_one_nan_among_many_confidences_spoils_licc():
    confidences = np.random.default_rng(0).random((5000, 25), np.float32)
    confidences[1234, 9] = np.nan
    assert np.isnan(pose.licc(confidences, np.ones((5000, 25)))["licc"])


def test_licc_matches_plain_loops():
    rng = np.random.default_rng(0)
    confidences, visibility, matched = (
        rng.integers(0, 5, (60, 25)) / 4,
        rng.integers(0, 3, (60, 25)),
        rng.random(60) < 0.8,
    )
    expected = licc_by_loops((v, c if m else None) for v, c, m in zip(visibility, confidences, matched, strict=True))
    got = pose.licc(confidences, visibility, matched=matched)
    assert {name: got[name] for name in expected} == pytest.approx(expected)


def test_licc_is_nan_where_it_says_nothing():
    varied = np.linspace(0, 1, 25)
    assert np.isnan(pose.licc(np.ones(25), np.ones(25))["licc"])
    assert np.isnan(pose.licc(np.where(varied > 0.9, np.nan, varied), np.ones(25))["licc"])
    assert np.isnan(pose.licc(varied[:17], np.ones(17), "coco")["licc_all_keypoints"])


def test_packed_sort_is_a_stable_sort():
    rng = np.random.default_rng(0)
    values = rng.choice([-2.5, -0.0, 0.0, 0.3, 1e300], 5000) * (1 + rng.integers(0, 4, 5000) * 2e-16)
    np.testing.assert_array_equal(ordering.descending(values), np.argsort(-values, kind="stable"))
