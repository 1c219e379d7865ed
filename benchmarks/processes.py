"""Measurements that need a process of their own: peak memory and the command's start-up."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import OURS, Row, race

START_JAX = "import jax; jax.numpy.zeros(1).block_until_ready()"
_PEAK = """
import json, threading, time
def status(key):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(key))
own = [0]
def watch():
    while True:
        own[0] = max(own[0], status("RssAnon"))
        time.sleep(0.002)
threading.Thread(target=watch, daemon=True).start()
{code}
print(json.dumps({{"resident": status("VmHWM"), "own": max(own[0], status("RssAnon"))}}))
"""


def run_python(*arguments: object, **environment: str) -> str:
    variables = os.environ | environment
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, env=variables
    ).stdout


def peak_megabytes(code: str) -> dict[str, float]:
    """Peak "resident" memory, and "own" memory, which leaves out mapped files. Empty except on Linux."""
    if sys.platform != "linux":
        return {}
    peaks = json.loads(run_python("-c", _PEAK.format(code=code)).splitlines()[-1])
    return {kind: size / 1e6 for kind, size in peaks.items()}


def has_room(case: str, size: float) -> bool:
    """Whether `size` bytes are free. Says so if not: a machine without swap would stall. Always true off Linux."""
    lines = Path("/proc/meminfo").read_text().splitlines() if sys.platform == "linux" else []
    fits = all(int(line.split()[1]) * 1024 >= size for line in lines if line.startswith("MemAvailable"))
    if not fits:
        print(f"Skipped {case}: it needs {size / 1e9:.0f} GB of free memory.", file=sys.stderr)
    return fits


def command_row(case: str, arguments: list[object], scratch: Path, target: float | None = None) -> Row:
    """The first run starts with an empty compilation cache."""

    def command() -> None:
        run_python("-m", "mhad_jax", *arguments, XDG_CACHE_HOME=str(scratch / f"cache {case}"))

    def start_jax() -> None:
        run_python("-c", START_JAX)

    row = race("command", case, {OURS: command, "starting JAX": start_jax}, target=target, runs=11)
    row.extra["seconds more than starting JAX"] = row.warm_seconds[OURS] - row.warm_seconds["starting JAX"]
    return row
