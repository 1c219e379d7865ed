"""The server on loopback: how soon a submission is scored, and how its leaderboard answers under a full queue."""

import importlib.util
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
lazy import psutil

from benchmarks.timing import OURS, Row
from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.server.client import Client
from mhad_jax.server.state import State

_QUEUED = 200


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    if quick or not importlib.util.find_spec("fastapi"):
        return
    sample = synthetic_poses(seed=seed)
    (scratch / "gt.json").write_bytes(msgspec.json.encode(sample.coco_truth()))
    (scratch / "dt.json").write_bytes(msgspec.json.encode(sample.coco_results()))
    sample.predictions().save(scratch / "dt.npz")
    (scratch / "m.toml").write_text('[[test_set]]\nname = "val"\nground_truth = "gt.json"\nprivate_share = 0.5\n')
    token = State(scratch / "state", create=True).make_token("team")
    flags = "--manifest=m.toml", "--state=state", "--port=0", "--daily_quota=999", "--total_quota=999"
    with subprocess.Popen(
        [sys.executable, "-m", "mhad_jax", "serve", *flags], cwd=scratch, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            client = Client(url := server.stdout.readline().split()[-1], token)
            first, *later = (_seconds_to_score(client, scratch / "dt.json") for _ in range(6))
            yield Row("server, from upload to score", "val-sized JSON", {OURS: statistics.median(later)}, {OURS: first})

            # The worker is held until the queue is full, and is then busy while the clock runs.
            children = psutil.Process(server.pid).children()
            for child in children:
                child.suspend()
            last = [client.submit(scratch / "dt.npz", "val", "model") for _ in range(_QUEUED)][-1]
            for child in children:
                child.resume()
            yield _leaderboard(url, client, last)
        finally:
            server.terminate()


def _seconds_to_score(client: Client, path: Path) -> float:
    identifier = client.submit(path, "val", "model")
    started = time.perf_counter()
    assert client.wait(identifier)["status"] == "scored"
    return time.perf_counter() - started


def _leaderboard(url: str, client: Client, last: str) -> Row:
    opener, times = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    while client.submission(last)["status"] == "queued":
        started = time.perf_counter()
        opener.open(f"{url}/api/leaderboard").read()
        times.append(time.perf_counter() - started)
        time.sleep(0.02)
    extra = {"95th percentile, ms": 1e3 * float(np.quantile(times, 0.95)), "requests": len(times)}
    return Row("server's leaderboard", f"{_QUEUED} submissions queued", {OURS: statistics.median(times)}, extra=extra)
