import base64
import io
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from references import python

from mhad_jax.cli.main import COMMANDS
from mhad_jax.cli.runtime import interrupts_deferred
from mhad_jax.core.files import new_folder, staged, write_texts
from mhad_jax.data.synthetic_poses import synthetic_poses


@pytest.fixture
def arrays(tmp_path):
    np.save(tmp_path / "p.npy", np.full((3, 15, 20, 3), 2.0))
    np.save(tmp_path / "t.npy", np.zeros((3, 15, 20, 3)))
    return {"predictions": tmp_path / "p.npy", "targets": tmp_path / "t.npy"}


def in_subprocess(arrays, before="", *flags, **options):
    script = (
        f"import os, resource, signal, sys; {before or 'pass'}; from mhad_jax.cli.main import main; sys.exit(main())"
    )
    return python("-c", script, "motion", *(f"--{name}={path}" for name, path in arrays.items()), *flags, **options)


def test_demo_is_clearly_synthetic(scored):
    result = scored("demo")
    assert result["settings"]["data"] == "synthetic"
    assert 0 < result["metrics"]["licc"] < 1 and 0 < result["metrics"]["ap"] < 1 < result["metrics"]["mse"]


def test_help_does_not_import_jax():
    script = (
        "import sys; from mhad_jax.cli.main import main; "
        f"[main([c, '--help']) for c in {[*COMMANDS, 'help']}]; assert 'jax' not in sys.modules"
    )
    finished = python("-c", script)
    assert finished.returncode == 0, finished.stderr
    assert all(f"mhad-jax {name}" in finished.stdout for name in COMMANDS)


def test_scoring_imports_nothing_heavy_and_sets_nothing():
    script = """
import sys, jax
from absl import flags
before = dict(jax.config.values), set(flags.FLAGS)
from mhad_jax import motion
from mhad_jax import pose
from mhad_jax.core.files import new_folder, staged, write_texts
from mhad_jax.data.synthetic_poses import synthetic_poses
sample = synthetic_poses(5)
pose.evaluate(sample.truth(), sample.predictions())
assert (dict(jax.config.values), set(flags.FLAGS)) == before
from mhad_jax.cli.main import main
assert main(["demo"]) == 0
assert not {"flax", "orbax", "matplotlib"} & set(sys.modules)
"""
    finished = python("-c", script)
    assert finished.returncode == 0, finished.stderr


def test_flag_files(arrays, scored, tmp_path):
    (tmp_path / "flags").write_text("# A comment\n" + "".join(f"--{name}={path}\n" for name, path in arrays.items()))
    assert scored("motion", "--metrics=mse", flagfile=tmp_path / "flags")["metrics"]["mse"] == 4
    assert scored("motion", flagfile=tmp_path / "flags", predictions=arrays["targets"])["metrics"]["mse"] == 0


def test_a_loop_of_links(arrays, command, tmp_path):
    (loop := tmp_path / "loop.npy").symlink_to("loop.npy")
    for flag in ("output", "predictions"):
        assert "symbolic links" in command("motion", **arrays | {flag: loop}, status=2)


def test_a_mapped_file_that_is_cut_short_is_named(arrays):
    script = (
        "import os, mhad_jax.motion.passes.totals as totals; from mhad_jax.cli.main import run_and_exit; "
        "run = totals.run_tiles; "
        f"totals.run_tiles = lambda *a, **k: os.truncate({str(arrays['predictions'])!r}, 0) or run(*a, **k); "
        "run_and_exit()"
    )
    finished = python("-c", script, "motion", *(f"--{name}={path}" for name, path in arrays.items()))
    assert finished.returncode == 2 and "changed while it was being read" in finished.stderr


def test_a_closed_pipe_keeps_the_status(arrays, tmp_path):
    (tmp_path / "bad.npy").write_text("bad")
    files = arrays["predictions"], tmp_path / "bad.npy"
    process = python("-m", "mhad_jax", "compare", f"--targets={arrays['targets']}", *files, wait=False)
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 2


def test_the_current_folder_is_filled_in_place_and_by_one_run(skeletons, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat().st_ino
    with new_folder(tmp_path):
        assert "another run" in command("windows", data=skeletons, output_dir=".", status=2)
    command("windows", data=skeletons, output_dir=".")
    assert tmp_path.stat().st_ino == before and len(list(Path().iterdir())) == 4


def test_a_write_leaves_another_runs_partial_file_alone(tmp_path):
    with staged(tmp_path / "out.json") as first:
        first.write_text("first")
        write_texts({tmp_path / "out.json": "second"})
    assert (tmp_path / "out.json").read_text() == "first"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["dance"], "no command"),
        (["pose"], "--ground_truth and --predictions"),
        (["pose", "--ground_truth=absent.json", "--predictions=absent.json"], "absent.json: No such file"),
        (["motion", "--schema=coco"], "schema"),
        (["motion", "--data=x", "--predictions="], "is empty"),
        (["motion", "--data=x", "--targets=y"], "cannot be used with --data"),
        (["motion", "stray.npy"], "unexpected argument"),
        (["motion", "--flagfile=absent"], "absent"),
        (["pose", "--ground_truth=a", "--predictions=b", "--ground_truth", "c"], "--ground_truth is given twice"),
        (["compare", "--ground_truth=x"], "name the submissions"),
    ],
)
def test_misuse_is_explained(arguments, cause, command):
    assert cause in command(*arguments, status=2)


def test_outputs_are_checked_before_the_work(arrays, command, tmp_path):
    (tmp_path / "link.json").symlink_to(arrays["targets"])
    absent = arrays | {"predictions": tmp_path / "absent.npy"}
    for output, cause in {
        "nowhere/out.json": "output folder",
        "link.json": "also an input",
        ".": "regular file",
    }.items():
        assert cause in command("motion", **absent, output=tmp_path / output, status=2)
    assert "two outputs" in command("motion", **absent, output=tmp_path / "x", report=tmp_path / "x", status=2)
    assert np.load(arrays["targets"]).shape == (3, 15, 20, 3)


@pytest.mark.parametrize(
    "fault, status, message",
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))", 2, "cannot write"),
        ("os.fsync = lambda _: signal.raise_signal(signal.SIGINT)", 130, "interrupted"),
        ("os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, ""),
    ],
    ids=["full disk", "ctrl-c", "kill"],
)
def test_a_fault_while_writing_keeps_the_old_result(fault, status, message, arrays, command, tmp_path):
    (output := tmp_path / "out.json").write_text("old")
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    finished = in_subprocess(
        arrays, f"signal.signal(2, signal.default_int_handler); {fault}", f"--output={output}", env=environment
    )
    assert finished.returncode == status and message in finished.stderr and "Traceback" not in finished.stderr
    assert output.read_text() == "old"
    if status < 0:
        command("motion", **arrays, output=output)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("fault", ["unwritable", "shared", "damaged"])
@pytest.mark.slow
def test_a_faulty_cache_does_not_stop_scoring(fault, arrays, tmp_path):
    cache, environment = tmp_path / "cache" / "mhad_jax", {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    if fault == "unwritable":
        cache.parent.write_text("a file")
    elif fault == "shared":
        cache.mkdir(parents=True)
        cache.chmod(0o777)
    else:
        in_subprocess(arrays, env=environment)
        assert cache.stat().st_mode & 0o077 == 0 and any(cache.iterdir())
        for entry in cache.iterdir():
            entry.write_bytes(entry.read_bytes()[:40])
    finished = in_subprocess(arrays, env=environment)
    assert finished.returncode == 0 and "4.0000" in finished.stdout
    assert ("without a compilation cache" in finished.stderr) == (fault != "damaged")


def pictures_in(page):
    assert not re.search(r"<script|<link|https?://", page)
    sources = re.findall(r'src="data:image/png;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(source))).convert("RGB")) for source in sources]


@pytest.mark.slow
def test_pose_report_draws_over_photographs(write_json, command, tmp_path):
    sample = synthetic_poses(8, "inclusive", results_per_image=4)
    truth = sample.coco_truth()
    for image in truth["images"]:
        image["file_name"] = "green.png"
    Image.new("RGB", (640, 480), (0, 255, 0)).save(tmp_path / "green.png")
    paths = {"ground_truth": write_json("gt.json", truth), "predictions": write_json("dt.json", sample.coco_results())}
    command("pose", **paths, report=tmp_path / "report.html", photographs=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    *others, worst = pictures_in(page)
    assert len(others) == 4 and ((worst[..., 1] > 250) & (worst[..., 0] < 90)).mean() > 0.1
    assert all(title in page for title in ("Phantom joints", "By place of limb difference", "By keypoint group"))
    command("pose", **paths | {"predictions": write_json("none.json", [])}, report=tmp_path / "report.html")


def test_motion_reports(skeletons, command, tmp_path):
    command("motion", data=skeletons, report=tmp_path / "one.html")
    assert len(pictures_in((tmp_path / "one.html").read_text(encoding="utf-8"))) == 4
    command("windows", data=skeletons, output_dir=tmp_path / "windows")
    printed = command("compare", tmp_path / "windows" / "observed.npy", data=skeletons, report=tmp_path / "two.html")
    assert "zero velocity" in printed and "12 subject-action pairs" in printed
    page = (tmp_path / "two.html").read_text(encoding="utf-8")
    assert len(pictures_in(page)) == 5 and "skeletons" not in page


@pytest.mark.parametrize("asked", [False, True])
def test_a_comparisons_report_shows_labels_only_if_asked(asked, write_json, command, tmp_path):
    sample = synthetic_poses(8, results_per_image=4)
    paths = {"ground_truth": write_json("gt.json", sample.coco_truth()), "report": tmp_path / "board.html"}
    command("compare", write_json("dt.json", sample.coco_results()), *["--show_labels"] * asked, **paths)
    page = paths["report"].read_text(encoding="utf-8")
    assert [title in page for title in ("Worst cases", "Error by keypoint")] == [asked, asked]


def test_ctrl_c_waits_for_what_it_would_crash(request):
    steps, usual = [], signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    with pytest.raises(KeyboardInterrupt), interrupts_deferred():
        signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    assert steps == ["finished"] and signal.getsignal(signal.SIGINT) is signal.default_int_handler
