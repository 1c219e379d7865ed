"""A benchmark's whole table."""

import csv
import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from mhad_jax import InputError, leaderboard, pose, report
from mhad_jax.data import open_dataset
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.pose.analysis.units import independent_units
from mhad_jax.results import load_result

SETS = {"COCO": "coco", "Inclusive": "inclusive", "Crowd_ed": "crowdpose"}
MARKUP = "=<b>50%_x|y</b> & $z$"


@pytest.fixture(scope="module")
def many_models(tmp_path_factory):
    """18 synthetic models: nine rows, each trained on two sets. Higher numbers are better, and one lacks a file."""
    folder, text = tmp_path_factory.mktemp("benchmark"), 'columns = ["method", "backbone", "input_size", "Params"]\n'
    for name, schema in SETS.items():
        (folder / f"{name}.json").write_text(json.dumps(synthetic_poses(12, schema).coco_truth()))
        columns = ["ap", "ar"] + ["licc"] * (schema == "inclusive")
        text += f'[[test_set]]\nname = "{name}"\nground_truth = "{name}.json"\ncolumns = {columns}\n'
    for model in range(18):
        row, files = model // 2, {name: f"{model}_{name}.json" for name in SETS if (model, name) != (3, "COCO")}
        for name, file in files.items():
            sample = synthetic_poses(12, SETS[name], results_per_image=4, error=3 - 0.3 * row, model_seed=model % 2)
            (folder / file).write_text(json.dumps(sample.coco_results()))
        details = {"method": (MARKUP, "Swin", "ViT")[row // 3], "backbone": f"B{row % 3}", "input_size": "256x192"}
        details |= {"name": f"m{model}", "training_set": ("COCO", "Both")[model % 2], "Params": f"{row}M"}
        text += "[[submission]]\n" + "".join(f'{key} = "{value}"\n' for key, value in details.items())
        text += "files = {" + ", ".join(f'{name} = "{file}"' for name, file in files.items()) + "}\n"
    (folder / "benchmark.toml").write_text(text)
    return folder / "benchmark.toml"


def test_each_cell_is_what_pose_gives(many_models, command, tmp_path):
    outputs = {flag: tmp_path / f"table.{flag}" for flag in ("output", "markdown", "csv", "latex", "report")}
    printed = command("compare", manifest=many_models, order="manifest", **outputs)
    texts = {flag: path.read_text(encoding="utf-8") for flag, path in outputs.items()}
    rows, stored = list(csv.DictReader(texts["csv"].splitlines())), json.loads(texts["output"])["metrics"]
    assert (
        len(rows) == 9 and len(rows[0]) == 4 + 2 * 7 and (rows[0]["Method"], rows[4]["Params"]) == ("'" + MARKUP, "4M")
    )
    for name in SETS:
        truth = pose.read_ground_truth(many_models.parent / f"{name}.json")
        for model in range(18):
            cell, file = (
                rows[model // 2][f"{('COCO', 'Both')[model % 2]} → {name}: AR"],
                many_models.parent / f"{model}_{name}.json",
            )
            scores = pose.evaluate(truth, pose.read_predictions(file)).metrics if file.exists() else None
            assert cell == (f"{100 * scores['ar']:.1f}" if scores else "–")
            assert stored.get(f"{name}/m{model}/ap") == (scores and scores["ap"])
    best = max((row["COCO → COCO: AP"] for row in rows), key=float)
    for text, marked in zip(
        (printed, *list(texts.values())[1:]), ("*{}", "**{}**", ",{},", r"\textbf{{{}}}", "<strong>{}"), strict=True
    ):
        assert marked.format(best) in text
    assert r"\multicolumn{2}{c}{Both $\rightarrow$ Crowd\_ed}" in texts["latex"] and " & -- & -- & " in texts["latex"]
    assert 'colspan="3"' in texts["report"] and "<b>" not in texts["report"] + texts["markdown"]
    assert report.tables_of(load_result(outputs["output"]))[0].to_latex() == texts["latex"]
    if shutil.which("pdflatex"):
        (tmp_path / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table.latex}\end{document}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_only_what_has_changed_is_scored_again(many_models, tmp_path, monkeypatch):
    folder, scored, original = shutil.copytree(many_models.parent, tmp_path / "copy"), [], pose.PoseTask.score
    monkeypatch.setattr(pose.PoseTask, "score", lambda task, path: scored.append(path) or original(task, path))
    manifest = folder / many_models.name

    def run(old="", new=""):
        scored.clear()
        manifest.write_text(manifest.read_text().replace(old, new, 1))
        board = leaderboard.score_manifest(manifest, cache=tmp_path / "cache")
        return len(scored), board

    count, first = run()
    firsts = [row.entries[0].metrics["ap"] for row in first.rows]
    assert count == 53 and firsts == sorted(firsts, reverse=True)
    assert run('"ap", "ar"', '"ap"')[0] == 0 and run()[1].to_json() == first.to_json()
    shutil.copy(folder / "0_COCO.json", folder / "new.json")
    assert run("[[submission]]", '[[submission]]\nfiles = {COCO = "new.json"}\n[[submission]]')[0] == 1
    before = (file := folder / "4_COCO.json").stat()
    file.write_text(file.read_text().replace('"score": 0.', '"score": 1.', 9))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run()[0] == 1 and scored == [str(file)]
    assert run('name = "m1"', 'name = "m1"\nsettings = {rescore = "keypoint"}')[0] == 3
    assert run('name = "Inclusive"', 'name = "Inclusive"\nmax_results = 1')[0] == 18
    (truth := folder / "Crowd_ed.json").write_text(truth.read_text().replace('"iscrowd": 0', '"iscrowd": 1', 1))
    assert run()[0] == 18
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:99])
    assert run()[0] == 54


def test_motion_and_pose_with_intervals_and_a_failure(many_models, described, command, tmp_path):
    np.save(tmp_path / "p.npy", open_dataset(described).read().windows().targets + np.array([3, 0, 4]))
    (tmp_path / "m.toml").write_text(f"""
        test_set = [
            {{ name = "Moves", data = "{described}", columns = ["mpjpe", "mse_at_2", "ms"] }},
            {{ name = "COCO", ground_truth = "{many_models.parent / "COCO.json"}" }},
        ]
        submission = [
            {{ name = "A", ms = 7, files = {{ Moves = "p.npy", COCO = "p.npy" }} }},
            {{ name = "B", files = {{ COCO = "{many_models.parent / "0_COCO.json"}" }} }},
        ]""")
    command("compare", "--intervals", manifest=tmp_path / "m.toml", markdown=tmp_path / "t.md", status=2)
    header, _, first, second, third, *_ = (tmp_path / "t.md").read_text(encoding="utf-8").splitlines()
    assert "Moves: MSE at 80 ms (cm²)" in header and "LiCC" not in header
    assert first.startswith("| A | **5.00** (5.00, 5.00) |") and "| 7 | failed |" in first
    assert second.startswith("| zero velocity |") and third.startswith("| B | – | – | – | **")


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("backbone =", "backbon =", "unknown field backbon"),
        ("'ar'", "'map'", "no column map"),
        ("{COCO =", "{Coco =", "no test set Coco"),
        ('name = "m1"', 'name = "m0"', "two submissions"),
        ('name = "m1"', "settings = {max_results = 100}", "cannot set max_results"),
        ("ground_truth", "labels", "needs `ground_truth`"),
    ],
)
def test_a_faulty_manifest_is_refused(old, new, cause, many_models):
    (path := many_models.with_name(f"{cause[:12]}.toml")).write_text(many_models.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        leaderboard.score_manifest(path)


def test_what_is_resampled_together(write_json, scored):
    sample = synthetic_poses(12, people_per_image=8)
    labels = sample.coco_truth()
    for number, image in enumerate(labels["images"]):
        image |= {"file_name": f"clip{number // 4}/{number % 4}.jpg", "site": number % 2}
    files = [write_json("dt.json", sample.coco_results())]
    for by, count in {"image": 12, "folder": 3, "site": 2}.items():
        result = scored("compare", *files, ground_truth=write_json("gt.json", labels), resample_by=by, resamples=100)
        assert f"resample {count} units" in result["notes"][-1]
    for person in labels["annotations"]:
        person["track_id"] = person["id"] % 2
    units = independent_units(pose.read_ground_truth(write_json("gt.json", labels)))
    assert units.of_row.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_the_listing_has_no_label_and_serves_validate(write_json, command, tmp_path):
    sample = synthetic_poses(5)
    labels = sample.coco_truth()
    labels["images"] = [image | {"crowdIndex": 0.777, "people": 777} for image in labels["images"]]
    command("listing", ground_truth=write_json("gt.json", labels), output=tmp_path / "images.json")
    listing = json.loads((tmp_path / "images.json").read_text())
    assert list(listing) == ["images", "categories"] and set(listing["images"][0]) == {"id", "width", "height"}
    command("validate", images=tmp_path / "images.json", predictions=write_json("dt.json", sample.coco_results()))
    assert "also an input" in command(
        "listing", ground_truth=tmp_path / "gt.json", output=tmp_path / "gt.json", status=2
    )
