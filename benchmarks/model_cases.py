"""Training and inference speed of each model in configs/, on synthetic recordings."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import OURS, Row, for_scale, race
from mhad_jax import training
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.data.synthetic_motion import synthetic_recordings
from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.models import build_model
from mhad_jax.training.loop import Recipe, run_steps, split_model
from mhad_jax.training.sampling import Pool

CONFIGS = Path(__file__).parents[1] / "configs"
_STEPS = 20


def rows(scratch: Path, real_data: Path | None, quick: bool, seed: int) -> Iterator[Row]:
    recordings = synthetic_recordings((1, 3), actions=12, frames=72, seed=seed)
    windows, pool = UTD_MHAD.cut(recordings), Pool.of(UTD_MHAD.signature, recordings)
    for name in ("default",) if quick else ("default", "paper", "seq2seq", "ridge"):
        config = training.load_config(training.TrainConfig, CONFIGS / f"{name}.toml")
        model = build_model(config.model, UTD_MHAD.signature)
        model.fit_statistics(windows)
        if config.optimiser.steps:
            definition, weights, rest = split_model(model)
            recipe = Recipe(
                definition,
                UTD_MHAD.signature,
                config.optimiser,
                config.augmentation,
                (config.optimiser.batch_size,),
                Placement.local(),
            )
            step = for_scale(run_steps, recipe, recipe.start(weights, rest), (pool,), seed, range(_STEPS))
            row, seen = race(f"training, {_STEPS} steps", name, {OURS: step}), _STEPS * config.optimiser.batch_size
        else:
            row, seen = (
                race("training, closed form", name, {OURS: for_scale(model.fit_statistics, windows)}),
                len(windows),
            )
        row.extra["windows a second"] = seen / row.warm_seconds[OURS]
        yield row
        row = race(
            f"inference, {len(windows):,} windows", name, {OURS: for_scale(training.predict, model, windows.observed)}
        )
        row.extra["windows a second"] = len(windows) / row.warm_seconds[OURS]
        yield row
