import contextlib
import json
import os
import signal
import time

import httpx
import numpy as np
import psutil
import pytest
from references import python

from mhad_jax.data.synthetic_poses import synthetic_poses
from mhad_jax.server.state import State


class Host:
    """A real server on loopback, with a synthetic test set of each kind. The pose one has six videos."""

    def __init__(self, folder):
        self.folder, self.state, self.process = folder, folder / "state", None
        self.sample = synthetic_poses(24, "inclusive", people_per_image=4, results_per_image=6)
        self.labels, self.detections = self.sample.coco_truth(), json.dumps(self.sample.coco_results()).encode()
        for number, image in enumerate(self.labels["images"]):
            image["video_id"] = number // 4
        (folder / "secret.json").write_text(json.dumps(self.labels))
        self.targets = np.random.default_rng(0).random((12, 1, 4, 3)) + 0.01 * np.arange(7)[:, None, None]
        np.save(folder / "observed.npy", self.targets[:, :2])
        np.save(folder / "secret.npy", self.targets[:, 2:])
        np.savez(folder / "labels.npz", subject=np.arange(12) // 3)
        self.manifest = folder / "benchmark.toml"
        self.manifest.write_text("""
            title = "A <i>synthetic</i> benchmark"
            [[test_set]]
            name = "Poses"
            ground_truth = "secret.json"
            columns = ["ap", "ar", "licc"]
            private_share = 0.5
            [[test_set]]
            name = "Moves"
            targets = "secret.npy"
            observed = "observed.npy"
            labels = "labels.npz"
            unit = "m"
            private_share = 0.25
        """)
        self.tokens = {team: State(self.state, create=True).make_token(team) for team in ("red", "blue")}

    def start(self, *flags, before="pass"):
        script = f"import resource, shutil; {before}; from mhad_jax.cli.main import run_and_exit; run_and_exit()"
        flags = f"--manifest={self.manifest}", f"--state={self.state}", "--port=0", *flags
        self.process = python("-c", script, "serve", *flags, wait=False)
        line = self.process.stdout.readline()
        assert line.startswith("Serving at http://127.0.0.1:"), self.process.communicate()[1]
        self.url = line.split()[-1]
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def worker(self):
        return next(x for x in psutil.Process(self.process.pid).children() if "spawn_main" in " ".join(x.cmdline()))

    def kill(self):
        if self.process and self.process.poll() is None:
            for each in [self.process, *psutil.Process(self.process.pid).children()]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(each.pid, signal.SIGKILL)
        return self.process.communicate()[1] if self.process else ""

    def headers(self, team):
        return {"Authorization": f"Bearer {self.tokens.get(team, team)}"}

    def post(self, content=None, team="red", file="dt.json", **fields):
        files = {"file": (file, self.detections if content is None else content)}
        data = {"test_set": "Poses", "name": "model"} | fields
        return self.http.post("/api/submissions", data=data, files=files, headers=self.headers(team))

    def get(self, route="", team="red"):
        return self.http.get(f"/api/submissions{route}", headers=self.headers(team))

    def outcome(self, response, team="red"):
        assert response.status_code == 202, response.text
        route = f"/{response.json()['id']}"
        self.until(lambda: self.get(route, team).json()["status"] in ("scored", "refused"))
        return self.get(route, team).json()

    def board(self, name="Poses"):
        return next(x for x in self.http.get("/api/leaderboard").json()["test_sets"] if x["name"] == name)

    def private_keys(self, name):
        with State(self.state).database.reading() as db:
            return {
                int(x[0].split()[-1])
                for x in db.execute("SELECT key FROM shares WHERE test_set = ? AND is_private", (name,))
            }

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def host(tmp_path):
    yield (made := Host(tmp_path))
    assert "Traceback" not in made.kill()
