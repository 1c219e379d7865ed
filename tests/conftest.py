import gc
import json
import os
from pathlib import Path

import jax
import pytest
from shape_checks import check_shapes_in

# The kernels' shape annotations are enforced, and so is explicit broadcasting of ranks.
KERNELS = (
    "motion.metrics",
    "motion.sampled",
    "motion.kernels.baselines",
    "pose.kernels.oks",
    "pose.kernels.matching",
    "pose.kernels.precision",
)
check_shapes_in(f"mhad_jax.{name}" for name in KERNELS)
jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers and PyTorch share a GPU, if there is one.
jax.devices()  # Before a command that runs in this process can choose the CPU for all later tests.
gc.set_threshold(200_000)  # As the command does: tracing makes many objects and little garbage.


def pytest_configure(config):
    """Compiling is most of the tests' time, so workers and later runs share what has been compiled."""
    jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Commands share a cache of their own, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MHAD_JAX_TEST_DATA"):
        pytest.skip("MHAD_JAX_TEST_DATA is unset")
    return Path(os.environ["MHAD_JAX_TEST_DATA"]).resolve()


@pytest.fixture
def command(capsys):
    """Runs mhad-jax in this process, checks its exit status, and returns what it printed."""
    from mhad_jax.cli.main import main

    def run(*arguments, status=0, **flags):
        capsys.readouterr()
        words = [*map(str, arguments), *(f"--{name}={value}" for name, value in flags.items())]
        uses_flax = any(word.startswith(("--checkpoint", "--workdir")) for word in words)
        with jax.numpy_rank_promotion("allow" if uses_flax else "raise"):
            returned = main(words)
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def scored(command, tmp_path):
    """Runs a command and returns its JSON result."""

    def run(*arguments, **flags):
        command(*arguments, output=tmp_path / "result.json", **flags)
        return json.loads((tmp_path / "result.json").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def write_json(tmp_path):
    def write(name, document):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def synthetic_files(tmp_path_factory):
    """A small synthetic data set laid out as UTD-MHAD is, and its checksums."""
    import hashlib

    import scipy.io

    from mhad_jax.data.synthetic_motion import synthetic_recordings

    folder = tmp_path_factory.mktemp("data") / "Skeleton"
    folder.mkdir()
    for each in synthetic_recordings(range(1, 9), actions=3, trials=2, frames=40):
        name = f"a{each.action}_s{each.subject}_t{each.trial}_skeleton.mat"
        scipy.io.savemat(folder / name, {"d_skel": each.frames.transpose(1, 2, 0)})
    return folder, {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


@pytest.fixture(scope="session")
def described(tmp_path_factory):
    """A synthetic data set in millimetres, with its own order of joints, window lengths and names."""
    import numpy as np

    from mhad_jax.data.synthetic_motion import synthetic_recordings
    from mhad_jax.data.utd_mhad import UTD_MHAD

    folder, skeleton = tmp_path_factory.mktemp("described"), UTD_MHAD.signature.skeleton
    for each in synthetic_recordings(range(1, 6), actions=2, trials=2, frames=24):
        action = ("sit_to_stand", "wave")[each.action - 1]
        np.save(folder / f"s{each.subject:02d}_{action}_t{each.trial}.npy", 1000 * each.frames[:, ::-1])
    np.save(folder / "s02_brief_t2.npy", 1000 * each.frames[:5, ::-1])
    (folder / "dataset.toml").write_text(f"""
        name = "Synthetic"
        unit = "mm"
        recordings = "s{{subject}}_{{action}}_t{{trial}}.npy"
        observed_frames = 4
        target_frames = 5
        frame_rate = 25
        joints = {[name.title().replace(" ", "") for name in skeleton.joints[::-1]]}
        parents = {[19 - parent if parent >= 0 else -1 for parent in skeleton.parents[::-1]]}
        splits = {{ train = [1, 3, 5], validation = [5], test = [2, 4] }}
    """)
    return folder / "dataset.toml"


@pytest.fixture
def skeletons(synthetic_files, monkeypatch):
    """The synthetic data set's folder, with the reader told to expect it."""
    monkeypatch.setattr("mhad_jax.data.utd_mhad.checksums", lambda: synthetic_files[1])
    return synthetic_files[0]
