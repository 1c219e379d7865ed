from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
from flax import nnx

from mhad_jax import InputError, motion, training
from mhad_jax.core.files import new_folder
from mhad_jax.data import people
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.data.windows import Recording
from mhad_jax.training import protocol

QUICK = ["optimiser.steps=100", "optimiser.batch_size=32", "optimiser.learning_rate=0.005", "enough_windows=33"]
FLAGS = [f"--set={each}" for each in QUICK]
GENERAL = synthetic_recordings([1, 3, 5, 7], actions=3, trials=2, frames=40)
NEWCOMER = synthetic_recordings([2], actions=3, trials=2, frames=40)


def score(model, windows):
    return motion.evaluate(training.predict(model, windows.observed), windows.targets, unit="m")


def adapted(trained, strategy, *overrides):
    config = training.load_config(training.AdaptConfig, overrides=[*QUICK, f"strategy={strategy}", *overrides])
    return training.adapt(training.load_checkpoint(trained), NEWCOMER[::2], config, [GENERAL]).model


def test_the_decoder_strategy_freezes_the_encoder(trained):
    before, after = training.load_checkpoint(trained).model, adapted(trained, "decoder")
    for part, frozen in {"encoder": True, "scaling": True, "decoder": False}.items():
        old, new = (
            jax.tree.leaves(nnx.state([getattr(model.mlp, part), getattr(model.gru, part)]))
            for model in (before, after)
        )
        assert all(np.array_equal(a, b) == frozen for a, b in zip(old, new, strict=True))


def test_a_third_of_enough_windows_moves_the_weights_a_third_as_far(trained):
    models = (
        training.load_checkpoint(trained).model,
        adapted(trained, "all"),
        adapted(trained, "all", "enough_windows=99"),
    )
    for general, whole, third in zip(*(jax.tree.leaves(nnx.state(m, nnx.Param)) for m in models), strict=True):
        assert not np.array_equal(whole, general)
        np.testing.assert_allclose(third - general, (whole - general) / 3, atol=1e-6)


def test_replay_and_ewc_learn_the_newcomer_and_forget_less(trained):
    models = {"general": training.load_checkpoint(trained).model} | {
        s: adapted(trained, s) for s in ("all", "replay", "ewc")
    }
    new, old = (
        {name: score(m, UTD_MHAD.cut(data)).metrics["mse"] for name, m in models.items()}
        for data in (NEWCOMER[1::2], GENERAL)
    )
    for strategy in ("replay", "ewc"):
        assert new[strategy] < new["general"]
        assert old[strategy] < old["all"]


def test_the_protocol_learns_from_trial_1_alone(trained, skeletons, scored, command, tmp_path, monkeypatch):
    seen, original = [], protocol.adapt
    monkeypatch.setattr(
        protocol, "adapt", lambda general, own, *rest, **more: seen.append(own) or original(general, own, *rest, **more)
    )
    result = scored("adapt", *FLAGS, data=skeletons, checkpoint=trained, workdir=tmp_path / "out", amounts="1")
    assert [[(each.subject, each.trial) for each in data] for data in seen] == [
        [(s, 1)] * n for n in (1, 3) for s in (2, 4, 6, 8)
    ]
    metrics = result["metrics"]
    assert metrics["mse"] < metrics["unadapted_mse"] < metrics["zero_velocity_mse"]
    assert metrics["windows"] == 4 * 3 * 11
    assert [result["by_amount"][n]["mse"] for n in "03"] == pytest.approx([metrics["unadapted_mse"], metrics["mse"]])
    saved = tmp_path / "out" / "subject_2"
    assert score(training.load_checkpoint(saved).model, UTD_MHAD.cut(NEWCOMER[1::2])).metrics["mse"] == pytest.approx(
        result["by_subject"]["2"]["mse"]
    )
    assert "learnt from subjects [2]" in command("motion", data=skeletons, checkpoint=saved, status=2)
    held_out = scored("motion", data=skeletons, checkpoint=saved, split="held_out", subjects=2)
    assert held_out["metrics"]["mse"] == pytest.approx(result["by_subject"]["2"]["mse"])
    assert "already learnt" in command(
        "adapt", data=skeletons, checkpoint=trained, workdir=tmp_path / "o", subjects=7, status=2
    )
    assert "not an empty" in command("adapt", data=skeletons, checkpoint=trained, workdir=tmp_path / "out", status=2)


def test_continual_mode(trained, skeletons, scored, tmp_path):
    result = scored(
        "adapt", "--continual", *FLAGS, data=skeletons, checkpoint=trained, workdir=tmp_path / "out", strategy="all"
    )
    matrix = np.array(list(result["matrix"].values()))
    assert matrix.shape == (4, 5) and (matrix.diagonal(1) < matrix[:, 0]).all()
    assert result["metrics"]["forgetting"] > 0 > result["metrics"]["backward_transfer"]
    assert training.load_checkpoint(tmp_path / "out" / "stage_4").description.adapted_to == (2, 4, 6, 8)


def test_transfer_by_hand():
    matrix = np.array([[10, 4, 3, 7], [20, 18, 8, 9], [30, 31, 26, 12]])
    assert people.transfer(matrix) == {
        "forgetting": (4 + 1) / 2,
        "backward_transfer": (-3 - 1) / 2,
        "forward_transfer": (2 + 4) / 2,
    }


def test_a_users_own_recordings(trained, scored, command, tmp_path):
    np.save(tmp_path / "a.npy", NEWCOMER[0].frames)
    scipy.io.savemat(tmp_path / "b.mat", {"d_skel": NEWCOMER[2].frames.transpose(1, 2, 0)})
    np.save(tmp_path / "c.npy", NEWCOMER[1].frames)
    arguments = ["adapt", tmp_path / "a.npy", tmp_path / "b.mat", *FLAGS]
    flags = {"checkpoint": trained, "workdir": tmp_path / "out"}
    assert "also among" in command(*arguments, **flags, held_out=tmp_path / "a.npy", status=2)
    assert "--data" in command(*arguments, **flags, strategy="replay", status=2)
    metrics = scored(*arguments, **flags, held_out=tmp_path / "c.npy")["metrics"]
    assert metrics["mse"] < metrics["unadapted_mse"]
    assert len(training.load_checkpoint(tmp_path / "out" / "adapted").description.adaptations) == 1


def test_recordings_in_millimetres_are_refused(trained):
    with pytest.raises(InputError, match="too large to be in metres"):
        training.adapt(training.load_checkpoint(trained), [Recording(NEWCOMER[0].frames * 1000)])


def test_a_workdir_is_filled_in_place_and_by_one_run(trained, command, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", NEWCOMER[0].frames)
    (workdir := tmp_path / "here").mkdir()
    monkeypatch.chdir(workdir)
    arguments = "adapt", tmp_path / "a.npy", *FLAGS, f"--checkpoint={trained}", "--workdir=."
    with new_folder(workdir):
        assert "another run" in command(*arguments, status=2)
    command(*arguments)
    assert sorted(path.name for path in Path().iterdir()) == ["adapted", "result.json"]
