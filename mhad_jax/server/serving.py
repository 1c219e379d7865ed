"""Starting and stopping the server."""

import logging
import socket
from collections.abc import Callable

import filelock
import uvicorn

from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike
from mhad_jax.leaderboard import read_manifest
from mhad_jax.server.app import HEADERS, make_app
from mhad_jax.server.queue import Queue
from mhad_jax.server.state import Limits, State


def serve(
    manifest: str, folder: PathLike, host: str, port: int, limits: Limits, on_ready: Callable[[str], None]
) -> None:
    """Runs until it is interrupted. `on_ready` gets the address once submissions can be scored."""
    read_manifest(manifest)
    state = State(folder, create=True)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # A team's malformed form is no news.
    try:
        with filelock.FileLock(state.folder / "server.lock", blocking=False), _bound(host, port) as listener:
            queue = Queue(state, manifest, limits)
            queue.start()
            try:
                app = make_app(state, limits, queue.wake)
                settings = uvicorn.Config(
                    app, log_level="warning", headers=HEADERS, server_header=False, timeout_graceful_shutdown=5
                )
                listener.listen()
                on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
                uvicorn.Server(settings).run([listener])
            finally:
                queue.stop()
    except filelock.Timeout:
        raise InputError(f"another server is using {folder}") from None


def _bound(host: str, port: int) -> socket.socket:
    with blame(f"cannot listen on {host}, port {port}", OverflowError):
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        return listener
