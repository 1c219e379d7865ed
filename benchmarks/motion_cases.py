"""Motion scoring against memory bandwidth and NumPy."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import pdist, squareform

from benchmarks.processes import command_row, has_room, peak_megabytes
from benchmarks.timing import ON_ACCELERATOR, OURS, Row, for_scale, race
from mhad_jax import motion

SEQUENCE = (15, 20, 3)
_BYTES_PER_SEQUENCE = 17_000  # Both arrays, on the host and on the device, with some to spare.
_bare_sum = jax.jit(lambda a, b: a.sum() + b.sum())


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    for count in (1, 100_003) if quick else (1, 100, 10_007, 100_003, 1_000_003):
        case = f"{count:,} sequence{'s' * (count > 1)}"
        if has_room(case, count * _BYTES_PER_SEQUENCE):
            yield from _batch(case, count, scratch, seed)
    if has_room("sampled futures", 6e9):
        yield from (_sampled(200 if quick else 2000, alike, seed) for alike in ((20,) if quick else (1, 20)))
    if real_data:
        yield command_row("motion, real UTD-MHAD", ["motion", f"--data={real_data / 'utd_mhad'}"], scratch)


def _numpy_pa_mpjpe(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    x, y = predictions - predictions.mean(2, keepdims=True), targets - targets.mean(2, keepdims=True)
    u, s, vt = np.linalg.svd(x.swapaxes(-1, -2) @ y)
    sign = np.sign(np.linalg.det(u @ vt))
    u[..., -1] *= sign[..., None]
    s[..., -1] *= sign
    scale = s.sum(-1) / np.square(x).sum((2, 3))
    return np.linalg.norm(x @ (u @ vt * scale[..., None, None]) - y, axis=-1).mean((1, 2))


_NUMPY_RECIPES = {
    "mse": (lambda x, y: np.square(x - y).mean((1, 2, 3)), None),
    "mpjpe": (lambda x, y: np.sqrt(np.square(x - y).sum(-1)).mean((1, 2)), 8),
    "pa_mpjpe": (_numpy_pa_mpjpe, 10),
}


def _batch(case: str, count: int, scratch: Path, seed: int) -> Iterator[Row]:
    is_large = count >= 100_000
    rng = np.random.default_rng(seed)
    arrays = [rng.random((count, *SEQUENCE), np.float32) for _ in range(2)]
    blocks = (np.square(arrays[0][i : i + 1000] - arrays[1][i : i + 1000], dtype=float) for i in range(0, count, 1000))
    expected = np.concatenate([block.mean((1, 2, 3)) for block in blocks])
    resident = jax.block_until_ready(jax.device_put(arrays))
    on_device = on_host = {"bare sum": for_scale(_bare_sum, *resident)}
    if ON_ACCELERATOR:
        # A copy reads and writes one array, which is as much traffic as reading two. Host arrays are bound by the bus.
        on_device = {"device copy": for_scale(jax.jit(jax.numpy.negative), resident[0])}
        on_host = {"upload": lambda: for_scale(jax.device_put, sources)()}
    target, sources = 0.85 if is_large else None, arrays

    def evaluating(source: str, inputs: list[Any], rival: dict[str, Any] = on_host) -> Row:
        ours = {OURS: lambda: _evaluate("mse", inputs)}
        # On an accelerator, the fixed cost of a call is more than its pass over this much memory.
        own_target = None if ON_ACCELERATOR and rival is on_device else target
        options = {"expected": expected.mean(), "tolerance": 1e-5, "target": own_target}
        return race(f"MSE evaluate, {source}", case, ours | rival, **options)

    kernel = jax.jit(motion.mse)
    ours = {OURS: lambda: kernel(*resident)}
    row = race("MSE kernel", case, ours | on_device, expected=expected, tolerance=1e-5, target=target)
    row.extra["GB/s"] = 2 * resident[0].nbytes / row.warm_seconds[OURS] / 1e9
    yield row
    yield evaluating("device arrays", resident, on_device)
    yield evaluating("NumPy", arrays)
    for title, mixed in {"JAX and NumPy": [resident[0], arrays[1]], "NumPy and JAX": [arrays[0], resident[1]]}.items():
        yield dataclasses.replace(evaluating(title, mixed), target=0.6 if is_large and not ON_ACCELERATOR else None)
    del mixed
    if count < 200_000:  # Beyond that, NumPy's temporaries would not fit in memory.
        yield from _against_numpy(case, arrays, resident, is_large)

    paths = [scratch / "predictions.npy", scratch / "targets.npy"]
    for path in paths:
        with path.open("wb") as file:
            np.save(file, arrays.pop(0))
            os.fsync(file.fileno())  # Otherwise the disk is still being written while the clock runs.
    sources = [np.load(path, mmap_mode="r") for path in paths]
    yield evaluating("mapped .npy", sources)
    yield evaluating(".npy paths", paths)
    command = ["motion", f"--predictions={paths[0]}", f"--targets={paths[1]}"]
    if count == 100:
        yield command_row("motion, 100 sequences", command, scratch)
    if is_large and (peak := peak_megabytes(f"from mhad_jax.cli.main import main; main({command})")):
        sizes = {"files, MB": 2e-6 * resident[0].nbytes, "own peak, MB": peak["own"]}
        yield Row("motion command's memory", case, {}, extra=sizes)


def _against_numpy(case: str, arrays: list[np.ndarray], resident: list[jax.Array], is_large: bool) -> Iterator[Row]:
    for metric, (recipe, target) in _NUMPY_RECIPES.items():
        options = {
            "tolerance": 1e-4,
            "target": target if is_large else None,
            "runs": 3 if is_large and target else None,
        }
        kernel = jax.jit(getattr(motion, metric))
        contenders = {OURS: lambda k=kernel: k(*resident), "NumPy": lambda r=recipe: r(*arrays)}
        yield race(f"{metric} kernel against NumPy", case, contenders, **options)
        contenders = {OURS: lambda m=metric: _evaluate(m, arrays), "NumPy": lambda r=recipe: r(*arrays).mean()}
        yield race(f"{metric} evaluate against NumPy", case, contenders, **options)


def _sampled(count: int, alike: int, seed: int) -> Row:
    """Human3.6M's sizes, with `alike` windows to each starting pose. The rival works on one window at a time."""
    rng, names = np.random.default_rng(seed), ["ade", "fde", "apd", "mmade", "mmfde"]
    starts = rng.standard_normal((count, 1, 16, 3), np.float32)[np.arange(count) // alike]
    observed = starts + 0.02 * rng.standard_normal((count, 2, 16, 3), np.float32)
    targets = observed[:, -1:] + (0.02 * rng.standard_normal((count, 100, 16, 3), np.float32)).cumsum(1)
    samples = rng.standard_normal((count, 50, 100, 16, 3), np.float32)
    samples *= 0.1
    samples += targets[:, None]

    def ours() -> list[float]:
        metrics = motion.evaluate(samples, targets, observed=observed, metrics=names, unit="m").metrics
        return [metrics[name] for name in names]

    def with_numpy() -> np.ndarray:
        last, futures, rows = observed[:, -1].reshape(count, -1), targets.reshape(count, 100, -1), []
        for window, is_near in enumerate(squareform(pdist(last)) < 0.5):
            own, near = samples[window].reshape(50, 100, -1), np.flatnonzero(is_near)
            distances = np.linalg.norm(own[None] - futures[near][:, None], axis=-1)
            ade, fde, at = distances.mean(-1).min(1), distances[..., -1].min(1), near.searchsorted(window)
            rows.append([ade[at], fde[at], pdist(own.reshape(50, -1)).mean(), ade.mean(), fde.mean()])
        return np.mean(rows, 0, np.float64)

    case = f"({count:,}, 50, 100, 16, 3), {alike} alike"
    return race("five sampled metrics", case, {OURS: ours, "NumPy": with_numpy}, tolerance=1e-5, target=5, runs=3)


def _evaluate(metric: str, inputs: list[Any]) -> float:
    return motion.evaluate(*inputs, metrics=[metric]).metrics[metric]
