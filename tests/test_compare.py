import csv
import json
import os
import sys

import numpy as np
import pytest
from references import licc_by_loops, people_paired_by, pycocotools, python

from mhad_jax import motion, pose
from mhad_jax.core.bootstrap import Bootstrap
from mhad_jax.core.task import Units
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.motion.result import Sums
from mhad_jax.motion.task import resampled
from mhad_jax.pose.analysis.units import independent_units


def test_a_resample_scores_like_repeated_images(write_json):
    sample = synthetic_poses(24, "inclusive", results_per_image=8)
    truth, results = sample.coco_truth(), sample.coco_results()
    truth["categories"].append(truth["categories"][0] | {"id": 2})
    for record in truth["annotations"] + results:
        record["category_id"] += record["image_id"] % 2
    for number, image in enumerate(truth["images"]):
        image["video_id"] = f"clip {number // 2}"
    labels = pose.read_ground_truth(write_json("gt.json", truth))
    unit, name = independent_units(labels)
    assert (name, unit.max()) == ("video", 11)
    bootstrap = Bootstrap(100)
    samples = (task := pose.PoseTask(labels)).resample(task.score(write_json("dt.json", results)), bootstrap)
    for resample, counts in enumerate(next(bootstrap.counts(12))[:4]):
        drawn = list(enumerate(np.repeat(sample.image_ids, counts[unit]).tolist()))
        people, found = (
            [each | {"image_id": new} for new, old in drawn for each in records if each["image_id"] == old]
            for records in (truth["annotations"], results)
        )
        people = [each | {"id": number} for number, each in enumerate(people, 1)]
        repeated = truth | {"images": [{"id": new} for new, _ in drawn], "annotations": people}
        expected = pycocotools(repeated, found, sample.schema.sigmas)
        got = [samples[name][resample] for name in ("ap", "ap50", "ap75", "ar", "ar50", "ar75", "licc")]
        licc = licc_by_loops(people_paired_by(expected))["licc"]
        np.testing.assert_allclose(got, [*expected.stats[[0, 1, 2, 5, 6, 7]], licc], atol=1e-12)


@pytest.mark.slow
def test_pose_intervals_cover_the_population():
    def models(images, seed):
        return [
            synthetic_poses(images, results_per_image=4, error=e, seed=seed, model_seed=n)
            for n, e in enumerate((1, 1.3))
        ]

    best, worse = (pose.evaluate(each.truth(), each.predictions()).metrics["ap"] for each in models(40_000, 1000))
    covered = []
    for seed in range(80):
        a, b = models(150, seed)
        comparison = pose.compare(
            a.truth(), {"a": a.predictions(), "b": b.predictions()}, resamples=200, confidence=0.9
        )
        intervals = comparison.entries[0].intervals["ap"], comparison.differences[0].interval
        covered.append([low <= true <= high for (low, high), true in zip(intervals, (best, best - worse), strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.9, 0.9], abs=0.085)


def test_motion_intervals_cover_where_windows_as_units_would_not():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(108), 12)
    covered = []
    for seed in range(300):
        errors = (rng.gamma(3, 1 / 3, 108)[unit] * rng.gamma(9, 1 / 9, len(unit)))[:, None]
        bootstrap = Bootstrap(200, seed)
        intervals = [
            bootstrap.interval(resampled(Sums(errors, errors**0), Units(each, ""), bootstrap).at_frame)
            for each in (unit, np.arange(len(unit)))
        ]
        covered.append([low <= 1 <= high for low, high in intervals])
    by_unit, by_window = np.mean(covered, axis=0)
    assert 0.9 < by_unit < 0.98 and by_window < 0.6


def test_motion_resamples_a_subjects_action_and_pairs_the_models():
    subject, action = np.divmod(np.repeat(np.arange(12), 30), 4)
    targets = np.zeros((360, 15, 2, 3))
    predictions = targets + (1.0 + subject + action)[:, None, None, None]
    submissions = {"b": np.sqrt(predictions**2 + 1), "a": predictions}
    comparison = motion.compare(
        submissions, targets, observed=targets + 9, labels={"subject": subject, "action": action}
    )
    assert [entry.name for entry in comparison.entries] == ["a", "b", "zero velocity"]
    per_unit = np.square(1.0 + subject + action)[::30]
    low, high = comparison.entries[0].intervals["mse"]
    assert high - low == pytest.approx(2 * 1.96 * per_unit.std() / np.sqrt(12), rel=0.12)
    assert comparison.differences[0].interval == pytest.approx((-1, -1))
    assert (
        comparison.metrics["b/mse_at_15"] == comparison.metrics["b/mse_up_to_2"] == pytest.approx(per_unit.mean() + 1)
    )
    assert "these subjects" in comparison.notes[-1]
    assert not motion.compare(submissions, targets).entries[0].intervals


def test_the_command_keeps_the_scores_of_the_others(write_json, command, tmp_path):
    good, weak = (synthetic_poses(30, results_per_image=4, error=error) for error in (1, 2))
    write_json("good.json", good.coco_results())
    (tmp_path / "bad.json").write_text("[{")
    name = "=<b>50%_x|y</b> & $z$"
    (tmp_path / "models.toml").write_text(f'[[submission]]\nfile = "good.json"\nname = "{name}"\ninput_size = 256\n')
    outputs = {flag: tmp_path / f"board.{flag}" for flag in ("output", "markdown", "csv", "latex", "report")}
    inputs = {"ground_truth": write_json("gt.json", good.coco_truth()), "manifest": tmp_path / "models.toml"}
    printed = command(
        "compare", write_json("weak.json", weak.coco_results()), tmp_path / "bad.json", **inputs, **outputs, status=2
    )
    texts = {flag: path.read_text(encoding="utf-8") for flag, path in outputs.items()}
    result = json.loads(texts["output"])
    assert [entry["name"] for entry in result["entries"]] == [name, "weak"]
    assert result["metrics"]["weak/ap"] == pytest.approx(pycocotools(weak.coco_truth(), weak.coco_results()).stats[0])
    assert result["failures"]["bad"] in printed
    row = next(csv.DictReader(texts["csv"].splitlines()))
    assert (row["Submission"], row["Input size"]) == ("'" + name, "256")
    assert [float(row["AP low"]), float(row["AP high"])] == result["entries"][0]["intervals"]["ap"]
    assert r"=\textless{}b\textgreater{}50\%\_x\textbar{}y\textless{}/b\textgreater{} \& \$z\$" in texts["latex"]
    assert r"=\<b\>50%\_x\|y\</b\> \& \$z\$" in texts["markdown"]
    assert "&lt;b&gt;50%" in texts["report"] and "<b>" not in texts["report"]


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs fork and two cores")
@pytest.mark.slow
@pytest.mark.parametrize("one_dies", [False, True])
def test_workers_give_what_one_process_does(one_dies, write_json, command, tmp_path):
    samples = [synthetic_poses(20, results_per_image=4, model_seed=seed) for seed in range(11)]
    files = [write_json(f"m{i}.json", each.coco_results()) for i, each in enumerate(samples)]
    files.insert(1, write_json("bad.json", [{"image_id": 1}]))
    flags = "compare", f"--ground_truth={write_json('gt.json', samples[0].coco_truth())}", "--resamples=100", *files
    script = f"""
import os, sys
from mhad_jax.cli import main, read_ahead
from mhad_jax.io import coco_detections
read_ahead._LEAST_BYTES, parent, plain = 0, os.getpid(), coco_detections.columns_of
def noted(records, path, *rest):
    with open("log", "a") as log:
        print("parent" if os.getpid() == parent else "jax" if "jax" in sys.modules else "worker", file=log)
    return os._exit(9) if {one_dies} and "m1." in path and os.getpid() != parent else plain(records, path, *rest)
coco_detections.columns_of = noted
main.run_and_exit()
"""
    finished = python("-c", script, *flags, "--output=forked.json", cwd=tmp_path)
    command(*flags, output=tmp_path / "plain.json", status=2)
    assert finished.returncode == 2 and "Traceback" not in finished.stderr and "bad.json" in finished.stderr
    assert (tmp_path / "forked.json").read_text() == (tmp_path / "plain.json").read_text()
    readers = (tmp_path / "log").read_text().split()
    assert readers.count("parent") > 1 if one_dies else sorted(readers) == ["parent"] + ["worker"] * 12
    single = python("-c", script, "pose", flags[1], f"--predictions={files[0]}", cwd=tmp_path)
    assert single.stdout == command("pose", flags[1], predictions=files[0])
    assert (tmp_path / "log").read_text().split()[len(readers) :] == ["worker"]


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs fork and two cores")
@pytest.mark.slow
def test_workers_end_when_the_command_is_killed(write_json):
    sample = synthetic_poses(3)
    files = [write_json(f"m{i}.json", sample.coco_results()) for i in range(2)]
    script = """
import os, signal, time
from mhad_jax.cli import main, read_ahead
parent = os.getpid()
os.register_at_fork(after_in_child=lambda: signal.alarm(15))  # So that a fault here fails, and does not hang.
def stuck(path, scratch):
    os.kill(parent, 9)
    time.sleep(10)
    print("outlived", flush=True)
    os._exit(0)
read_ahead._LEAST_BYTES, read_ahead._parse = 0, stuck
main.run_and_exit()
"""
    finished = python("-c", script, "compare", f"--ground_truth={write_json('gt.json', sample.coco_truth())}", *files)
    assert (finished.returncode, finished.stdout) == (-9, "")  # Its pipes close only once every worker has gone.
