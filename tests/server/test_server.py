import concurrent.futures
import io
import json
import os
import shutil
import signal
import socket
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from references import pycocotools

from mhad_jax import InputError
from mhad_jax.server import views
from mhad_jax.server.state import Limits, RefusalError, State

STORED = Path(__file__).parents[1] / "stored" / "format_1" / "server.sql"


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def ap_on(host, images):
    return pycocotools(
        host.labels, json.loads(host.detections), host.sample.schema.sigmas, imgIds=sorted(images)
    ).stats[0]


def begin_upload(host, team="red", length=10**6):
    """Sends the headers and the start of a file, and leaves the connection open."""
    connection = socket.create_connection(("127.0.0.1", int(host.url.rpartition(":")[2])), timeout=30)
    headers = host.headers(team) | {
        "Host": "localhost",
        "Content-Type": "multipart/form-data; boundary=b",
        "Content-Length": length,
    }
    start = "POST /api/submissions HTTP/1.1\r\n" + "".join(f"{key}: {value}\r\n" for key, value in headers.items())
    connection.sendall(
        f'{start}\r\n--b\r\nContent-Disposition: form-data; name="file"; filename="a.json"\r\n\r\n[{{'.encode()
    )
    return connection


def test_two_teams_and_both_tasks_until_the_close(host, command, tmp_path, monkeypatch):
    host.start()
    private = host.private_keys("Poses")
    videos = {image["video_id"] for image in host.labels["images"] if image["id"] in private}
    assert (len(private), len(videos)) == (12, 3)
    posed = host.outcome(host.post(method="Top-down"))
    assert posed["metrics"]["ap"] == pytest.approx(
        ap_on(host, set(host.sample.image_ids.tolist()) - private), abs=1e-12
    )
    assert host.get(f"/{posed['id']}", "blue").status_code == 404 and host.get("", "blue").json()["submissions"] == []

    (hidden,), offsets = host.private_keys("Moves"), np.arange(12) // 3 * 0.01
    np.save(tmp_path / "p.npy", host.targets[:, 2:] + offsets[:, None, None, None])
    monkeypatch.setenv("MHAD_JAX_TOKEN", host.tokens["blue"])
    flags = {"server": host.url, "test_set": "Moves", "name": "Ünïcode"}
    assert f"mse {np.mean([x**2 for x in range(4) if x != hidden]):.4f}" in command(
        "submit", tmp_path / "p.npy", **flags
    )
    assert "used no quota" in command("submit", tmp_path / "observed.npy", **flags, status=2)
    assert "refused" in command("submit", server=host.url)
    assert {each["name"] for each in host.board("Moves")["entries"]} == {"Ünïcode", "zero velocity"}
    everything = host.http.get("/api/leaderboard").text + host.get().text + command("export", state=host.state)
    assert "private_metrics" not in everything and f"{100 * ap_on(host, private):.1f} " not in everything

    command("close", state=host.state)
    assert host.board()["entries"][0]["private_metrics"]["ap"] == pytest.approx(ap_on(host, private), abs=1e-12)
    assert host.get("", "blue").json()["submissions"][1]["private_metrics"]["mse"] == pytest.approx(hidden**2)
    assert host.post().status_code == 409
    command("export", state=host.state, backup=tmp_path / "backup")
    command("export", state=tmp_path / "backup", latex=tmp_path / "final.tex")
    assert (
        rf"red: model & Top-down & \textbf{{{100 * ap_on(host, private):.1f}}}" in (tmp_path / "final.tex").read_text()
    )
    assert len(list((tmp_path / "backup" / "uploads").iterdir())) == 2
    command("token", "--revoke", state=host.state, team="red")
    assert host.get().status_code == 401
    token = command("token", state=host.state, team="red").removesuffix("\n")
    assert host.get("", token).json()["team"] == "red"
    assert not any(token.encode() in path.read_bytes() for path in host.state.glob("server.*"))
    assert "another server" in command("serve", manifest=host.manifest, state=host.state, port=0, status=2)
    host.process.send_signal(signal.SIGTERM)
    assert host.process.wait() == 0


@pytest.mark.slow
def test_bad_uploads_use_no_quota_and_tell_nothing_of_the_labels(host):
    host.start("--daily_quota=3", "--upload_limit_mb=1")
    for team, length, status in (("wrong", 10**6, b"401"), ("red", 10**12, b"413")):
        with begin_upload(host, team, length) as connection:
            assert status in connection.recv(100)
    begin_upload(host).close()
    form = host.headers("red") | {"Content-Type": "multipart/form-data; boundary=b"}
    endless = iter([b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n', b"0" * 2**20, b"0"])
    assert host.http.post("/api/submissions", content=endless, headers=form).status_code == 413
    for content in (b"", b"nonsense", b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\n\xff\r\n--b--'):
        assert host.http.post("/api/submissions", content=content, headers=form).status_code == 400
    for fields in (
        {"test_set": "None"},
        {"name": " "},
        {"name": "x" * 201},
        {"name": "x" * 10**5},
        {"team_name": "blue"},
    ):
        assert host.post(**fields).status_code == 400

    detections = json.loads(host.detections)
    faulty = {
        "a.json": b"[{",
        "../../a.npz": b"PK",
        "a.pkl": b"x",
        "b.json": json.dumps([detections[0] | {"image_id": -5}]),
    }
    for file, content in faulty.items():
        refused = host.outcome(host.post(content, file=file))
        assert refused["status"] == "refused" and refused["reason"].startswith("your file")
        assert "secret" not in refused["reason"] and str(host.folder) not in refused["reason"]
    host.until(lambda: not list((host.state / "uploads").iterdir()))

    # With the labels at hand, both of these would be named as slips.
    for each in detections:
        each["keypoints"] = np.reshape(each["keypoints"], (-1, 3))[:, [1, 0, 2]].ravel().tolist()
    assert host.outcome(host.post(json.dumps(detections)))["metrics"]["ap"] < 0.03
    assert host.outcome(host.post(npy(host.targets[:, 2:] / 1000), test_set="Moves", file="p"))["status"] == "scored"

    assert "beyond" in host.outcome(host.post(npy(host.targets[:, 2:] * 1e200), test_set="Moves", file="p"))["reason"]

    with concurrent.futures.ThreadPoolExecutor(20) as clients:
        statuses = sorted(clients.map(lambda _: host.post().status_code, range(20)))
    assert statuses == [202] * 2 + [429] * 18 and host.post(team="blue").status_code == 202
    assert host.get().json()["quota_left"]["Poses"] == {"today": 0, "total": 47}


def test_quotas_by_day_and_in_all(tmp_path, monkeypatch):
    from mhad_jax.server.versions import Served, adopt

    state, limits = State(tmp_path, create=True), Limits(daily_quota=2, total_quota=3)
    state.make_token("red")
    adopt(state, "", [Served("Poses", "pose", "v", {}, 0, [], {})], {})
    outcomes = []
    for number, hour in enumerate([1, 2, 23, 25, 26, 50]):
        monkeypatch.setattr("time.time", lambda hour=hour: 3600.0 * hour)
        try:
            outcomes.append(state.accept(Path(f"{number}.json"), "red", "Poses", "model", {}, limits))
        except RefusalError as error:
            outcomes.append(str(error).split()[5])
    assert outcomes == ["0", "1", "daily", "3", "total", "total"]


@pytest.mark.slow
def test_a_kill_loses_nothing_and_scores_nothing_twice(host):
    host.start()
    private, first = host.private_keys("Poses"), host.outcome(host.post())
    host.worker().suspend()
    queued = [host.post(name=f"queued {number}") for number in range(3)]
    host.until(lambda: host.get(f"/{queued[0].json()['id']}").json()["status"] == "scoring")
    with begin_upload(host):
        host.until(lambda: list(host.state.glob("uploads/*.partial")))
        host.kill()
    host.start()
    assert [host.outcome(each)["metrics"] for each in queued] == [first["metrics"]] * 3
    assert len(host.board()["entries"]) == len(list((host.state / "uploads").iterdir())) == 4
    assert host.private_keys("Poses") == private

    (worker := host.worker()).suspend()
    last = host.post()
    host.until(lambda: host.get(f"/{last.json()['id']}").json()["status"] == "scoring")
    worker.kill()
    assert host.outcome(last)["metrics"] == first["metrics"]
    worker = host.worker()
    host.process.kill()
    host.until(lambda: not worker.is_running() or worker.status() == "zombie")


@pytest.mark.slow
def test_the_time_limit_stops_a_file_and_not_the_queue(host):
    host.start("--time_limit=8")
    host.until(lambda: host.board("Moves")["entries"])  # Otherwise the baseline may be the one to run out of time.
    host.worker().suspend()
    assert "longer than the limit" in host.outcome(host.post())["reason"]
    assert host.outcome(host.post())["status"] == "scored"


@pytest.mark.slow
def test_a_restart_tries_a_refused_baseline_again(host):
    host.start()
    bad = host.post(b"[{")
    refusal, baseline = host.outcome(bad), host.board("Moves")["entries"]
    host.kill()
    with State(host.state).database.writing() as db:
        db.execute("DELETE FROM scores")
        db.execute("UPDATE submissions SET status = 'refused', reason = 'over a limit' WHERE team IS NULL")
    host.start()
    host.outcome(host.post())
    assert len(baseline) == 1 and host.board("Moves")["entries"] == baseline and host.outcome(bad) == refusal


@pytest.mark.slow
def test_the_memory_limit_stops_a_file_and_not_the_queue(host):
    host.start("--memory_limit_mb=900")
    np.savez_compressed(bomb := io.BytesIO(), image_ids=[1], scores=[1], keypoints=np.zeros(2**27 + 2**26))
    assert "of memory" in host.outcome(host.post(bomb.getvalue(), file="a.npz"))["reason"]
    assert host.outcome(host.post())["status"] == "scored"


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error(host):
    host.start(before="resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))")
    refused = host.post(b" " * 2 * 10**6)
    assert refused.status_code == 507 and "disk is full" in refused.json()["detail"]
    assert host.outcome(host.post())["status"] == "scored" and len(host.get().json()["submissions"]) == 1


@pytest.mark.slow
def test_changed_labels_are_noticed_and_never_mixed(host, command):
    host.start()
    response, private = host.post(), host.private_keys("Poses")
    before = host.outcome(response)["metrics"]["ap"]
    (host.folder / "secret.json").write_text("{")
    waiting = host.post(team="blue")
    host.labels["annotations"] = host.labels["annotations"][::2]
    (host.folder / "secret.json").write_text(json.dumps(host.labels))
    after, seen = ap_on(host, set(host.sample.image_ids.tolist()) - private), []
    host.until(lambda: seen.append([x["metrics"]["ap"] for x in host.board()["entries"]]) or len(seen[-1]) == 2)
    assert seen[-1] == pytest.approx([after] * 2) and after != before and all(len(set(each)) < 2 for each in seen)
    assert host.outcome(waiting, "blue")["status"] == "scored" and host.private_keys("Poses") == private
    assert "have changed" in host.kill()
    original = host.manifest.read_text()
    np.savez(host.folder / "labels.npz", subject=np.arange(12) // 3, action=np.arange(12) % 4)
    assert "has changed since" in command("export", state=host.state, status=2)
    host.manifest.write_text(original + "resample_by = 'action'")
    assert "drawn over other" in command("serve", manifest=host.manifest, state=host.state, port=0, status=2)
    host.manifest.write_text(original.replace("0.5", "0.4"))
    assert "private_share of 0.5" in command("serve", manifest=host.manifest, state=host.state, port=0, status=2)


def test_a_stored_database_opens_and_a_newer_one_is_refused(tmp_path):
    with sqlite3.connect(tmp_path / "server.sqlite") as db:
        db.executescript(STORED.read_text())
    (entry,) = views.leaderboard(state := State(tmp_path))["test_sets"][0]["entries"]
    assert (entry["team"], entry["name"], entry["metrics"], state.team_of("stored token")) == (
        "red",
        "model",
        {"ap": 0.5},
        "red",
    )
    for number, name in enumerate(["model", "model (2)", "waiting"]):
        state.accept(Path(f"{number}.json"), "red", "Poses", name, {}, Limits())
        if name != "waiting":
            state.record_scores(state.claim(), {"ap": 0.1}, {"ap": 0.2})
    state.close(None)
    board = views.final_table(state)
    assert (len(board.rows), list(board.failures["Poses"])) == (3, ["red: waiting"])
    assert board.metrics["Poses (private)/red: model/ap"] == 0.25
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(InputError, match="upgrade"):
        State(tmp_path)


def test_a_token_is_not_sent_in_the_clear():
    from mhad_jax.server.client import Client

    with pytest.raises(InputError, match="plain http"):
        Client("http://benchmark.invalid", "token")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and chromedriver")
def test_the_pages_in_a_browser(host, tmp_path, monkeypatch):
    from selenium import webdriver

    markup = "<img src=x onerror=alert(1)>"
    host.tokens["green"] = State(host.state).make_token(markup)
    host.start()
    host.outcome(host.post(json.dumps(json.loads(host.detections)[::2]), name="Half"))
    (tmp_path / "dt.json").write_bytes(host.detections)
    (tmp_path / "bad.json").write_text(json.dumps([json.loads(host.detections)[0] | {"image_id": markup}]))
    options = webdriver.ChromeOptions()
    for argument in (
        "--headless",
        *["--no-sandbox"] * (os.geteuid() == 0),  # Chromium does not start as root otherwise.
        *(f"--disable-{each}" for each in ("gpu", "quic", "background-networking", "component-update", "sync")),
        "--no-first-run",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(argument)
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": {"width": 375, "height": 800}})
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

        def texts(selector):
            return browser.execute_script(
                "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector
            )

        def check_page(name):
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 375 and not texts("img, i")
            browser.save_screenshot(tmp_path / f"{name}.png")

        browser.get(f"{host.url}/#submit")
        host.until(lambda: texts("option"))
        browser.find_element("id", "token").send_keys(host.tokens["green"])
        for name in ("name", "method", "backbone", "input_size", "training_set"):
            browser.find_element("name", name).send_keys(markup)
        for file, outcome in {"bad.json": "does not list: " + markup, "dt.json": "scoredAP "}.items():
            browser.find_element("name", "file").send_keys(str(tmp_path / file))
            browser.find_element("id", "send").click()
            host.until(lambda outcome=outcome: outcome in "".join(texts("#history td")))
        check_page("submit")
        browser.find_element("link text", "Leaderboard").click()
        ranks = "section:first-child td:first-child"
        host.until(lambda: texts(ranks) == ["1", "2"])
        assert texts("section td.text")[0].count(markup) == 6 and browser.title == "A <i>synthetic</i> benchmark"
        check_page("leaderboard")
        for expected in (["1", "2"], ["2", "1"]):
            browser.find_element("xpath", "//th/button[text()='AP']").click()
            assert texts(ranks) == expected
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(x => x.name)")
        assert all(each.startswith(host.url) for each in loaded) and not browser.get_log("browser")
