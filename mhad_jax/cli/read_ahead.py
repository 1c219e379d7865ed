"""Parsing large files of detections on the other cores, from before JAX is imported.

Parsing holds the interpreter lock, so this takes processes. Whatever they cannot do is left to the usual reader, which
also words any fault.
"""

import collections
import contextlib
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any
lazy import multiprocessing

from mhad_jax.cli.runtime import interrupts_deferred
from mhad_jax.core.files import unchanged
lazy from mhad_jax.core.parallel.processes import follow_parent
lazy from mhad_jax.io.coco_detections import Parsed, columns_of, detection_records
lazy from mhad_jax.io.json_files import JsonFile

_LEAST_BYTES, _MOST_WORKERS, _MEMORY_PER_BYTE = 2**25, 8, 4
_FILES_AHEAD = 6  # About as many as one core parses while JAX starts.


class ReadAhead:
    """Columns come back through nameless scratch files: a pipe would stall while this process imports."""

    def __init__(self, pool: Any = None, scratch: Iterable[int] = (), threads: int = 1) -> None:
        self._pool, self._free, self._threads = pool, list(scratch), threads
        self._waiting: dict[str, None] = {}
        self._jobs: dict[str, tuple[futures.Future[None], int]] = {}

    def start(self, paths: Iterable[Any]) -> None:
        """Queues files, in the order in which they will be `opened`."""
        self._waiting |= dict.fromkeys(path for path in paths if _size(path) and path not in self._jobs)
        with contextlib.suppress(futures.BrokenExecutor):
            while self._waiting and self._free:
                path, scratch = next(iter(self._waiting)), self._free.pop()
                self._jobs[path] = self._pool.submit(_parse, path, scratch), scratch
                del self._waiting[path]

    def opened(self, path: Any) -> Any:
        """What `read_predictions` takes in the place of `path`."""
        if path not in self._jobs:
            self._waiting.pop(path, None)
            return path
        job, scratch = self._jobs.pop(path)
        if job.exception() is None:
            with open(scratch, "rb", closefd=False) as file:
                file.seek(0)
                path = Parsed(path, pickle.load(file))
        self._free.append(scratch)
        self.start(())
        return path

    def map(self, score: Callable[[str, Any], Any], names: list[str], paths: list[Any]) -> Iterator[Any]:
        """A `Mapper`. Resampling mostly frees the interpreter lock, so threads serve for that."""
        self.start(paths)
        if self._threads == 1 or self._jobs.keys().isdisjoint(paths):
            yield from map(score, names, map(self.opened, paths), strict=True)
            return
        threads, running = futures.ThreadPoolExecutor(self._threads), collections.deque[futures.Future[Any]]()
        for name, path in zip(names, paths, strict=True):
            running.append(threads.submit(score, name, self.opened(path)))
            if len(running) == self._threads:
                yield running.popleft().result()
        yield from (each.result() for each in running)


@contextlib.contextmanager
def read_ahead(paths: Iterable[Any], *, in_threads: bool = False) -> Iterator[ReadAhead]:
    """Enter it before importing JAX. It takes workers only if `paths` repay them."""
    if not (count := _worker_count(list(filter(None, map(_size, paths))))):
        yield ReadAhead()
        return
    with contextlib.ExitStack() as stack:
        try:
            scratch = [stack.enter_context(tempfile.TemporaryFile()).fileno() for _ in range(count + _FILES_AHEAD)]
            pool = stack.enter_context(
                futures.ProcessPoolExecutor(count, multiprocessing.get_context("fork"), follow_parent)
            )
            with interrupts_deferred():  # This forks, and only the parent is to answer Ctrl-C.
                pool.submit(int)
            for worker in multiprocessing.active_children():
                stack.callback(worker.kill)
            ahead = ReadAhead(pool, scratch, count if in_threads else 1)
        except OSError, NotImplementedError:  # Some sandboxes have no scratch folder, or no semaphores.
            ahead = ReadAhead()
        yield ahead


def _size(path: Any) -> int:
    """0 for anything but a file of JSON. A pipe can be read only once."""
    is_json = isinstance(path, str) and Path(path).suffix.lower() not in (".npz", ".npy", ".mat")
    return os.path.getsize(path) if is_json and os.path.isfile(path) else 0  # noqa: PTH113, PTH202


def _worker_count(sizes: list[int]) -> int:
    # A fork has none of its parent's threads, and JAX has some.
    if sys.platform != "linux" or "jax" in sys.modules or sum(sizes) < _LEAST_BYTES:
        return 0
    cores = len(os.sched_getaffinity(0))
    fitting = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (_MEMORY_PER_BYTE * max(sizes))
    return min(cores, len(sizes), fitting, _MOST_WORKERS) if cores > 1 else 0


def _parse(path: str, scratch: int) -> None:
    signal.signal(signal.SIGBUS, signal.SIG_DFL)  # If the file is cut short, the parent will say so.
    with unchanged(path), open(scratch, "wb", closefd=False) as file:
        file.seek(0)
        pickle.dump(columns_of(detection_records(JsonFile(path)), path), file, pickle.HIGHEST_PROTOCOL)
