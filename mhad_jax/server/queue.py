"""The thread that feeds the worker, and holds it to its limits."""

import contextlib
import logging
import multiprocessing
import shutil
import threading
import time
from typing import Any

import psutil

from mhad_jax.core.errors import InputError, printable
from mhad_jax.core.files import Stamp
from mhad_jax.core.limits import in_words
from mhad_jax.server import versions, worker
from mhad_jax.server.state import Limits, State

_log = logging.getLogger("mhad_jax.server")
_LOOK_SECONDS, _IDLE_SECONDS, _RETRY_SECONDS, _MOST_CRASHES = 0.02, 1.0, 3.0, 2


class _OverLimitError(Exception):
    """The worker has taken too long or too much memory."""


class Queue:
    """Only this thread writes scores, each with its version, so a submission is recorded once whatever is killed."""

    def __init__(self, state: State, manifest: str, limits: Limits) -> None:
        self._state, self._manifest, self._limits = state, manifest, limits
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._process: Any = None
        self._stamps: list[Stamp] = []

    def start(self) -> None:
        """Returns once the worker is warm, or raises what is wrong with the manifest."""
        self._state.recover()
        try:
            self._start_worker()
        except BaseException:
            self._stop_worker()
            raise
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        last_fault = None
        while not self._stopping.is_set():
            try:
                self._step()
                last_fault = None
            except Exception as error:
                if str(error) != last_fault and not self._stopping.is_set():
                    _log.error("scoring is paused, and nothing is lost: %s", printable(last_fault := str(error)))
                self._stop_worker()
                self._stopping.wait(_RETRY_SECONDS)
        self._stop_worker()

    def _step(self) -> None:
        if self._labels_changed():
            _log.warning("the manifest or the labels have changed; scores that depend on them are made again")
            self._stop_worker()
        if not (self._process and self._process.is_alive()):
            self._start_worker()
        self._wake.clear()
        if (job := self._state.claim()) is None:
            self._wake.wait(_IDLE_SECONDS)
            return
        verdict = self._verdict(job)
        if verdict is None or self._labels_changed():
            self._state.requeue(job, crashed=verdict is None and not self._stopping.is_set())
        elif verdict.public is not None:
            self._state.record_scores(job, verdict.public, verdict.private)
        elif verdict.reason:
            self._state.record_refusal(job, verdict.reason)
            _log.info("refused %s: %s", job["id"], printable(verdict.detail or verdict.reason))
        else:
            self._state.requeue(job)
            raise OSError(verdict.detail)

    def _verdict(self, job: Any) -> worker.Verdict | None:
        """None if the worker has died, which may not be the file's fault."""
        try:
            self._connection.send((job["test_set"], job["id"], str(self._state.file_of(job))))
            return self._receive(self._limits.seconds)
        except _OverLimitError as error:
            self._stop_worker()
            return worker.Verdict(reason=f"scoring it {error}")
        except EOFError, ConnectionError:
            self._stop_worker()
            is_last = job["crashes"] + 1 >= _MOST_CRASHES and not self._stopping.is_set()
            return worker.Verdict(reason="reading it stopped the scoring process twice") if is_last else None

    def _receive(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while not self._connection.poll(_LOOK_SECONDS):
            if self._stopping.is_set():
                raise EOFError
            if time.monotonic() > deadline:
                raise _OverLimitError(f"took longer than the limit of {seconds:g} s")
            with contextlib.suppress(psutil.Error):
                memory = psutil.Process(self._process.pid).memory_info()
                if memory.rss - getattr(memory, "shared", 0) > self._limits.memory_bytes:
                    raise _OverLimitError(
                        f"needed more than the limit of {in_words(self._limits.memory_bytes)} of memory"
                    )
        if isinstance(answer := self._connection.recv(), InputError):
            raise answer
        return answer

    def _start_worker(self) -> None:
        self._stop_worker()
        (scratch := self._state.folder / "scratch").mkdir(mode=0o700, exist_ok=True)
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=worker.work, args=(theirs, self._manifest, str(scratch)), daemon=True)
        self._process.start()
        theirs.close()
        try:
            loaded: worker.Loaded = self._receive(float("inf"))
            self._stamps = loaded.stamps
            if self._labels_changed():
                raise InputError("the manifest or the labels were changed while they were being read")
            self._connection.send(versions.adopt(self._state, loaded.title, loaded.test_sets, loaded.digests))
            self._receive(float("inf"))
        except _OverLimitError as error:
            raise InputError(f"reading the labels {error}; raise --memory_limit_mb") from None
        except EOFError, ConnectionError:
            raise InputError("the scoring process stopped while it was reading the labels") from None
        for warning in loaded.warnings:
            _log.warning("%s", printable(warning))

    def _stop_worker(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process, self._stamps = None, []
        shutil.rmtree(self._state.folder / "scratch", ignore_errors=True)

    def _labels_changed(self) -> bool:
        return any(Stamp.of(each.path) != each for each in self._stamps)
