import http.server
import io
import shutil
import threading
import zipfile

import numpy as np
import pytest
import scipy.io

from mhad_jax import InputError
from mhad_jax.data import utd_mhad


def archive_of(folder, extra=()):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.iterdir()):
            archive.write(path, f"Skeleton/{path.name}")
            archive.writestr(f"__MACOSX/Skeleton/._{path.name}", "resource fork")
        for name in extra:
            archive.writestr(name, "stray")
    return content.getvalue()


@pytest.fixture
def serve():
    """Serves bytes over loopback; `length` is what the server claims to send."""
    servers = []

    def start(content, length=None, status=200):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("Content-Length", str(length or len(content)))
                self.end_headers()
                self.wfile.write(content)

        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/Skeleton.zip"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_windows_are_ordered_and_stay_inside_recordings(skeletons):
    windows = utd_mhad.read_split(skeletons).windows()
    rows = list(zip(*(windows.labels[name] for name in ("action", "subject", "trial", "start")), strict=True))
    assert rows == [(a, s, t, i) for a in (1, 2, 3) for s in (2, 4, 6, 8) for t in (1, 2) for i in range(11)]
    frames = scipy.io.loadmat(skeletons / "a2_s4_t2_skeleton.mat")["d_skel"].transpose(2, 0, 1)
    at = rows.index((2, 4, 2, 10))
    np.testing.assert_array_equal(np.concatenate([windows.observed[at], windows.targets[at]]), frames[10:])


def test_zip_folder_and_parent_agree(skeletons, tmp_path, scored):
    copy = shutil.copytree(skeletons, tmp_path / "parent" / "Skeleton")
    for stray in ("._a1_s2_t1_skeleton.mat", "a1_s2_t1_depth.mat", "a1_s2_t1_inertial.mat"):
        (copy / stray).write_text("stray")
    (tmp_path / "Skeleton.zip").write_bytes(archive_of(skeletons))
    clean = scored("motion", data=skeletons)
    for data in (copy, copy.parent, tmp_path / "Skeleton.zip"):
        assert scored("motion", data=data) == clean


def test_a_subset_only_when_asked_for(skeletons, tmp_path, command, scored):
    copy = shutil.copytree(skeletons, tmp_path / "Skeleton")
    (copy / "a1_s2_t1_skeleton.mat").unlink()
    (copy / "a3_s8_t2_skeleton.mat").write_bytes(b"damaged")
    assert "a1_s2_t1_skeleton.mat is missing, a3_s8_t2_skeleton.mat is damaged" in command(
        "motion", data=copy, status=2
    )
    result = scored("motion", "--allow_subset", data=copy)
    assert (result["metrics"]["windows"], result["settings"]["subset"]) == (22 * 11, True)
    assert any("SUBSET" in note for note in result["notes"])


def test_exported_windows_score_like_the_split(skeletons, tmp_path, command, scored):
    command("windows", data=skeletons, output_dir=tmp_path / "out")
    arrays = {name: tmp_path / "out" / f"{name}.npy" for name in ("observed", "targets")}
    exported = scored("motion", **arrays, labels=tmp_path / "out" / "labels.npz", unit="m")
    direct = scored("motion", data=skeletons)
    assert exported["metrics"] == pytest.approx(direct["metrics"], rel=1e-12)
    assert exported["by_label"]["action"]["2"] == pytest.approx(direct["by_label"]["action"]["2"], rel=1e-12)
    assert "not an empty folder" in command("windows", data=skeletons, output_dir=tmp_path / "out", status=2)


def test_download_verifies_and_unpacks(skeletons, tmp_path, serve, command):
    assert "Downloading" in command("download", data=tmp_path / "new", url=serve(archive_of(skeletons)))
    assert {p.name: p.read_bytes() for p in (tmp_path / "new" / "Skeleton").iterdir()} == {
        p.name: p.read_bytes() for p in skeletons.iterdir()
    }
    assert "verified" in command("download", data=tmp_path / "new", url=serve(b"", status=500))


@pytest.mark.parametrize("fault", ["cut off", "points outside", "whole zip", "404", "larger than", "missing"])
def test_a_bad_download_leaves_nothing(fault, skeletons, tmp_path, serve, command):
    whole, one = archive_of(skeletons), tmp_path / "one"
    one.mkdir()
    shutil.copy(skeletons / "a1_s1_t1_skeleton.mat", one)
    url = {
        "cut off": lambda: serve(whole[:1000], len(whole)),
        "points outside": lambda: serve(archive_of(skeletons, ["../outside.txt"])),
        "whole zip": lambda: serve(b"<html>Moved</html>"),
        "404": lambda: serve(b"", status=404),
        "larger than": lambda: serve(whole[:70000], 2**40),
        "missing": lambda: serve(archive_of(one)),
    }[fault]()
    assert fault in command("download", data=tmp_path / "new", url=url, status=2)
    assert not list((tmp_path / "new").iterdir())
    assert not (tmp_path / "outside.txt").exists()


def test_a_folder_without_recordings(tmp_path):
    with pytest.raises(InputError, match="holds no UTD-MHAD"):
        utd_mhad.read_split(tmp_path)
