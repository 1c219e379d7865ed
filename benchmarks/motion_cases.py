"""Motion scoring against memory bandwidth and NumPy."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks.processes import command_row, peak_megabytes
from benchmarks.timing import OURS, Row, for_scale, race
from mhad_jax import motion

SEQUENCE = (15, 20, 3)
_bare_sum = jax.jit(lambda a, b: a.sum() + b.sum())


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    for count in (1, 100_003) if quick else (1, 100, 10_007, 100_003, 1_000_003):
        yield from _batch(count, scratch, seed)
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


def _batch(count: int, scratch: Path, seed: int) -> Iterator[Row]:
    case, is_large = f"{count:,} sequences", count >= 100_000
    rng = np.random.default_rng(seed)
    predictions, targets = (rng.random((count, *SEQUENCE), np.float32) for _ in range(2))
    blocks = (np.square(predictions[i : i + 1000] - targets[i : i + 1000], dtype=float) for i in range(0, count, 1000))
    per_sequence = np.concatenate([block.mean((1, 2, 3)) for block in blocks])
    resident = jax.block_until_ready(jax.device_put((predictions, targets)))
    bare = {"bare sum": for_scale(_bare_sum, *resident)}
    checked = {"tolerance": 1e-5, "target": 0.85 if is_large else None}

    kernel = jax.jit(motion.mse)
    row = race("MSE kernel", case, {OURS: lambda: kernel(*resident)} | bare, expected=per_sequence, **checked)
    row.extra["GB/s"] = 2 * predictions.nbytes / row.warm_seconds[OURS] / 1e9
    if is_large and jax.default_backend() != "cpu":
        copying = race("copy", case, {OURS: for_scale(jax.jit(jax.numpy.negative), resident[0])})
        row.extra["share of copy bandwidth"] = copying.warm_seconds[OURS] / row.warm_seconds[OURS]
    yield row

    def evaluate(metric: str, *inputs: object) -> float:
        return motion.evaluate(*inputs, metrics=[metric]).metrics[metric]

    paths = scratch / "predictions.npy", scratch / "targets.npy"
    for path, array in zip(paths, (predictions, targets), strict=True):
        np.save(path, array)
    mapped = [np.load(path, mmap_mode="r") for path in paths]
    sources = {"device arrays": resident, "NumPy": (predictions, targets), "mapped .npy": mapped, ".npy paths": paths}
    for source, inputs in sources.items():
        ours = {OURS: lambda inputs=inputs: evaluate("mse", *inputs)}
        yield race(f"MSE evaluate, {source}", case, ours | bare, expected=per_sequence.mean(), **checked)
    flags = [f"--predictions={paths[0]}", f"--targets={paths[1]}"]
    if count == 100:
        yield command_row("motion, 100 sequences", ["motion", *flags], scratch)
    if is_large and (peak := peak_megabytes(f"from mhad_jax.cli.main import main; main({['motion', *flags]})")):
        yield Row(
            "motion command's memory",
            case,
            {},
            extra={"files, MB": 2e-6 * predictions.nbytes, "own peak, MB": peak["own"]},
        )
    if count > 200_000:  # NumPy's temporaries would not fit in memory.
        return

    recipes = {
        "mse": (lambda: np.square(predictions - targets).mean((1, 2, 3)), None),
        "mpjpe": (lambda: np.sqrt(np.square(predictions - targets).sum(-1)).mean((1, 2)), 8),
        "pa_mpjpe": (lambda: _numpy_pa_mpjpe(predictions, targets), 10),
    }
    for metric, (recipe, target) in recipes.items():
        options = {
            "tolerance": 1e-4,
            "target": target if is_large else None,
            "runs": 3 if is_large and target else None,
        }
        kernel = jax.jit(getattr(motion, metric))
        contenders = {OURS: lambda k=kernel: k(*resident), "NumPy": recipe}
        yield race(f"{metric} kernel against NumPy", case, contenders, **options)
        contenders = {OURS: lambda m=metric: evaluate(m, predictions, targets), "NumPy": lambda r=recipe: r().mean()}
        yield race(f"{metric} evaluate against NumPy", case, contenders, **options)
