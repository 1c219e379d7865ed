"""Motion arrays as people really have them, through the command and the library."""

import contextlib
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
from references import joint_errors

from mhad_jax import InputError, motion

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
