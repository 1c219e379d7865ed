"""Fetching UTD-MHAD's skeleton archive."""

import http.client
import tempfile
import urllib.request
from pathlib import Path

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike, new_folder, staged_contents
from mhad_jax.core.progress import progress_bar
from mhad_jax.data import utd_mhad

OFFICIAL_URL = "https://personal.utdallas.edu/~kehtar/UTD-MAD/Skeleton.zip"
_TIMEOUT_SECONDS = 60


def download(data: PathLike, url: str = OFFICIAL_URL, *, progress: bool = False) -> Path:
    """Puts every recording, verified, in `data`/Skeleton. Nothing is written before all are verified."""
    folder, names = Path(data) / "Skeleton", list(utd_mhad.checksums())
    if any(folder.glob("*_skeleton.mat")):
        _, problems = utd_mhad.verified_contents(folder, names)
        if problems:
            raise InputError(f"{folder} is incomplete ({first_few(problems)}); move it away and download again")
        return folder
    with new_folder(folder), staged_contents(folder) as partial:
        for name, content in _verified(url, names, progress).items():
            (partial / name).write_bytes(content)
    return folder


def _verified(url: str, names: list[str], progress: bool) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "Skeleton.zip"
        archive.write_bytes(_fetch(url, progress))
        try:
            contents, problems = utd_mhad.verified_contents(archive, names)
        except InputError as error:
            raise InputError(str(error).replace(str(archive), url)) from error
    if problems:
        raise InputError(f"{url}: not the official recordings: {first_few(problems)}")
    return contents


def _fetch(url: str, progress: bool) -> bytearray:
    content = bytearray()
    with (
        blame(url, http.client.HTTPException, ValueError, problem="the download failed"),
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
    ):
        expected = int(response.headers.get("Content-Length", 0))
        with progress_bar(progress, total=expected or None, unit="B", desc="Downloading") as bar:
            while piece := response.read(2**16):
                content += piece
                bar.update(len(piece))
                if max(expected, len(content)) > limits.SKELETON_ARCHIVE_BYTES:
                    limit = limits.in_words(limits.SKELETON_ARCHIVE_BYTES)
                    raise InputError(f"{url}: larger than {limit}, so not the skeleton archive")
    if len(content) < expected:
        raise InputError(f"{url}: the download was cut off after {len(content)} of {expected} bytes; try again")
    return content
