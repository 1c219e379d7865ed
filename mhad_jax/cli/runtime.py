"""Starting JAX for a command: its compilation cache and, on a cluster, the other processes."""

import contextlib
import functools
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

lazy import jax

from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import check_writable
lazy from mhad_jax.cli.gpus import share_gpus

_CLUSTER_FLAGS = ("coordinator", "num_processes", "process_id")


def define_cluster(options: Options) -> None:
    options.switch("distributed", "Share the work between the processes of a Slurm, Open MPI or TPU pod job.")
    options.text("coordinator", "HOST:PORT of process 0, to share the work without a scheduler.")
    options.integer("num_processes", "With --coordinator: how many processes there are.", least=1)
    options.integer("process_id", "With --coordinator: this one's number, from 0.")
    options.integer("peer_timeout", "Seconds of silence after which another process counts as dead.", 30, least=5)


def start(options: Options, accelerators: Literal["yes", "if asked", "no"] = "yes") -> bool:
    """Returns whether this is one of several processes. `JAX_PLATFORMS` is how a user asks for accelerators."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take 75% of every GPU.
    with interrupts_deferred():  # One that comes while jaxlib's extensions load crashes the process.
        importlib.import_module("jax")

    _use_cache()
    manual = any(map(options.given, _CLUSTER_FLAGS))
    if not (manual or (options.given("distributed") and options.distributed)):
        if accelerators == "no" or (accelerators == "if asked" and not os.environ.get("JAX_PLATFORMS")):
            jax.config.update("jax_platforms", "cpu")
        return False
    settings = {}
    if manual:
        options.require(*_CLUSTER_FLAGS)
        settings = {
            "coordinator_address": options.coordinator,
            "coordinator_bind_address": options.coordinator,
            "num_processes": options.num_processes,
            "process_id": options.process_id,
            "cluster_detection_method": "deactivate",
        }
    try:
        timeout = options.peer_timeout
        jax.distributed.initialize(
            **settings,
            heartbeat_timeout_seconds=timeout,
            shutdown_timeout_seconds=timeout,
            initialization_timeout=4 * timeout,
        )
        share_gpus(4 * timeout)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the other processes: {error}") from error
    return True


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C takes effect once the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    usual = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if received:
            signal.raise_signal(signal.SIGINT)


def leave_cluster() -> None:
    """Once the shares are together, so that no process waits, and gives up, while process 0 writes."""
    if jax.distributed.is_initialized():
        jax.distributed.shutdown()


def is_writer() -> bool:
    return jax.process_index() == 0


@functools.cache
def _checked(folder: Path) -> Path | None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise InputError(f"other users can write to {folder}")
        check_writable(folder)
    except (OSError, InputError) as error:
        print(f"mhad-jax: running without a compilation cache: {error}", file=sys.stderr)
        return None
    return folder


def private_cache() -> Path | None:
    """Whoever can write to the cache can run code, so it is used only if it is private."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return None if home.startswith("~") else _checked(Path(home, "mhad_jax"))


def _use_cache() -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or not (folder := private_cache()):
        return
    # JAX compiles afresh when it cannot read or write an entry, so that is no news.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
