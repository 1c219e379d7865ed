"""Scoring several large files on several cores. Parsing holds the interpreter lock, so threads would not do."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from mhad_jax.core.parallel.processes import follow_parent

_LEAST_BYTES, _MOST_WORKERS, _MEMORY_PER_BYTE = 2**26, 8, 8
_inherited: Callable[[str], Any]


def in_workers(score: Callable[[str], Any], paths: Mapping[str, Any]) -> Iterator[Any]:
    """`map(score, paths)`, in forks that inherit the labels. If one dies, the rest is scored here."""
    names, done = list(paths), 0
    if (count := _worker_count(paths)) > 1:
        with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (score,)) as pool:
            try:
                # The forks are made here, and inherit the block, so that only the parent answers Ctrl-C.
                unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                try:
                    jobs = [pool.submit(_score, name) for name in names]
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
                for job in jobs:  # Cancelling the rest, as `pool.map` would, races with the pool's own clearing up.
                    yield job.result()
                    done += 1
            except BrokenProcessPool:
                pass
            finally:
                for worker in multiprocessing.active_children():
                    worker.kill()
    yield from map(score, names[done:])


def _worker_count(paths: Mapping[str, Any]) -> int:
    import jax
    from jax._src.xla_bridge import backends_are_initialized

    # A fork has none of its parent's threads, and each would take its own share of a GPU.
    if sys.platform != "linux" or backends_are_initialized() or jax.config.values["jax_platforms"] != "cpu":
        return 1
    sizes = [Path(path).stat().st_size for path in paths.values() if path and os.path.isfile(path)]  # noqa: PTH113
    if len(sizes) < len(paths) or sum(sizes) < _LEAST_BYTES:
        return 1
    fitting = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (_MEMORY_PER_BYTE * max(sizes))
    return min(len(os.sched_getaffinity(0)), len(paths), fitting, _MOST_WORKERS)


def _start(score: Callable[[str], Any]) -> None:
    global _inherited
    _inherited = score
    follow_parent()


def _score(name: str) -> Any:
    return _inherited(name)
