"""A training run in a workdir: logged, checkpointed and resumable."""

import dataclasses
import hashlib
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import jax
import msgspec
from flax import nnx

from mhad_jax.core.errors import InputError, blame
from mhad_jax.core.files import PathLike, check_writable, remove_leftovers, staged, write_texts
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.progress import progress_bar
from mhad_jax.core.results import Result
from mhad_jax.data import utd_mhad
from mhad_jax.data.windows import Recording, Windows, cut_windows
from mhad_jax.models import build_model
from mhad_jax.training import checkpoints
from mhad_jax.training.checkpoints import Checkpoint, Description
from mhad_jax.training.config import TrainConfig
from mhad_jax.training.inference import score
from mhad_jax.training.loop import Progress, Recipe, run_steps, split_model
from mhad_jax.training.loss_curve import loss_curve
from mhad_jax.training.sampling import Pool

_LOG, _CURVE, _LOCK, _MARK = "metrics.jsonl", "loss.png", ".lock", ".mhad_jax_run"
_CHECKPOINTS_KEPT = 2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TrainingResult(Result):
    kind = "training"
    log: list[dict[str, Any]]


def train(
    data: PathLike,
    workdir: PathLike,
    config: TrainConfig | None = None,
    *,
    allow_subset: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Trains on UTD-MHAD's odd subjects. Called again, it resumes; a finished run is left as it is."""
    config = config or TrainConfig()
    training, validation = (
        utd_mhad.read_split(data, subjects, allow_subset=allow_subset)
        for subjects in (config.subjects, config.validation_subjects)
    )
    with _claimed(Path(workdir)):
        notes = training.notes + validation.notes
        return train_on(
            training.recordings, validation.recordings, Path(workdir), config, notes=notes, progress=progress
        )


def train_on(
    training: Sequence[Recording],
    validation: Sequence[Recording],
    workdir: Path,
    config: TrainConfig,
    *,
    notes: Sequence[str] = (),
    progress: bool = False,
) -> TrainingResult:
    """`train`, for recordings already read and a workdir that exists."""
    data = hashlib.sha256(b"".join(each.frames.tobytes() for each in (*training, *validation))).hexdigest()
    held_out = cut_windows(validation) if validation else None
    checkpoint, remarks = _resume(workdir, config, data), list(notes)
    if checkpoint is None:
        model = build_model(config.model, config.seed)
        model.fit_statistics(cut_windows(training))
        checkpoint = Checkpoint(model, Description(config=config, step=0, data=data, notes=list(notes)))
        if checkpoint.description.finished:
            checkpoint = _logged(checkpoint, 0, None, held_out)
            _store(checkpoint, workdir)
    elif checkpoint.description.finished:
        remarks.append(f"{workdir} already holds this run, finished; nothing was changed.")
    else:
        remarks.append(f"Resumed from step {checkpoint.description.step}.")
    if not checkpoint.description.finished:
        checkpoint = _optimise(checkpoint, Pool.of(training), held_out, workdir, progress)

    log = checkpoint.description.log
    units = {"loss": "m", "validation_mse": "cm²", "validation_zero_velocity_mse": "cm²"}
    return TrainingResult(
        metrics={"steps": config.optimiser.steps, **{name: log[-1].get(name) for name in units}},
        units=units,
        settings=msgspec.to_builtins(config),
        devices=Placement.local().device_count,
        notes=remarks,
        log=log,
    )


def _optimise(checkpoint: Checkpoint, pool: Pool, held_out: Windows | None, workdir: Path, shown: bool) -> Checkpoint:
    config, start = checkpoint.description.config, checkpoint.description.step
    total = config.optimiser.steps
    definition, weights, fixed = split_model(checkpoint.model)
    recipe = Recipe(
        definition, config.optimiser, config.augmentation, (config.optimiser.batch_size,), Placement.local()
    )
    state = recipe.start(weights)
    if checkpoint.optimiser:
        state = Progress(weights, jax.tree.unflatten(jax.tree.structure(state.optimiser), checkpoint.optimiser))
    with progress_bar(shown, initial=start, total=total, unit=" steps", desc="Training") as bar:
        for first in range(start, total, config.log_every):
            steps = range(first, min(first + config.log_every, total))
            state, loss = run_steps(recipe, state, fixed, (pool,), config.seed, steps)
            if not math.isfinite(loss):
                kept = checkpoints.latest_checkpoint(workdir)
                raise InputError(
                    f"the loss became NaN between steps {steps.start} and {steps.stop}; "
                    + (f"the last good checkpoint is {kept}. " if kept else "")
                    + "Train again in a new workdir with a lower optimiser.learning_rate"
                )
            due = steps.stop == total or steps.stop // config.checkpoint_every > first // config.checkpoint_every
            optimiser = () if steps.stop == total else tuple(jax.tree.leaves(state.optimiser))
            checkpoint = Checkpoint(nnx.merge(definition, state.weights, fixed), checkpoint.description, optimiser)
            checkpoint = _logged(checkpoint, steps.stop, loss, held_out if due else None)
            if due:
                _store(checkpoint, workdir)
            else:
                _write_log(checkpoint, workdir)
            bar.update(len(steps))
    return checkpoint


def _logged(checkpoint: Checkpoint, step: int, loss: float | None, held_out: Windows | None) -> Checkpoint:
    entry = {"step": step, "loss": loss}
    if held_out is not None:
        scores = score(checkpoint.model, held_out).metrics
        entry |= {f"validation_{name}": scores[name] for name in ("mse", "zero_velocity_mse")}
    log = [*checkpoint.description.log, entry]
    return dataclasses.replace(
        checkpoint, description=msgspec.structs.replace(checkpoint.description, step=step, log=log)
    )


def _write_log(checkpoint: Checkpoint, workdir: Path) -> None:
    write_texts({workdir / _LOG: "".join(json.dumps(entry) + "\n" for entry in checkpoint.description.log)})


def _store(checkpoint: Checkpoint, workdir: Path) -> None:
    """The checkpoint goes last, so that a finished run always has its whole log and curve."""
    _write_log(checkpoint, workdir)
    with staged(workdir / _CURVE) as scratch:
        scratch.write_bytes(loss_curve(checkpoint.description.log).png)
    checkpoints.save_checkpoint(checkpoint, checkpoints.step_folder(workdir, checkpoint.description.step))
    for old in checkpoints.step_folders(workdir)[: -1 if checkpoint.description.finished else -_CHECKPOINTS_KEPT]:
        shutil.rmtree(old)


def _resume(workdir: Path, config: TrainConfig, data: str) -> Checkpoint | None:
    if (latest := checkpoints.latest_checkpoint(workdir)) is None:
        return None
    try:
        checkpoint = checkpoints.load_checkpoint(latest)
    except InputError as error:
        raise InputError(f"{error}; move it away to resume from the one before, or to start again") from error
    if (checkpoint.description.config, checkpoint.description.data) != (config, data):
        raise InputError(f"{workdir} holds a run with other settings or data; repeat those, or choose a new workdir")
    return checkpoint


@contextmanager
def _claimed(workdir: Path) -> Iterator[None]:
    with blame(f"cannot use the workdir {workdir}"):
        workdir.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in workdir.iterdir()}
    if names and _MARK not in names and not checkpoints.step_folders(workdir):
        raise InputError(f"{workdir} holds other files; choose a new or empty workdir")
    check_writable(workdir)
    (workdir / _MARK).touch()
    try:
        with filelock.FileLock(workdir / _LOCK, blocking=False):
            remove_leftovers(workdir)
            yield
    except filelock.Timeout:
        raise InputError(f"another run is training in {workdir}") from None
