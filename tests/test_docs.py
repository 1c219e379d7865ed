"""Runs the manual's examples, on synthetic data: its `python`, `sh` and `toml` blocks, in order."""

import contextlib
import doctest
import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from references import python

from mhad_jax import data, leaderboard, motion, pose, report, training
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.data.utd_mhad import read_split

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEFLY = ["--steps=2", "--set=optimiser.batch_size=8"]
NARROW = {
    "default": ["mlp.width", "mlp.layers", "gru.width"],
    "sampler": ["mlp.width", "mlp.layers"],
    "paper": ["width"],
}


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def write_inputs(skeletons):
    """Gives the number of test windows."""
    shutil.copytree(skeletons, "data/Skeleton")
    shutil.copytree(ROOT / "configs", "configs")
    split = read_split("data")
    np.save("predictions.npy", split.windows().observed)
    np.save("observed.npy", split.windows().observed)
    for name, recording in zip(("walk", "wave", "later"), split.recordings, strict=False):
        np.save(f"{name}.npy", recording.frames)
    Path("arm").mkdir()
    for each in synthetic_recordings(range(1, 6), actions=1, trials=1):
        np.save(f"arm/s{each.subject}_wave_t1.npy", each.frames[:, [1, 4, 5, 8, 9]])
    first, second = (synthetic_poses(20, "inclusive", results_per_image=5, model_seed=seed) for seed in (0, 1))
    documents = first.coco_truth(), first.coco_results(), first.coco_results(with_boxes=True), second.coco_results()
    for name, document in zip(("gt", "dt", "raw", "other"), documents, strict=True):
        Path(f"{name}.json").write_text(json.dumps(document))
    return len(split.windows())


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, skeletons, command, tmp_path, monkeypatch):
    if "import torch" in page.read_text(encoding="utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    replacements, names = {"16630": str(write_inputs(skeletons)), "--port=8000": "--port=0"}, {}

    def run(line):
        for old, new in replacements.items():
            line = line.replace(old, new)
        program, name, *arguments = shlex.split(line, comments=True)
        assert program == "mhad-jax"
        if name == "serve":
            server = servers.enter_context(python("-m", "mhad_jax", name, *arguments, wait=False))
            servers.callback(server.terminate)
            replacements["http://127.0.0.1:8000"] = server.stdout.readline().split()[-1]
            return
        if name == "train":
            config = re.search(r"configs/(\w+)|$", line)[1] or "default"
            arguments += [f"--set=model.{key}=2" for key in NARROW[config]]
        printed = command(name, *arguments, *BRIEFLY * (name in ("train", "adapt")))
        if name == "token":
            monkeypatch.setenv("MHAD_JAX_TOKEN", printed)

    with contextlib.ExitStack() as servers:
        for language, text in blocks(page):
            if language == "toml":
                Path(text.split()[1]).write_text(text)
            elif language == "python":
                with jax.numpy_rank_promotion("allow"):
                    exec(compile(text, page.name, "exec"), names)
            else:
                for line in text.splitlines():
                    run(line)


@pytest.mark.parametrize("package", [motion, pose], ids=["motion", "pose"])
def test_every_kernel_has_an_example_that_holds(package):
    runner, documented = doctest.DocTestRunner(), set()
    for name in package.__all__:
        function = getattr(package, name)
        is_kernel = re.search(r"kernels|metrics|sampled", function.__module__) and name[0].islower()
        assert not is_kernel or ">>>" in function.__doc__, name
        if is_kernel:
            documented.add(name)
            names = vars(importlib.import_module(function.__module__)) | {"np": np}
            runner.run(doctest.DocTestParser().get_doctest(function.__doc__, names, name, None, 0))
    assert len(documented) > 12 and not runner.failures


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("module", [motion, pose, training, data, leaderboard, report])
def test_the_api_page_names_everything_public(module):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", page)] == []
