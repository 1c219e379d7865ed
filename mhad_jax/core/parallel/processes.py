"""Tying a worker process to the one that started it."""

import multiprocessing
import os
import signal
import threading


def follow_parent() -> None:
    """Call it first in a worker. The parent then answers Ctrl-C alone, and the worker ends with it, even by a kill."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
