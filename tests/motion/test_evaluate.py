import jax
import numpy as np
import pytest
from references import compilations, joint_errors

from mhad_jax import InputError, motion
from mhad_jax.core.alignment import aligned_empty
from mhad_jax.core.parallel import tiling
from mhad_jax.data import utd_mhad

METRICS = ["mse", "mpjpe", "pa_mpjpe"]


def sample(count, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=(3, count, 15, 20, 3)).astype(dtype)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-6), (np.float64, 1e-12)])
def test_every_table_matches_numpy(dtype, tolerance):
    predictions, targets, observed = sample(301, dtype=dtype)
    subject, mask = np.arange(301) % 4, np.arange(20) != 5
    result = motion.evaluate(
        predictions,
        targets,
        observed=observed,
        metrics=METRICS,
        labels={"subject": subject},
        joint_mask=mask,
        unit="m",
        by_joint=True,
    )
    still = np.repeat(observed[:, -1:], 15, axis=1)
    for metric in METRICS:
        for name, source in {metric: predictions, f"zero_velocity_{metric}": still}.items():
            errors = joint_errors(metric, source, targets, mask) * (1e4 if metric == "mse" else 1e3)
            pairs = [
                (result.metrics[name], errors.mean()),
                (result.horizons["at_frame"][name][8], errors[:, 7].mean()),
                (result.horizons["up_to_frame"][name][8], errors[:, :8].mean()),
                (result.by_joint[name][mask], errors.mean((0, 1))),
                (result.by_label["subject"][3][name], errors[subject == 3].mean()),
            ]
            for got, expected in pairs:
                np.testing.assert_allclose(got, expected, rtol=tolerance)
    assert (result.units["mse"], result.units["mpjpe"], result.metrics["windows"]) == ("cm²", "mm", 301)


@pytest.mark.parametrize("count", [1, 129, 2049, 9001])
@pytest.mark.parametrize("offsets", [(0, 0), (4, 4), (4, 8), (1, 0)])
def test_every_row_counts_once_whatever_the_alignment(count, offsets):
    arrays = [
        aligned_empty((count * 900 + 16,), np.float32)[o : o + count * 900].reshape(-1, 15, 20, 3) for o in offsets
    ]
    arrays[0][:], arrays[1][:] = np.arange(count)[:, None, None, None] % 13, -1
    expected = np.square(np.arange(count) % 13 + 1.0)
    result = motion.evaluate(*arrays, metrics=["mse"], per_sequence=True)
    assert result.metrics["mse"] == pytest.approx(expected.mean(), rel=2e-7)
    np.testing.assert_allclose(result.per_sequence["mse"][:, 0], expected, rtol=1e-6)


def test_a_similar_size_does_not_recompile():
    motion.evaluate(*sample(5000)[:2])
    with compilations() as seen:
        motion.evaluate(*sample(5400, seed=1)[:2])
    assert not seen


def test_missing_zero_velocity_is_explained():
    result = motion.evaluate(*sample(3)[:2])
    assert result.metrics["zero_velocity_mse"] is None
    assert "observed frames" in result.notes[0]
    assert result.units["mse"] == "input unit²"


def test_a_diverged_model_gets_its_score_in_float64():
    targets = sample(2)[0]
    assert motion.evaluate(np.full_like(targets, 1e30), targets).metrics["mse"] == pytest.approx(1e60)


@pytest.mark.parametrize(
    "options", [{"metrics": ["rmse"]}, {"unit": "ft"}, {"joint_mask": [0, 5]}, {"labels": {"a": [1]}}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError):
        motion.evaluate(*sample(3)[:2], **options)


def test_reference_rows_on_the_real_test_split(real_data):
    split = utd_mhad.read_split(real_data / "utd_mhad")
    windows, shorter = split.windows(), split.windows(skip_last_window=True)
    still = motion.evaluate(None, windows.targets, observed=windows.observed, unit="m")
    moving = motion.evaluate(motion.constant_velocity(windows.observed), windows.targets, unit="m")
    fewer = motion.evaluate(None, shorter.targets, observed=shorter.observed, unit="m")
    assert (still.metrics["windows"], fewer.metrics["windows"]) == (16630, 16200)
    assert still.metrics["mse"] == pytest.approx(130.1938, abs=5e-5)
    rows = [
        (still, "up_to_frame", "mse", 2, [11.13, 27.39, 67.27, 87.02, 114.10, 130.19]),
        (fewer, "up_to_frame", "mse", 2, [11.28, 27.82, 68.55, 88.77, 116.54, 133.04]),
        (moving, "up_to_frame", "mse", 2, [9.20, 30.84, 127.89, 203.27, 346.42, 460.73]),
        (still, "at_frame", "mse", 2, [17.00, 53.59, 138.48, 174.67, 217.82, 240.05]),
        (still, "up_to_frame", "mpjpe", 1, [28.3, 44.3, 70.5, 80.9, 93.8, 100.8]),
        (still, "at_frame", "mpjpe", 1, [37.0, 67.7, 111.5, 125.9, 141.1, 148.3]),
    ]
    for result, meaning, metric, decimals, expected in rows:
        assert [round(value, decimals) for value in result.horizons[meaning][metric].values()] == expected
    assert len(utd_mhad.read_split(real_data / "utd_mhad", "train").windows()) == 16700


def test_the_same_file_gives_the_same_bits_wherever_it_lands_in_memory(tmp_path):
    predictions, targets, _ = sample(700)
    np.savez(tmp_path / "both.npz", predictions=predictions, targets=targets)
    seen, clutter = set(), []
    for size in range(8):
        clutter.append(np.empty(2_520_000 + 16 * size, np.uint8))
        seen.add(motion.evaluate(tmp_path / "both.npz", tmp_path / "both.npz").to_json())
    assert len(seen) == 1


def test_only_large_input_shows_a_progress_bar(command, tmp_path, monkeypatch):
    np.save(tmp_path / "frames.npy", sample(300)[0])
    files = {"targets": tmp_path / "frames.npy", "predictions": tmp_path / "frames.npy"}
    assert "Scoring" not in command("motion", **files)
    monkeypatch.setattr("mhad_jax.motion.passes.totals._LARGE_BYTES", 2**20)
    assert "Scoring: 100%" in command("motion", **files)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU shares NumPy's memory")
@pytest.mark.parametrize(("dtype", "leads"), [(np.float32, (0, 4)), (np.float32, (3, 14)), (np.float64, (1, 0))])
def test_arrays_off_the_boundary_by_different_amounts_are_read_in_place(dtype, leads, monkeypatch):
    rng, shape, shifted = np.random.default_rng(0), (1003, 5, 4, 2), []
    arrays = [tiling.aligned(rng.random(lead + np.prod(shape), dtype))[lead:].reshape(shape) for lead in leads]
    monkeypatch.setattr("mhad_jax.motion.passes.totals._SMALLEST_TILE_BYTES", 4 * arrays[0][0].nbytes)
    plain = tiling.Rows.shifted
    monkeypatch.setattr(tiling.Rows, "shifted", lambda *given: shifted.append(plain(*given)) or shifted[-1])
    result, squares = motion.evaluate(*arrays, per_sequence=True), np.square(arrays[0] - arrays[1], dtype=float)
    assert any(each and len(each.memory) > 500 and np.shares_memory(each.memory, x) for each in shifted for x in arrays)
    np.testing.assert_allclose(result.per_sequence["mse"], squares.mean((2, 3)), rtol=1e-5)
    np.testing.assert_allclose(result.at_frame["mpjpe"], np.sqrt(squares.sum(-1)).mean((0, 2)), rtol=1e-5)
