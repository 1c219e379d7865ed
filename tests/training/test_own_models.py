"""A user's model and a user's data, through the whole protocol."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mhad_jax import InputError, training
from mhad_jax.data import Recording, open_dataset

STORED = Path(__file__).parents[1] / "stored" / "format_2" / "own_model"
SETTINGS = ["optimiser.steps=60", "optimiser.batch_size=32", "optimiser.learning_rate=0.01"]
TRAIN = training.load_config(training.TrainConfig, overrides=[*SETTINGS, "log_every=60"])
ADAPT = training.load_config(training.AdaptConfig, overrides=[*SETTINGS, "enough_windows=1"])


class Small(nnx.Module):
    def __init__(self, width=32):
        rngs = nnx.Rngs(0)
        self.encoder = nnx.Sequential(nnx.Linear(240, width, rngs=rngs), nnx.BatchNorm(width, momentum=0.8, rngs=rngs))
        self.dropout = nnx.Dropout(0.05, rngs=rngs)
        self.decoder = nnx.Linear(width, 300, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, observed):
        last = observed[:, -1:]
        hidden = self.dropout(self.encoder(10 * (observed - last).reshape(len(last), -1)))
        return last + 0.01 * self.decoder(hidden).reshape(-1, 5, 20, 3)


@pytest.fixture(scope="module")
def general(described, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("own")
    with jax.numpy_rank_promotion("allow"):
        training.train(described, workdir, TRAIN, model=Small())
    return workdir, training.load_checkpoint(workdir, Small())


@pytest.mark.slow
def test_it_trains_with_its_own_state_and_loads_only_with_its_code(general, described):
    workdir, checkpoint = general
    scores = training.evaluate(checkpoint, described).metrics
    assert (
        scores["mse"] < 0.5 * scores["zero_velocity_mse"] and scores == training.evaluate(checkpoint, described).metrics
    )
    assert (
        np.abs(checkpoint.model.encoder.layers[1].mean[...]).max() > 0
        and checkpoint.model.dropout.rngs.count[...] == 60
    )
    for model, cause in {None: "model of your own", Small(8): "not built as the stored one"}.items():
        with pytest.raises(InputError, match=cause):
            training.load_checkpoint(workdir, model)
    with pytest.raises(InputError, match="learnt from subjects \\[5\\]"):
        training.evaluate(checkpoint, described, "validation")


@pytest.mark.slow
def test_the_file_route_gives_the_same_matrix(general, described, command, scored, tmp_path):
    result = training.adapt_in_turn(general[1], described, ADAPT, folder=tmp_path / "run", subjects=[4, 2])
    assert result.settings["strategy"] == "replay" and result.matrix[4][1] < result.matrix[4][0]
    stages = [general[1], *(training.load_checkpoint(tmp_path / "run" / f"stage_{n}", Small()) for n in (1, 2))]
    for split in ("held_out", "test"):
        command("windows", data=described, split=split, output_dir=tmp_path / split)
        files = [tmp_path / f"{split}_{number}.npy" for number in range(3)]
        for file, stage in zip(files, stages, strict=True):
            np.save(file, training.predict(stage, tmp_path / split / "observed.npy", data=described))
        outputs = {"report": tmp_path / "report.html", "latex": tmp_path / "tables.tex"}
        stored = scored("stages", *files, data=described, subjects="4,2", **outputs)
        np.testing.assert_allclose([*stored["matrix"].values()], [*result.matrix.values()], 1e-5)
        assert stored["metrics"] == pytest.approx(result.metrics, 1e-3)
    assert "After 4" in outputs["latex"].read_text() and "error by stage" in outputs["report"].read_text()
    assert "3 are needed" in command("stages", *files[1:], data=described, status=2)


@pytest.mark.slow
def test_the_decoder_strategy_leaves_the_encoders_averages(general, described):
    examples = open_dataset(described).read("adaptation", [2]).recordings
    adapted = training.adapt(general[1], examples, training.AdaptConfig(strategy="decoder", optimiser=ADAPT.optimiser))
    before, after = (jax.tree.leaves(nnx.state(each.model.encoder)) for each in (general[1], adapted))
    assert all(map(np.array_equal, before, after, strict=True))
    assert training.evaluate(adapted, described, "held_out").metrics["windows"] == 64
    leaky = training.adapt(adapted, open_dataset(described).read("held_out", [4]).recordings[1:2], ADAPT)
    for checkpoint, split in ((adapted, "test"), (leaky, "held_out")):
        with pytest.raises(InputError, match="already learnt"):
            training.evaluate(checkpoint, described, split)


def test_a_run_that_starts_from_a_checkpoint_remembers_its_subjects(general, described, tmp_path):
    config = training.load_config(training.TrainConfig, overrides=["subjects=[1]", "optimiser.steps=0"])
    training.train(described, tmp_path, config, model=general[1])
    again = training.load_checkpoint(tmp_path, Small())
    with pytest.raises(InputError, match="learnt from subjects \\[5\\]"):
        training.evaluate(again, described, "validation")
    with pytest.raises(InputError, match="learnt from subjects \\[3\\]"):
        training.adapt_to_each(again, described, fit=min, predict=min, subjects=[3])


def test_its_own_loss_is_used(described, tmp_path):
    class Drifting(nnx.Module):
        def __init__(self):
            self.shift = nnx.Param(jnp.zeros(()))

        def __call__(self, observed):
            return jnp.repeat(observed[:, -1:], 5, 1) + self.shift[...]

        def loss(self, batch, key):
            return jnp.square(self.shift[...] - 0.1)

    training.train(described, tmp_path, TRAIN, model=Drifting())
    checkpoint = training.load_checkpoint(tmp_path, Drifting())
    assert checkpoint.model.shift[...] == pytest.approx(0.1, abs=0.02)
    with pytest.raises(InputError, match="selects no weight"):
        training.adapt_to_each(checkpoint, described, training.AdaptConfig(strategy="decoder"))
    with pytest.raises(InputError, match="must map shape"):
        training.Checkpoint.of(nnx.Linear(3, 3, rngs=nnx.Rngs(0)), described)


def test_any_framework_through_fit_and_predict(described):
    def fit(model, windows):
        assert set(windows.labels["trial"]) == {1}
        model["steps"] += 1

    def predict(model, observed):
        return np.repeat(observed[:, -1:], 5, 1) + 1000 * model["steps"]

    model = {"steps": 0}
    in_turn = training.adapt_in_turn(model, described, fit=fit, predict=predict)
    afresh = training.adapt_to_each(model, described, fit=fit, predict=predict)
    np.testing.assert_allclose(np.sqrt(in_turn.matrix[2][1:]), [100, 200], 0.02)
    assert afresh.by_subject[4]["mse"] == in_turn.matrix[4][1] and model == {"steps": 0}
    assert afresh.metrics["unadapted_mse"] == pytest.approx(afresh.metrics["zero_velocity_mse"])


def test_a_checkpoint_reorders_joints_and_refuses_what_does_not_fit(described, skeletons, command, scored, tmp_path):
    command("train", "--set=model.kind=ridge", steps=0, data=described, workdir=tmp_path / "run")
    own = scored("motion", data=described, checkpoint=tmp_path / "run")["metrics"]
    other = shutil.copytree(described.parent, tmp_path / "other")
    for path in other.glob("*.npy"):
        np.save(path, np.roll(np.load(path), 3, 1))
    joints = np.roll([f"{x.upper()}_" for x in open_dataset(described).signature.skeleton.joints], 3).tolist()
    lines = [x for x in described.read_text().splitlines() if "joints" not in x and "parents" not in x]
    text = "\n".join([*lines, f"joints = {joints}"]).replace("Synthetic", "Renamed")
    (other / "dataset.toml").write_text(text)
    assert scored("motion", data=other, checkpoint=tmp_path / "run")["metrics"] == pytest.approx(own, 1e-5)
    command("predict", data=other, checkpoint=tmp_path / "run", output=tmp_path / "p.npy")
    assert scored("motion", data=other, predictions=tmp_path / "p.npy")["metrics"] == pytest.approx(own, 1e-5)
    for old, new, cause in [
        ("train = [1, 3, 5], validation = [5], test = [2, 4]", "test = [3]", "learnt from subjects [3]"),
        ("HEAD_", "nose", "only one has Head, nose"),
        ("target_frames = 5", "target_frames = 6", "predicts 5 frames from 4"),
        ("frame_rate = 25", "frame_rate = 50", "frames a second"),
    ]:
        (other / "dataset.toml").write_text(text.replace(old, new))
        assert cause in command("motion", data=other, checkpoint=tmp_path / "run", status=2)


@pytest.mark.slow
def test_the_sampler_draws_futures_that_beat_its_single_one(described, command, scored, tmp_path):
    small = ["--set=model.kind=sampler", "--set=model.mlp.width=32", *(f"--set={each}" for each in SETTINGS)]
    command("train", *small, data=described, workdir=tmp_path / "run")
    flags = {"data": described, "checkpoint": tmp_path / "run"}
    one, ten = scored("motion", **flags, metrics="ade")["metrics"], scored("motion", **flags, samples=10)["metrics"]
    assert ten["ade"] < one["ade"] < one["zero_velocity_ade"] and ten["apd"] > 0
    command("predict", **flags, samples=23, output=tmp_path / "p.npy")
    drawn = np.load(tmp_path / "p.npy")
    assert drawn.shape == (128, 23, 5, 20, 3) and len(np.unique(drawn[0], axis=0)) == 23


class Scaled(nnx.Module):
    def __init__(self):
        self.gain, self.offset, self.spread, self.frames = 1.0, jnp.zeros(()), np.ones(1, np.float32), [0, 0]
        self.is_noisy, self.key, self.mode = False, jax.random.key(0), None
        self.decoder = nnx.Linear(3, 3, rngs=nnx.Rngs(0))

    def __call__(self, observed):
        moved = self.decoder(observed[:, self.frames[0]] - observed[:, self.frames[1]]) * self.spread
        moved += jax.random.normal(self.key, (3,)) * self.is_noisy
        return jnp.repeat((self.gain * moved + self.offset)[:, None], 5, 1)


def test_numbers_outside_variables_are_stored_too(described, tmp_path):
    model, observed = Scaled(), open_dataset(described).read("test").windows().observed[:4]
    model.gain, model.offset, model.spread, model.frames = 0.3, jnp.arange(3.0), np.float32([1, 2, 3]), [1, 3]
    model.is_noisy, model.key = True, jax.random.key(5)
    training.save_checkpoint(training.Checkpoint.of(model, described), tmp_path / "own")
    for folder in (tmp_path / "own", STORED):
        loaded = training.load_checkpoint(folder, fresh := Scaled())
        model.decoder = loaded.model.decoder  # Another release of JAX may draw other weights.
        np.testing.assert_array_equal(loaded.model(observed), model(observed))
    assert fresh.gain == 1
    del fresh.gain
    with pytest.raises(InputError, match=r"not built as the stored one.*gain"):
        training.load_checkpoint(tmp_path / "own", fresh)


@pytest.mark.slow
@pytest.mark.parametrize("name, value", {"gain": 0.5, "mode": 2.0, "frames": [0, 1, 2], "new": 1}.items())
def test_fitted_statistics_are_kept_or_refused_at_once(name, value, described, tmp_path):
    class Fitted(Scaled):
        def fit_statistics(self, windows):
            setattr(self, name, value)

    config = training.load_config(training.TrainConfig, overrides=["optimiser.steps=1"])
    if name != "gain":
        with pytest.raises(InputError, match=f"changed {name} in a way"):
            training.train(described, tmp_path, config, model=Fitted())
        return
    trained = training.train(described, tmp_path, config, model=Fitted(), validate=True)
    loaded = training.evaluate(training.load_checkpoint(tmp_path, Fitted()), described, "validation")
    assert loaded.metrics["mse"] == pytest.approx(trained.metrics["validation_mse"])


def test_slips_around_a_checkpoint(described, tmp_path):
    checkpoint, split = training.Checkpoint.of(Scaled(), described), open_dataset(described).read("test")
    first, second, *_ = split.recordings
    with pytest.raises(InputError, match="under 2 cm"):
        training.predict(checkpoint, first.frames[None], unit="mm")
    with pytest.raises(InputError, match="too large to be in metres"):
        training.adapt_to_own(checkpoint, [first], [Recording(second.frames * 1000)], folder=tmp_path / "run")
    with pytest.raises(InputError, match="Recording"):
        training.adapt(checkpoint, [first.frames])
    check = checkpoint.description.check_labels
    with pytest.raises(InputError, match="has learnt from"):
        check({"Subject_IDs": np.array(checkpoint.description.config.subjects)})
    assert check({"action": np.ones(3)}) and not check({"subject": np.array([99])})
