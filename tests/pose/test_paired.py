import jax
import numpy as np
import pytest

from mhad_jax import pose

RNG = np.random.default_rng(0)
TRUTH = np.concatenate([RNG.uniform(0, 200, (60, 6, 2)), RNG.integers(3, size=(60, 6, 1))], -1)
TRUTH[:, 5, 2] = 0
PREDICTED = np.where(TRUTH[..., 2:] > 0, TRUTH[..., :2] + RNG.normal(0, 8, (60, 6, 2)), np.nan)
SIZES = RNG.uniform(20, 200, 60) * (np.arange(60) > 2)


def by_loops(sizes):
    """Each keypoint's distances over their sizes."""
    people = [(p, t, size) for p, t, size in zip(PREDICTED, TRUTH, np.broadcast_to(sizes, 60), strict=True) if size]
    return [np.array([np.hypot(*(p[k] - t[k, :2])) / size for p, t, size in people if t[k, 2]]) for k in range(5)]


def share(sizes, threshold):
    return np.mean([(each < threshold).mean() for each in by_loops(sizes)])


EXPECTED = {
    "pck": share(SIZES, 0.05),
    "pckh": share(SIZES / 5, 0.5),
    "auc": np.mean([share(30, step / 20) for step in range(20)]),
    "epe": np.concatenate(by_loops(1)).mean(),
    "nme": np.concatenate(by_loops(SIZES)).mean(),
}


def test_kernels_match_plain_loops():
    sizes = {"pck": [SIZES], "pckh": [SIZES / 5], "nme": [SIZES]}
    scores = {name: float(getattr(pose, name)(PREDICTED, TRUTH, *sizes.get(name, []))) for name in EXPECTED}
    assert scores == pytest.approx(EXPECTED, 1e-5)


def test_the_accumulator_matches_them_in_any_batches():
    halves = [pose.PairedAccumulator.empty(6)] * 2
    for number, rows in enumerate(np.arange(64).reshape(4, 16)):
        predicted, truth, size = (each[rows % 60] for each in (PREDICTED, TRUTH, SIZES))
        sizes = {"box_size": size, "head_size": size / 5, "nme_size": size}
        halves[number % 2] = halves[number % 2].update(predicted, truth, **sizes, mask=rows < 60)
    scores = jax.jit(lambda a, b: a.merge(b).compute())(*halves)
    assert {name: float(scores[name]) for name in EXPECTED} == pytest.approx(EXPECTED, 1e-5)
    np.testing.assert_allclose(scores["epe_by_keypoint"], [*map(np.mean, by_loops(1)), np.nan], 1e-5)


def test_a_missing_size_or_a_nan_gives_nan_and_not_a_score():
    scores = pose.PairedAccumulator.empty(6).update(PREDICTED, TRUTH, box_size=SIZES).compute()
    assert [name for name in EXPECTED if np.isnan(scores[name])] == ["pckh", "nme"]
    assert np.isnan(pose.pck(PREDICTED, TRUTH[..., :2], 100))


def test_pytorch_tensors():
    predicted, truth = map(pytest.importorskip("torch").tensor, (PREDICTED, TRUTH))
    state = pose.PairedAccumulator.empty(6).update(predicted, truth)
    assert [pose.epe(predicted, truth), state.compute()["epe"]] == pytest.approx([EXPECTED["epe"]] * 2, 1e-5)
