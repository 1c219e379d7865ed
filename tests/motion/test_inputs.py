"""Motion arrays as people really have them, through the command and the library."""

import contextlib
import os
import pickle
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
from references import joint_errors

from mhad_jax import InputError, motion
from mhad_jax.data import utd_mhad
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.utd_mhad import UTD_MHAD

TARGETS = np.random.default_rng(0).integers(-100, 100, (7, 15, 20, 3)).astype(np.float64)
PREDICTIONS = TARGETS + np.random.default_rng(1).integers(-9, 9, TARGETS.shape)
CLEAN = {name: joint_errors(name, PREDICTIONS, TARGETS).mean() for name in ("mse", "mpjpe")}


def assert_clean(metrics):
    assert {name: metrics[name] for name in CLEAN} == pytest.approx(CLEAN, rel=1e-6)


@pytest.fixture
def files(tmp_path):
    def save(predictions=PREDICTIONS, targets=TARGETS):
        np.save(tmp_path / "p.npy", predictions)
        np.save(tmp_path / "t.npy", targets)
        return {"predictions": tmp_path / "p.npy", "targets": tmp_path / "t.npy"}

    return save


@pytest.fixture
def refused(command, tmp_path):
    def check(paths, *words):
        with pytest.raises(InputError) as error:
            motion.evaluate(**paths)
        assert str(error.value) in command("motion", **paths, output=tmp_path / "out.json", status=2)
        assert all(word in str(error.value) for word in words), error.value
        assert not (tmp_path / "out.json").exists()

    return check


FORMS = {
    **{
        str(np.dtype(t)): lambda x, t=t: x.astype(t) for t in ("f2", "f4", "i1", "i2", "i8", ">f4", ">f8", jnp.bfloat16)
    },
    "fortran": np.asfortranarray,
    "flat": lambda x: x.reshape(7, 15, 60),
}


@pytest.mark.parametrize("form", FORMS)
def test_types_and_orders(form, files, scored):
    arrays = FORMS[form](PREDICTIONS), FORMS[form](TARGETS)
    assert_clean(motion.evaluate(*arrays).metrics)
    assert_clean(motion.evaluate(arrays[0], TARGETS).metrics)
    assert_clean(scored("motion", **files(*arrays))["metrics"])


def test_archives_and_matlab_files(tmp_path, scored):
    np.savez_compressed(tmp_path / "both.npz", predictions=PREDICTIONS, targets=TARGETS)
    scipy.io.savemat(tmp_path / "p.MAT", {"anything": PREDICTIONS}, appendmat=False)
    for name in ("both.npz", "p.MAT"):
        assert_clean(scored("motion", predictions=tmp_path / name, targets=tmp_path / "both.npz")["metrics"])


def test_large_values_keep_their_precision():
    assert motion.evaluate(np.int32(PREDICTIONS) + 2**30, np.int32(TARGETS) + 2**30).metrics["mse"] == pytest.approx(
        CLEAN["mse"]
    )
    assert_clean(motion.evaluate(PREDICTIONS + 1e10, TARGETS + 1e10).metrics)


def test_jax_arrays_and_lists():
    assert_clean(motion.evaluate(jnp.asarray(PREDICTIONS), TARGETS.tolist()).metrics)


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    predictions = torch.tensor(PREDICTIONS, dtype=torch.bfloat16, requires_grad=True)
    assert_clean(motion.evaluate(predictions, torch.tensor(TARGETS)).metrics)


@pytest.mark.parametrize("part", [np.s_[0], np.s_[0, :, :, 0]])
def test_one_sequence(part):
    result = motion.evaluate(PREDICTIONS[part], TARGETS[part])
    assert result.metrics["mse"] == pytest.approx(np.square(PREDICTIONS[part] - TARGETS[part]).mean())
    assert (result.metrics["windows"], result.settings["frames"], result.settings["joints"]) == (1, 15, 20)


def test_ambiguous_layouts_are_asked_for(files, refused, scored):
    channels_first = files(PREDICTIONS.transpose(0, 3, 1, 2), TARGETS.transpose(0, 3, 1, 2))
    refused(channels_first, "ambiguous", "--layout")
    assert_clean(scored("motion", **channels_first, layout="NDTK")["metrics"])
    flat = files(PREDICTIONS[:, :, :18].reshape(7, 15, 54), TARGETS[:, :, :18].reshape(7, 15, 54))
    refused(flat, "ambiguous")
    assert scored("motion", **flat, layout="NTF3")["settings"]["joints"] == 18


def test_shapes_that_would_broadcast_and_no_sequences(files, refused):
    refused(files(PREDICTIONS[:1]), "p.npy", "(1, 15, 20, 3)", "(7, 15, 20, 3)")
    refused(files(PREDICTIONS[:0], TARGETS[:0]), "no sequences")


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("role", ["predictions", "targets"])
def test_the_first_bad_value_is_named(value, role, files, refused):
    spoiled = TARGETS.copy()
    spoiled[4, 9, 2, 1] = spoiled[6, 0, 0, 0] = value
    refused(files(**{role: spoiled}), role, "sequence 4, frame 9")


@pytest.mark.parametrize("unit, factor", [("cm", 100), ("mm", 1000)])
def test_another_unit_must_be_stated(unit, factor, files, refused, scored):
    paths = files(PREDICTIONS * factor)
    refused(paths, "--prediction_unit")
    assert scored("motion", **paths, unit="m", prediction_unit=unit)["metrics"]["mse"] == pytest.approx(
        CLEAN["mse"] * 1e4
    )
    assert scored("motion", **paths, unit="m", prediction_unit="m")["metrics"]["mse"] > 1e9


def test_bad_models_are_not_taken_for_other_units():
    noise = np.random.default_rng(2).normal(size=TARGETS.shape)
    for predictions in (0 * noise, noise, 6000 * noise):
        assert motion.evaluate(predictions, TARGETS).metrics["mse"] == pytest.approx(
            np.square(predictions - TARGETS).mean()
        )


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_pickles_are_never_loaded(files, refused, tmp_path):
    paths = files(np.array([Trap()]))
    refused(paths, "p.npy", "never loaded")
    np.savez(tmp_path / "p.npz", np.array([Trap()]))
    refused(paths | {"predictions": tmp_path / "p.npz"}, "never loaded")
    for name in ("q.pkl", "q.npy"):
        (tmp_path / name).write_bytes(pickle.dumps(Trap()))
        refused(paths | {"predictions": tmp_path / name}, name, "never loaded")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat"])
def test_damaged_files_give_a_result_or_the_documented_error(suffix, tmp_path):
    path, rng = tmp_path / f"p{suffix}", np.random.default_rng(0)
    writers = {
        ".npy": np.save,
        ".npz": np.savez_compressed,
        ".mat": lambda p, x: scipy.io.savemat(p, {"x": x}, do_compression=True),
    }
    writers[suffix](path, PREDICTIONS)
    whole = path.read_bytes()
    for trial in range(60):
        damaged = bytearray(whole)
        damaged[rng.integers(-100, 200)] = rng.integers(256)
        (tmp_path / f"{trial}{suffix}").write_bytes(damaged)
        with contextlib.suppress(InputError):
            assert motion.evaluate(tmp_path / f"{trial}{suffix}", TARGETS).metrics["mse"] >= 0
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=path.name):
        motion.evaluate(path, TARGETS)


def test_validate_lists_every_problem(files, command):
    faulty = PREDICTIONS[:, :14].copy()
    faulty[2, 3] = np.nan
    printed = command("validate", predictions=files(faulty)["predictions"], windows=9, status=2)
    for problem in ("7 sequences, not 9", "14 frames, not 15", "sequence 2, frame 3", "--prediction_unit"):
        assert problem in printed
    assert "is a valid" in command("validate", predictions=files(PREDICTIONS / 100)["predictions"], windows=7)


WINDOWS = UTD_MHAD.cut(synthetic_recordings([2, 4], actions=3, trials=1))
PAST, FUTURE = WINDOWS.observed, WINDOWS.targets


@pytest.mark.parametrize(
    "shape",
    [
        (3, 17, 1, 243),
        (5, 2, 15, 17),
        (5, 15, 17, 4),
        (5, 4, 15, 60),
        (5, 3, 60),
        (5, 2, 60),
        (3, 60),
        (5, 15, 20),
        (5, 15, 20, 1),
    ],
)
def test_a_shape_with_two_readings_asks_for_its_layout(shape, files, refused):
    refused(files(np.ones(shape), np.ones(shape)), "ambiguous", "--layout")


def test_the_output_states_the_axes_and_the_files(files, command, scored):
    paths = files(*(each.transpose(3, 2, 0, 1) for each in (PREDICTIONS, TARGETS)))
    assert_clean(scored("motion", **paths, layout="DKNT")["metrics"])
    heading = "p.npy against t.npy; 7 windows of 15 frames, 20 joints and 3 coordinates (axes read as DKNT)"
    assert heading in command("motion", **paths, layout="DKNT")
    assert "three coordinates" in command("motion", **paths, layout="NTKD", status=2)


@pytest.mark.parametrize(
    "observed",
    [
        np.concatenate([PAST, FUTURE], 1),
        np.concatenate([PAST, FUTURE[:, :1]], 1),
        FUTURE,
        PAST * 1000,
        PAST / 10,
        PAST[..., [0, 2, 1]],
        PAST[:, ::-1],
        PAST - PAST[:, :, 3:4],
        PAST[np.random.default_rng(0).permutation(len(PAST))],
    ],
    ids=["whole window", "overlap", "targets", "mm", "tenth", "other axes", "reversed", "centred", "shuffled"],
)
def test_observed_frames_must_lead_into_the_targets(observed):
    with pytest.raises(InputError, match="just before the targets"):
        motion.evaluate(FUTURE, FUTURE, observed=observed)


def test_honest_observed_frames_and_bad_models_pass(real_data):
    real = utd_mhad.read_split(real_data / "utd_mhad", "validation").windows()
    for past, future in ((PAST, FUTURE), (real.observed, real.targets)):
        noise = np.random.default_rng(0).normal(size=future.shape)
        for predictions in (future - future[:, :, 3:4], noise, future + noise, 0.3 * future, noise / 100):
            motion.evaluate(predictions, future, observed=past)
        for row in range(0, len(past), 37):
            motion.evaluate(None, future[row : row + 1], observed=past[row : row + 1])
        for later in (np.s_[:, 1::2], np.s_[:, :1], np.s_[:, 3:], np.s_[:40]):
            expected = np.square(future[later] - past[: len(future[later]), -1:]).mean()
            result = motion.evaluate(None, future[later], observed=past[: len(future[later])])
            assert result.metrics["mse"] == pytest.approx(expected)


def test_unit_slips_that_are_easy_to_miss():
    with pytest.raises(InputError, match="another unit"):
        motion.evaluate(PAST * 100, FUTURE * 1000)
    with pytest.raises(InputError, match="another unit"):
        motion.evaluate((PAST - PAST[:, :, 3:4]) * 1000, FUTURE)
    mask, targets = np.arange(20) > 2, FUTURE.copy()
    targets[:, :, ~mask] = -9999
    with pytest.raises(InputError, match="another unit"):
        motion.evaluate(PAST * 1000, targets, joint_mask=mask)


def test_labels_in_bytes_and_a_zipped_array(tmp_path, scored, files):
    labels = {"action": np.array(["schön".encode()] * 7)}
    assert list(motion.evaluate(PREDICTIONS, TARGETS, labels=labels).by_label["action"]) == ["schön"]
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.write(files()["predictions"], "run/p.npy")
    assert_clean(scored("motion", **files() | {"predictions": tmp_path / "p.zip"})["metrics"])


def test_a_file_that_is_saved_again_while_it_is_scored(files, monkeypatch):
    paths, run_tiles = files(), motion.passes.totals.run_tiles

    def saving_first(*arguments, **options):
        os.utime(paths["predictions"], (0, 0))
        return run_tiles(*arguments, **options)

    monkeypatch.setattr("mhad_jax.motion.passes.totals.run_tiles", saving_first)
    with pytest.raises(InputError, match="p.npy was changed"):
        motion.evaluate(**paths)


@pytest.mark.parametrize("as_numpy", [False, True])
def test_a_buffer_may_be_overwritten_as_soon_as_a_kernel_returns(as_numpy):
    torch = pytest.importorskip("torch")  # Its memory is aligned, so JAX reads it in place.
    targets = jnp.zeros((5000, 15, 20, 3))
    for _ in range(3):
        buffer = torch.ones(targets.shape)
        errors = motion.mse.__wrapped__(buffer.numpy() if as_numpy else buffer, targets)
        buffer[-1] = 0
        np.testing.assert_allclose(errors, 1, 1e-6)
