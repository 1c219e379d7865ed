"""Data sets that a TOML file describes."""

import shutil

import numpy as np
import pytest

from mhad_jax import InputError
from mhad_jax.data import open_dataset
from mhad_jax.motion import Skeleton


@pytest.fixture
def edited(described, tmp_path):
    def edit(old="", new=""):
        path = shutil.copytree(described.parent, tmp_path / "set [1]", dirs_exist_ok=True) / "dataset.toml"
        path.write_text(described.read_text().replace(old, new))
        return path

    return edit


def test_utkinect_gives_its_reference_values(real_data, scored):
    result = scored("motion", data=real_data / "utkinect" / "dataset.toml")
    assert result["metrics"]["windows"] == 1203
    assert (round(result["metrics"]["mse"], 4), round(result["metrics"]["mpjpe"], 3)) == (284.9144, 201.124)
    dataset = open_dataset(real_data / "utkinect")
    assert result["settings"]["recordings_too_short"] + dataset.read("train").too_short == 62


def test_windows_are_in_the_datas_unit_and_score_as_the_split(described, command, scored, tmp_path):
    assert "1 of the 9 recordings are too short" in command("windows", data=described, output_dir=tmp_path / "out")
    targets, labels = np.load(tmp_path / "out" / "targets.npy"), np.load(tmp_path / "out" / "labels.npz")
    assert [labels[name][17] for name in ("action", "subject", "trial", "start")] == ["sit_to_stand", 2, 2, 1]
    np.testing.assert_allclose(targets[17], np.load(described.parent / "s02_sit_to_stand_t2.npy")[5:10])
    np.save(predictions := tmp_path / "p.npy", targets + np.array([3, 0, 4]))
    result = scored("motion", data=described, predictions=predictions, metrics="mpjpe,root_mpjpe", horizons="80ms")
    assert (result["metrics"]["mpjpe"], result["metrics"]["root_mpjpe"]) == pytest.approx((5, 0), abs=1e-9)
    assert (result["settings"]["root"], result["settings"]["horizons"]) == (16, [2])
    assert scored("compare", predictions, data=described, resamples=0)["metrics"]["p/mpjpe"] == pytest.approx(5)
    assert "is a valid" in command("validate", data=described, predictions=predictions)
    assert "not 99" in command("validate", data=described, predictions=predictions, windows=99, status=2)
    np.save(predictions, targets / 1000)
    assert "another unit" in command("motion", data=described, predictions=predictions, status=2)
    recording = described.parent / "s01_wave_t1.npy"
    assert "also an input" in command("motion", data=described, output=recording, status=2)


def test_a_stride_and_stray_files(edited):
    path = edited("frame_rate", "stride = 9\nframe_rate")
    (path.parent / "s02_wave_T3.npy").touch()
    split = open_dataset(path).read()
    assert split.windows().labels["start"][:3].tolist() == [0, 9, 0] and "s02_wave_T3.npy" in split.notes[0]


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("train = [1,", 'train = ["02", 1,', "train and test splits share subject 2"),
        ("validation = [5]", "validation = [4]", "share subject 4"),
        ("test = [2, 4]", "test = [2, 4, 6]", "no file of subject 6"),
        ('"mm"', '"m"', "too large to be in metres"),
        ("s{subject}", "s*", "needs {subject}"),
        (", -1,", ", 17,", "one root"),
        ("'Head'", "'Spine'", "distinct name"),
        ("frame_rate", "fps", "unknown field `fps`"),
    ],
)
def test_a_faulty_description_is_refused(old, new, cause, edited):
    with pytest.raises(InputError, match=cause):
        open_dataset(edited(old, new)).read()


def test_sides_are_read_from_names():
    skeleton = Skeleton(("pelvis", "LHip", "RHip", "neck", "l_wrist", "wrist.R", "r_wrist"), (-1, 0, 0, 0, 3, 3, 3))
    assert (skeleton.mirrored.tolist(), skeleton.body_parts.tolist()) == ([0, 2, 1, 3, 6, 5, 4], [0, 3, 3, 0, 1, 0, 2])


def test_copies_lost_frames_and_awkward_names(edited):
    path = edited("test = [2, 4]", 'test = [2, 4, "2_b"]')
    frames = np.load(path.with_name("s02_wave_t1.npy"))
    for trial in ("ake2", "ake10"):
        np.save(path.with_name(f"s2_b_wave_t{trial}.npy"), frames + len(trial))
    assert [(x.subject, x.action, x.trial) for x in open_dataset(path).read("adaptation", ["2_b"]).recordings] == [
        ("2_b", "wave", "ake2")
    ]
    np.save(copy := path.with_name("s02_wave_t1 (1).npy"), frames[2:])
    with pytest.raises(InputError, match="also among those to adapt to"):
        open_dataset(path).read("held_out", [2])
    np.save(copy, frames * (np.arange(24) != 7)[:, None, None])
    with pytest.raises(InputError, match="frame 7 .* all zeros"):
        open_dataset(path).read()
