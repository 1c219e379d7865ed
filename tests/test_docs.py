"""Runs the manual's examples, on synthetic data: its `python`, `sh` and `toml` blocks, in order."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from mhad_jax import motion, pose, training
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.data.utd_mhad import read_split

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEFLY = {
    "train": ["--steps=2", "--set=optimiser.batch_size=8"],
    "adapt": ["--steps=2", "--set=optimiser.batch_size=8"],
}


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, skeletons, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(skeletons, "data/Skeleton")
    shutil.copytree(ROOT / "configs", "configs")
    for config in ("default", "paper"):
        Path(f"configs/{config}.toml").write_text(
            re.sub(r"\b(width|layers) = \d+", r"\1 = 2", Path(f"configs/{config}.toml").read_text())
        )
    split = read_split("data")
    np.save("predictions.npy", split.windows().observed)
    np.save("observed.npy", split.windows().observed)
    for name, recording in zip(("walk", "wave", "later"), split.recordings, strict=False):
        np.save(f"{name}.npy", recording.frames)
    first, second = (synthetic_poses(20, "inclusive", results_per_image=5, model_seed=seed) for seed in (0, 1))
    for name, document in {
        "gt": first.coco_truth(),
        "dt": first.coco_results(),
        "other": second.coco_results(),
    }.items():
        Path(f"{name}.json").write_text(json.dumps(document))

    names = {}
    for language, text in blocks(page):
        if language == "toml":
            Path(text.split()[1]).write_text(text)
        elif language == "python":
            with jax.numpy_rank_promotion("allow"):
                exec(compile(text, page.name, "exec"), names)
        else:
            for line in text.replace("16630", str(len(split.windows()))).splitlines():
                program, name, *arguments = shlex.split(line, comments=True)
                assert program == "mhad-jax"
                command(name, *arguments, *BRIEFLY.get(name, []))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("module", [motion, pose, training])
def test_the_api_page_names_everything_public(module):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", page)] == []
