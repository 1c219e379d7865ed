import json
import socket
from pathlib import Path

import numpy as np
import pytest
from references import python

from mhad_jax.cli.gpus import own_gpus
from mhad_jax.data.synthetic_poses import synthetic_poses

SCRIPT = Path(__file__).with_name("device_scenarios.py")


def loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def finish(processes):
    try:
        return [(*process.communicate(timeout=600), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_agree():
    address = loopback_address()
    processes = [python(SCRIPT, devices=count, wait=False) for count in (1, 4)]
    processes += [python(SCRIPT, address, number, devices=2, wait=False) for number in (0, 1)]
    runs = []
    for printed, errors, status in finish(processes):
        assert status == 0, errors
        runs.append(json.loads(printed.splitlines()[-1]))
    one, *others = runs
    assert one["devices"] == [1, 1] and one["agree"] == pytest.approx([0, 0], abs=1e-6)
    for other in others:
        assert other["devices"] == [4, 4]
        assert json.dumps(other["exact"]) == json.dumps(one["exact"])
        assert other["close"] == pytest.approx(one["close"], rel=1e-6)
    assert others[0]["training"] == pytest.approx(one["training"], rel=1e-4)


@pytest.mark.parametrize("name", ["accelerator", "meshes"])
@pytest.mark.slow
def test_on_four_devices(name):
    # These check where arrays lie, and nearly all their time would go into optimising code that runs once.
    quick = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    finished = python("-m", "pytest", "-q", SCRIPT.parent / "devices" / f"check_{name}.py", devices=4, env=quick)
    assert finished.returncode == 0, finished.stdout[-5000:]


def test_processes_on_one_host_share_out_its_gpus():
    hosts = ["a", "b", "a", "b", "c"]
    assert [own_gpus(hosts, process, 4) for process in range(5)] == [[0, 1], [0, 1], [2, 3], [2, 3], [0, 1, 2, 3]]
    assert [own_gpus(["a"] * 3, process, 2) for process in range(3)] == [[0], [1], [0]]


@pytest.mark.slow
def test_commands_leave_gpus_alone(member, write_json, tmp_path):
    script = (
        "import os, sys, jax; from mhad_jax.cli.main import main; assert main(sys.argv[1:]) == 0; print("
        "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'], "
        "*(jax.config.values[name] for name in ('jax_platforms', 'jax_cuda_visible_devices')))"
    )
    four = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    runs = finish([python("-c", script, *member(number), cwd=tmp_path, env=four, wait=False) for number in (0, 1)])
    assert [printed.splitlines()[-1] for printed, *_ in runs] == ["false cpu 0,1", "false cpu 2,3"], runs
    sample = synthetic_poses(3)
    truth, found = write_json("gt.json", sample.coco_truth()), write_json("dt.json", sample.coco_results())
    for name, flag, platforms in [("validate", "images", "cuda"), ("pose", "ground_truth", "")]:
        finished = python(
            "-c", script, name, f"--{flag}={truth}", f"--predictions={found}", env={"JAX_PLATFORMS": platforms}
        )
        assert finished.stdout.splitlines()[-1] == "false cpu all", finished.stderr


@pytest.fixture
def member(tmp_path):
    """The arguments that make a command process `number` of two."""
    np.save(tmp_path / "p.npy", np.arange(301.0)[:, None, None, None] * np.ones((15, 20, 3)))
    np.save(tmp_path / "t.npy", np.zeros((301, 15, 20, 3)))
    flags = ["--predictions=p.npy", "--targets=t.npy", f"--coordinator={loopback_address()}", "--num_processes=2"]
    return lambda number: ["motion", *flags, f"--process_id={number}", f"--output={number}.json", "--peer_timeout=10"]


def test_one_process_writes_the_result(member, tmp_path):
    runs = finish([python("-m", "mhad_jax", *member(number), cwd=tmp_path, wait=False) for number in (0, 1)])
    assert [status for *_, status in runs] == [0, 0], runs
    result = json.loads((tmp_path / "0.json").read_text())
    assert (result["metrics"]["mse"], result["devices"]) == (pytest.approx(np.square(np.arange(301.0)).mean()), 2)
    assert not (tmp_path / "1.json").exists()


@pytest.mark.slow
def test_a_slow_report_does_not_make_the_others_give_up(member, tmp_path):
    slow = (
        "import time, mhad_jax.cli.outputs as outputs; from mhad_jax.cli.main import run_and_exit; "
        "publish = outputs.publish; "
        "outputs.publish = lambda *a, **k: time.sleep(14) or publish(*a, **k); run_and_exit()"
    )
    runs = finish([python("-c", slow, *member(number), cwd=tmp_path, wait=False) for number in (0, 1)])
    assert [status for *_, status in runs] == [0, 0] and (tmp_path / "0.json").exists(), runs


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.slow
def test_a_dead_process_fails_the_other(victim, member, tmp_path):
    dying = (
        "import os, sys, mhad_jax.motion.passes.totals as totals; from mhad_jax.cli.main import main; "
        "totals.run_tiles = lambda *a, **k: os._exit(9); main(sys.argv[1:])"
    )
    starts = [("-c", dying) if number == victim else ("-m", "mhad_jax") for number in (0, 1)]
    runs = finish([python(*starts[number], *member(number), cwd=tmp_path, wait=False) for number in (0, 1)])
    assert runs[victim][2] == 9 and runs[1 - victim][2] != 0
    assert not list(tmp_path.glob("*.json"))
