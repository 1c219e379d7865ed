import hashlib
import json
import shutil
import signal
import time
from pathlib import Path

import filelock
import jax
import msgspec
import numpy as np
import pytest
from flax import nnx
from references import python

from mhad_jax import InputError, training
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.models import modular
from mhad_jax.training import run
from mhad_jax.training.config import Augmentation
from mhad_jax.training.sampling import Pool, draw

CONFIGS = Path(__file__).parents[2] / "configs"
MIRRORED = (0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15)
NO_AUGMENTATION = Augmentation(**dict.fromkeys(Augmentation.__struct_fields__, 0.0))


def digest(workdir):
    leaves = jax.tree.leaves(nnx.state(training.load_checkpoint(workdir).model))
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).hexdigest()


def config_of(*overrides):
    return training.load_config(training.TrainConfig, overrides=overrides)


@pytest.mark.parametrize("name", ["default", "paper", "seq2seq", "ridge"])
@pytest.mark.slow
def test_every_model_learns(name, skeletons, scored, tmp_path):
    small = [
        *(f"--set=model.{part}width=32" for part in (["mlp.", "gru."] if name == "default" else [""])),
        "--steps=200",
        "--set=optimiser.batch_size=48",
        "--set=optimiser.learning_rate=0.01",
    ]
    flags = {"data": skeletons, "workdir": tmp_path / "run", "config": CONFIGS / f"{name}.toml"}
    metrics = scored("train", "--validate", *([] if name == "ridge" else small), **flags)["metrics"]
    assert metrics["validation_mse"] < 0.6 * metrics["validation_zero_velocity_mse"]
    reloaded = scored("motion", data=skeletons, checkpoint=tmp_path / "run", split="validation")["metrics"]
    assert reloaded["mse"] == pytest.approx(metrics["validation_mse"], rel=1e-6)
    assert (tmp_path / "run" / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])["step"] == metrics["steps"]


def test_the_default_configs_are_the_defaults():
    for kind, name in [(training.TrainConfig, "default"), (training.AdaptConfig, "adapt")]:
        assert training.load_config(kind, CONFIGS / f"{name}.toml") == kind()


@pytest.mark.parametrize(
    "override, cause",
    [
        ("optimiser.step=3", "unknown field `step`"),
        ("model.penalty=1", "unknown field `penalty`"),
        ("optimiser.steps=many", "optimiser.steps"),
        ("optimiser.learning_rate=nan", "learning_rate"),
        ("steps", "not a setting"),
    ],
)
def test_bad_settings_are_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        config_of(override)


def test_no_even_subject_reaches_training_or_selection(skeletons, trained, tiny, tmp_path, monkeypatch):
    opened, original = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *args, **kwargs: opened.append(path.name) or original(path, *args, **kwargs)
    )
    training.train(skeletons, tmp_path / "selection", config_of(*tiny, "subjects=[1, 3, 5]", "validation_subjects=[7]"))
    assert {name.split("_")[1] for name in opened if name.endswith(".mat")} == {"s1", "s3", "s5", "s7"}

    odd_only = shutil.copytree(skeletons, tmp_path / "odd", ignore=shutil.ignore_patterns("*_s[2468]_*"))
    training.train(odd_only, tmp_path / "same", config_of(*tiny))
    assert digest(tmp_path / "same") == digest(trained)
    for setting in ("subjects=[1, 2]", "validation_subjects=[2]"):
        with pytest.raises(InputError, match="test split"):
            training.train(skeletons, tmp_path / "never", config_of(setting))


def test_another_seed_gives_other_weights(skeletons, trained, tiny, tmp_path):
    training.train(skeletons, tmp_path, config_of(*tiny, "seed=1"))
    assert digest(tmp_path) != digest(trained)


@pytest.fixture
def start_training(synthetic_files, tmp_path):
    """Starts the command in a process of its own, with `tmp_path` as its workdir."""

    def start(*settings, before="pass"):
        script = (
            "import resource, signal; from mhad_jax.data import utd_mhad; from mhad_jax.cli.main import run_and_exit; "
            f"utd_mhad.checksums = lambda: {synthetic_files[1]}; {before}; run_and_exit()"
        )
        flags = [f"--data={synthetic_files[0]}", f"--workdir={tmp_path}", *(f"--set={each}" for each in settings)]
        return python("-c", script, "train", *flags, wait=False)

    return start


def wait_for(process, folder, pattern):
    deadline = time.monotonic() + 200
    while not list(folder.glob(pattern)) and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.001)


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_on_the_disk(start_training, tmp_path):
    process = start_training(
        "optimiser.steps=0",
        before="import matplotlib.font_manager; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))",
    )
    message = process.communicate()[1]
    assert process.returncode == 2
    assert message.splitlines() == [f"mhad-jax: cannot write {tmp_path / 'step_000000000'}: File too large"]
    assert not list(tmp_path.glob("*step*"))


@pytest.mark.slow
def test_ctrl_c_while_a_checkpoint_is_written(start_training, tmp_path):
    process = start_training("optimiser.steps=0", before="signal.signal(signal.SIGINT, signal.default_int_handler)")
    wait_for(process, tmp_path, ".step_*")
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].splitlines() == ["mhad-jax: interrupted; no file was left half written"]
    assert process.returncode == 130
    assert not list(tmp_path.glob(".*.partial"))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the killed process runs on the CPU")
def test_a_killed_run_resumes_to_the_same_weights(start_training, skeletons, trained, tiny, tmp_path):
    process = start_training(*tiny)
    wait_for(process, tmp_path, ".step_000000100.*")
    process.kill()
    assert process.wait() == -signal.SIGKILL, process.communicate()
    with pytest.raises(InputError, match="unfinished"):
        training.load_checkpoint(tmp_path)
    assert "Resumed" in training.train(skeletons, tmp_path, config_of(*tiny)).notes[0]
    assert digest(tmp_path) == digest(trained)
    assert (tmp_path / "metrics.jsonl").read_text() == (trained / "metrics.jsonl").read_text()
    assert not list(tmp_path.glob(".*.partial"))


def test_a_workdir_is_never_overwritten_or_shared(skeletons, trained, tiny, tmp_path):
    before = digest(trained)
    assert "nothing was changed" in training.train(skeletons, trained, config_of(*tiny)).notes[0]
    with pytest.raises(InputError, match="other settings"):
        training.train(skeletons, trained, config_of(*tiny, "seed=5"))
    with filelock.FileLock(trained / ".lock"), pytest.raises(InputError, match="another run"):
        training.train(skeletons, trained, config_of(*tiny))
    assert digest(trained) == before
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        training.train(skeletons, tmp_path, config_of(*tiny))


def test_a_nan_loss_keeps_the_last_good_checkpoint(skeletons, tiny, tmp_path, monkeypatch):
    original = run.run_steps

    def spoil_later_steps(recipe, state, pools, seed, steps):
        pools = (pools[0]._replace(bones=pools[0].bones * np.nan),) if steps.start >= 100 else pools
        return original(recipe, state, pools, seed, steps)

    monkeypatch.setattr(run, "run_steps", spoil_later_steps)
    with pytest.raises(InputError, match="NaN between steps 100 and 150.*step_000000100"):
        training.train(skeletons, tmp_path, config_of(*tiny))
    kept = training.load_checkpoint(tmp_path / "step_000000100")
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nnx.state(kept.model)))


def test_each_side_of_the_adversarial_game_trains_only_its_own_weights():
    critic = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    latents, prior = np.random.default_rng(0).normal(size=(2, 8, 3)).astype(np.float32)
    of_critic, of_latents = nnx.grad(modular._game, argnums=(0, 1))(critic, latents, prior)
    kernel = np.asarray(critic.kernel[...])
    on_latents, on_prior = (1 / (1 + np.exp(-x @ kernel)) for x in (latents, prior))
    # The encoder only wants its latents taken for the prior, and the critic only wants to tell them apart.
    np.testing.assert_allclose(of_latents, (on_latents - 1) @ kernel.T / 8, atol=1e-6)
    np.testing.assert_allclose(
        of_critic["kernel"][...], (latents.T @ on_latents + prior.T @ (on_prior - 1)) / 8, atol=1e-6
    )


@pytest.mark.slow
def test_sampling_stays_inside_recordings_and_mirrors_correctly():
    recordings = synthetic_recordings([1], actions=2, trials=1, frames=32)
    windows = UTD_MHAD.cut(recordings)
    whole = np.concatenate([windows.observed, windows.targets], 1)

    def drawn_with(**changes):
        batch = draw(
            Pool.of(UTD_MHAD.signature, recordings),
            UTD_MHAD.signature,
            64,
            msgspec.structs.replace(NO_AUGMENTATION, **changes),
            jax.random.key(0),
        )
        return np.concatenate([batch.observed, batch.targets], 1)

    drawn = drawn_with()
    gaps = np.abs(drawn[:, None] - whole).max((2, 3, 4))
    assert gaps.min(1).max() < 1e-5 and len(set(gaps.argmin(1))) == len(whole)
    np.testing.assert_allclose(drawn_with(mirror=0.9999)[:, :, MIRRORED] * [-1, 1, 1], drawn, atol=1e-5)


def test_geometry_keeps_full_precision_on_accelerators():
    pool = Pool.of(UTD_MHAD.signature, synthetic_recordings([1], actions=1, trials=1, frames=32))
    program = jax.jit(lambda pool: draw(pool, UTD_MHAD.signature, 4, Augmentation(), jax.random.key(0)))
    products = [line for line in program.lower(pool).as_text().splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
