"""A training run in a workdir: logged, checkpointed and resumable."""

import dataclasses
import hashlib
import json
import math
import shutil
from collections.abc import Iterator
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
from mhad_jax.data import Dataset, Split, open_dataset
from mhad_jax.data.windows import cut_windows
from mhad_jax.models import OwnConfig, build_model
from mhad_jax.motion import MotionTask
from mhad_jax.training import checkpoints
from mhad_jax.training.attributes import only_numbers_change
from mhad_jax.training.checkpoints import Checkpoint
from mhad_jax.training.config import TrainConfig
from mhad_jax.training.description import Description, fingerprints
from mhad_jax.training.inference import prepared
from mhad_jax.training.loop import Progress, Recipe, in_evaluation_mode, run_steps, split_model
from mhad_jax.training.loss_curve import loss_curve
from mhad_jax.training.sampling import Pool

_LOG, _CURVE, _LOCK, _MARK = "metrics.jsonl", "loss.png", ".lock", ".mhad_jax_run"
_CHECKPOINTS_KEPT = 2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TrainingResult(Result):
    kind = "training"
    log: list[dict[str, Any]]


def train(
    data: Dataset | PathLike,
    workdir: PathLike,
    config: TrainConfig | None = None,
    *,
    model: nnx.Module | Checkpoint | None = None,
    validate: bool = False,
    allow_subset: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Trains on a data set's train split. Called again, it resumes; a finished run is left as it is.

    Args:
        model: One of your own, in the place of the config's. A copy is trained; `load_checkpoint` gives it. To go
            on from an earlier run, pass its `Checkpoint`, so that whom it has learnt from is remembered.
        validate: Leave the validation split out of training, and score it.
    """
    dataset, config = open_dataset(data), config or TrainConfig()
    if validate:
        held_out = dataset.subjects("validation")
        others = tuple(each for each in dataset.named(config.subjects) if each not in held_out)
        config = msgspec.structs.replace(config, subjects=others, validation_subjects=held_out)
    before = model.description if isinstance(model, Checkpoint) else None
    model = model.model if isinstance(model, Checkpoint) else model
    if before and (before.signature.skeleton, before.signature.frames) != (
        dataset.signature.skeleton,
        dataset.signature.frames,
    ):
        raise InputError("the checkpoint is for another skeleton or other window lengths than the data's")
    if model is not None:
        checkpoints.check_fits(model, dataset.signature)
        is_same = before and before.signature == dataset.signature
        config = msgspec.structs.replace(
            config, model=before.config.model if before and is_same else OwnConfig(name=type(model).__name__)
        )
    config = config.for_data(dataset)
    training, validation = (
        dataset.read_subjects(subjects, allow_subset=allow_subset)
        for subjects in (config.subjects, config.validation_subjects)
    )
    with _claimed(Path(workdir)):
        return _train(training, validation, Path(workdir), config, model, before, progress)


def _train(
    training: Split,
    validation: Split,
    workdir: Path,
    config: TrainConfig,
    own: nnx.Module | None,
    before: Description | None,
    progress: bool,
) -> TrainingResult:
    dataset, notes = training.dataset, list(dict.fromkeys(training.notes + validation.notes))
    # The start of a user's model is part of the run, as a seed is of ours.
    arrays = [each.frames for each in (*training.recordings, *validation.recordings)]
    arrays += [] if own is None else checkpoints.arrays_of(own).values()
    data = hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
    held_out = (
        dataclasses.replace(validation, name="validation").task(metrics=["mse"]) if validation.recordings else None
    )
    description = Description(
        config=config,
        step=0,
        data=data,
        notes=[note for note in notes if note.startswith("SUBSET")],
        dataset=dataset.name,
        signature=dataset.signature,
        trained_on=fingerprints(training.recordings),
    )
    if before:
        description = description.after(before)
    if held_out:
        description.check_unseen(held_out.split)
    checkpoint, remarks = _resume(workdir, description, own), list(notes)
    if checkpoint is None:
        model = build_model(config.model, dataset.signature, config.seed) if own is None else in_evaluation_mode(own)
        if hasattr(model, "fit_statistics") and not before:
            with only_numbers_change(model):
                model.fit_statistics(cut_windows(training.recordings, dataset.signature.frames))
        checkpoint = Checkpoint(model, description)
        if checkpoint.description.finished:
            checkpoint = _logged(checkpoint, 0, None, held_out)
            _store(checkpoint, workdir)
    elif checkpoint.description.finished:
        remarks.append(f"{workdir} already holds this run, finished; nothing was changed.")
    else:
        remarks.append(f"Resumed from step {checkpoint.description.step}.")
    if not checkpoint.description.finished:
        checkpoint = _optimise(checkpoint, Pool.of(dataset.signature, training.recordings), held_out, workdir, progress)

    log = checkpoint.description.log
    units = {"loss": "m", "validation_mse": "cm²", "validation_zero_velocity_mse": "cm²"}
    return TrainingResult(
        metrics={"steps": config.optimiser.steps, **{name: log[-1].get(name) for name in units}},
        units=units,
        settings=msgspec.to_builtins(config) | {"data": dataset.name, "recordings_too_short": training.too_short},
        devices=Placement.local().device_count,
        notes=remarks,
        log=log,
    )


def _optimise(
    checkpoint: Checkpoint, pool: Pool, held_out: MotionTask | None, workdir: Path, shown: bool
) -> Checkpoint:
    config, start = checkpoint.description.config, checkpoint.description.step
    total = config.optimiser.steps
    definition, weights, rest = split_model(checkpoint.model)
    recipe = Recipe(
        definition,
        checkpoint.description.signature,
        config.optimiser,
        config.augmentation,
        (config.optimiser.batch_size,),
        Placement.local(),
    )
    state = recipe.start(weights, rest)
    if checkpoint.optimiser:
        state = Progress(weights, rest, jax.tree.unflatten(jax.tree.structure(state.optimiser), checkpoint.optimiser))
    with progress_bar(shown, initial=start, total=total, unit=" steps", desc="Training") as bar:
        for first in range(start, total, config.log_every):
            steps = range(first, min(first + config.log_every, total))
            state, loss = run_steps(recipe, state, (pool,), config.seed, steps)
            if not math.isfinite(loss):
                kept = checkpoints.latest_checkpoint(workdir)
                raise InputError(
                    f"the loss became NaN between steps {steps.start} and {steps.stop}; "
                    + (f"the last good checkpoint is {kept}. " if kept else "")
                    + "Train again in a new workdir with a lower optimiser.learning_rate"
                )
            due = steps.stop == total or steps.stop // config.checkpoint_every > first // config.checkpoint_every
            optimiser = () if steps.stop == total else tuple(jax.tree.leaves(state.optimiser))
            model = in_evaluation_mode(nnx.merge(definition, state.weights, state.rest))
            checkpoint = Checkpoint(model, checkpoint.description, optimiser)
            checkpoint = _logged(checkpoint, steps.stop, loss, held_out if due else None)
            if due:
                _store(checkpoint, workdir)
            else:
                _write_log(checkpoint, workdir)
            bar.update(len(steps))
    return checkpoint


def _logged(checkpoint: Checkpoint, step: int, loss: float | None, held_out: MotionTask | None) -> Checkpoint:
    entry = {"step": step, "loss": loss}
    if held_out is not None:
        task, predictions = prepared(checkpoint, held_out)
        scores = task.score(predictions).metrics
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


def _resume(workdir: Path, start: Description, own: nnx.Module | None) -> Checkpoint | None:
    if (latest := checkpoints.latest_checkpoint(workdir)) is None:
        return None
    try:
        checkpoint = checkpoints.load_checkpoint(latest, own)
    except InputError as error:
        raise InputError(f"{error}; move it away to resume from the one before, or to start again") from error
    if any(getattr(checkpoint.description, name) != getattr(start, name) for name in ("config", "data", "signature")):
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
