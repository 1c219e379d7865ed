import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mhad_jax import InputError, training
from mhad_jax.data import open_dataset
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.utd_mhad import UTD_MHAD

STORED = Path(__file__).parents[1] / "stored"
OBSERVED = UTD_MHAD.cut(synthetic_recordings([2], actions=1, trials=1, frames=32)).observed


@pytest.mark.parametrize("name", ["ensemble", "paper", "seq2seq"])
def test_checkpoints_of_format_1_still_predict_the_same(name):
    expected = np.load(STORED / "format_1" / "predictions.npz")
    model = training.load_checkpoint(STORED / "format_1" / name).model
    np.testing.assert_allclose(training.predict(model, expected["observed"]), expected[name], atol=1e-5)


def test_a_checkpoint_of_format_2_keeps_its_skeleton(described):
    expected, checkpoint = (
        np.load(STORED / "format_2" / "predictions.npz"),
        training.load_checkpoint(STORED / "format_2" / "sampler"),
    )
    np.testing.assert_allclose(
        training.predict(checkpoint, expected["observed"], samples=2), expected["samples"], atol=1e-5
    )
    assert checkpoint.description.signature == open_dataset(described).signature
    assert training.load_checkpoint(STORED / "format_1" / "paper").description.signature == UTD_MHAD.signature


def test_a_checkpoint_does_not_reveal_where_it_was_written(trained):
    files = [path for path in next(trained.glob("step_*")).rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if str(trained.parent).encode() in path.read_bytes()] == []


def test_predict_command(trained, command, tmp_path):
    expected = training.predict(training.load_checkpoint(trained).model, OBSERVED)
    np.save(tmp_path / "o.npy", 100 * np.concatenate([OBSERVED[:, ::-1], OBSERVED], 1))
    flags = {"checkpoint": trained, "observed": tmp_path / "o.npy", "output": tmp_path / "p.npy"}
    assert "--unit" in command("predict", **flags, status=2)
    command("predict", **flags, unit="cm")
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), 100 * expected, atol=1e-2)
    assert "also an input" in command("predict", **flags | {"output": tmp_path / "o.npy"}, status=2)


def test_a_model_is_not_scored_on_people_it_has_learnt(trained, skeletons, command, tmp_path):
    assert "learnt from subjects [7]" in command(
        "motion", data=skeletons, checkpoint=trained, split="validation", status=2
    )
    command("windows", data=skeletons, split="fit", output_dir=tmp_path)
    arrays = {name: tmp_path / f"{name}.npy" for name in ("observed", "targets")} | {"labels": tmp_path / "labels.npz"}
    assert "learnt from subjects [1, 3, 5]" in command("motion", **arrays, checkpoint=trained, status=2)
    assert "training error" in command("motion", data=skeletons, checkpoint=trained, split="train")


@pytest.mark.parametrize(
    "damage", ["truncated arrays", "flipped bytes", "no arrays", "description", "newer", "other model"]
)
def test_damage_is_reported(damage, trained, tmp_path):
    folder = shutil.copytree(next(trained.glob("step_*")), tmp_path / "copy")
    description = json.loads((folder / "checkpoint.json").read_text())
    largest = max(
        (path for path in (folder / "arrays").rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    content = largest.read_bytes()
    if damage == "no arrays":
        shutil.rmtree(folder / "arrays")
    elif damage in ("truncated arrays", "flipped bytes"):
        largest.write_bytes(
            content[:100] if damage == "truncated arrays" else content[:999] + bytes(64) + content[1063:]
        )
    else:
        description["format_version"] += 9 * (damage == "newer")
        description["config"]["model"]["gru"]["width"] += damage == "other model"
        (folder / "checkpoint.json").write_text(json.dumps(description)[: 50 if damage == "description" else None])
    with pytest.raises(InputError, match="upgrade" if damage == "newer" else "damaged"):
        training.load_checkpoint(folder)
