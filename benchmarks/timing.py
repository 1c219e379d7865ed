"""Timing contenders side by side."""

import contextlib
import dataclasses
import gc
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.monitoring
import numpy as np

from mhad_jax.core.parallel.devices import accelerators

OURS = "mhad_jax"
ON_ACCELERATOR = bool(accelerators())
_LEAST_RUNS, _MOST_RUNS, _SECONDS_PER_ROW = 5, 41, 2.0
_compile_seconds: list[float] = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, duration, **_: (
        _compile_seconds.append(duration) if event.endswith("backend_compile_duration") else None
    )
)


@dataclasses.dataclass
class Row:
    """`ratio` is the fastest rival's warm time over ours; `target` is the least that it should be."""

    group: str
    case: str
    warm_seconds: dict[str, float]
    first_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    compile_seconds: float = 0.0
    target: float | None = None
    extra: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def rival(self) -> str | None:
        return min(
            (name for name in self.warm_seconds if name != OURS), key=self.warm_seconds.__getitem__, default=None
        )

    @property
    def ratio(self) -> float | None:
        return None if self.rival is None else self.warm_seconds[self.rival] / self.warm_seconds[OURS]


def race(
    group: str,
    case: str,
    contenders: dict[str, Callable[[], Any]],
    *,
    target: float | None = None,
    expected: Any = None,
    tolerance: float = 1e-12,
    runs: int | None = None,
) -> Row:
    """Checks the answers, then takes medians of interleaved runs.

    Every answer must equal `expected`, or else ours. A contender that computes something else
    for scale, such as a bare sum, returns None.
    """
    first, answers = {}, {}
    for name, run in contenders.items():
        _compile_seconds.clear()
        first[name], answers[name] = _timed(run)
        if name == OURS:
            compiling = sum(_compile_seconds)
    for name, answer in answers.items():
        if answer is not None:
            wanted = answers[OURS] if expected is None else expected
            np.testing.assert_allclose(answer, wanted, rtol=tolerance, err_msg=f"{group}, {case}: {name} disagrees")
    times: dict[str, list[float]] = {name: [] for name in contenders}
    started = time.perf_counter()
    gc.collect()
    for turn in range(runs or _MOST_RUNS):
        if not runs and turn >= _LEAST_RUNS and time.perf_counter() - started > _SECONDS_PER_ROW:
            break
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            times[name].append(_timed(contenders[name])[0])
    row = Row(group, case, {name: statistics.median(each) for name, each in times.items()}, first, compiling, target)
    print(
        f"{group}, {case}: " + ", ".join(f"{k} {1e3 * v:.2f} ms" for k, v in row.warm_seconds.items()), file=sys.stderr
    )
    return row


def compilations_during(run: Callable[[], Any]) -> int:
    _compile_seconds.clear()
    run()
    return len(_compile_seconds)


def for_scale(function: Callable[..., Any], *arguments: Any) -> Callable[[], None]:
    """A contender whose answer is not compared."""

    def run() -> None:
        jax.block_until_ready(function(*arguments))

    return run


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = jax.block_until_ready(run())
    return time.perf_counter() - started, answer


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Peers print their summaries, some from Rust."""
    sys.stdout.flush()
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
        os.close(nowhere)
