"""Running a model on any number of windows, and scoring it."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, aligned, map_rows
from mhad_jax.data import Dataset, Signature, open_dataset
from mhad_jax.data.dataset import SplitTask
from mhad_jax.motion import MotionResult, MotionTask
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, check_small_unit, state_unit
from mhad_jax.motion.inputs.units import prediction_scale
from mhad_jax.training.checkpoints import Checkpoint
from mhad_jax.training.loop import in_evaluation_mode

_FEW_WINDOWS, _WINDOWS_PER_TILE, _MOST_SAMPLES = 128, 1024, 1000


def predict(
    model: Checkpoint | nnx.Module,
    observed: Any,
    *,
    unit: str | None = None,
    layout: str | None = None,
    data: Dataset | PathLike | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The (N, T, K, 3) frames that follow `observed`, an array or a file's path.

    Args:
        model: A checkpoint or a built-in model, which takes as many last frames as it was trained on; or any other
            module, which gets them all.
        unit: That of `observed`, and so of the predictions: by default the `data`'s, or else metres.
        data: The data set that the frames are from, if it is not the model's. Joints are matched by name, and the
            predictions come in its order and length.
        samples, seed: How many futures to draw, as (N, samples, T, K, 3), from a model that can.
    """
    module = model.model if isinstance(model, Checkpoint) else model
    own: Any = model.description.signature if isinstance(model, Checkpoint) else getattr(model, "signature", None)
    dataset = None if data is None else open_dataset(data)
    theirs: Any = dataset.signature if dataset else own
    own, unit = own or theirs, unit or (dataset.unit if dataset else None)
    if samples is not None and not (hasattr(module, "sample") and 1 <= samples <= _MOST_SAMPLES):
        raise InputError(
            "`samples` must be from 1 to 1,000, and needs a model that has `sample`, as configs/sampler.toml's"
        )
    given = Sequences.of(observed, "observed", layout, like=own and (len(own.skeleton), 3))
    frames, order = (own.observed_frames, joint_order(own, theirs)) if own else (given.shape[1], slice(None))
    if own and (given.shape[1] < frames or given.shape[2:] != (len(own.skeleton), 3)):
        raise InputError(
            f"{given.name}: the model needs shape (N, {frames} or more, {len(own.skeleton)}, 3); got {given.shape}"
        )
    given.check_finite(slice(-frames, None))
    if unit is None:
        check_metres(given.array[:, -1], given.name, state_unit("unit"))
    scale, placement = prediction_scale("m", unit), Placement.local()
    check_small_unit(given.array[:, -1], given.name, unit)
    definition, state = nnx.split(in_evaluation_mode(module))
    rows = Rows(given.array[:, -frames:][:, :, order], dtype=np.dtype(np.float32), scale=scale)
    tile = _FEW_WINDOWS if len(rows) <= 4 * _FEW_WINDOWS or samples else _WINDOWS_PER_TILE
    with placement.active(float64=False):
        shared = definition, jax.device_put(state, placement.replicated), seed, samples
        predictions = map_rows(
            _predict, [rows, Rows(np.arange(len(rows), dtype=np.int32))], placement, *shared, tile=tile
        )
    given.check_unchanged()
    if theirs and theirs != own:
        predictions = predictions[..., : theirs.target_frames, theirs.skeleton.order_in(own.skeleton), :]
    return aligned(predictions if scale == 1 else predictions / np.float32(scale))


def joint_order(model: Signature, data: Signature) -> Any:
    """Where the model's joints are among the data's. Data that does not fit it is refused."""
    if model.observed_frames > data.observed_frames or model.target_frames < data.target_frames:
        raise InputError(
            f"the model predicts {model.target_frames} frames from {model.observed_frames}, but the data needs "
            f"{data.target_frames} from {data.observed_frames}"
        )
    if model.frame_rate and data.frame_rate and model.frame_rate != data.frame_rate:
        raise InputError(f"the model is for {model.frame_rate:g} frames a second, but the data has {data.frame_rate:g}")
    if model.skeleton.up != data.skeleton.up:
        raise InputError(f"the model has {model.skeleton.up} up, but the data has {data.skeleton.up}")
    return slice(None) if model.skeleton == data.skeleton else model.skeleton.order_in(data.skeleton)


def evaluate(
    checkpoint: Checkpoint, data: Dataset | PathLike, split: str = "test", *, seed: int = 0, **options: Any
) -> MotionResult:
    """Scores a checkpoint on a split, and refuses to test it on what it has learnt from.

    `options` are those of `motion.evaluate`, `samples` as in `predict`, and `subjects` and `allow_subset`.
    """
    reading = {name: options.pop(name) for name in ("subjects", "allow_subset") if name in options}
    task, predictions = prepared(checkpoint, open_dataset(data).read(split, **reading).task(**options), seed)
    return task.score(predictions)


def prepared(checkpoint: Checkpoint, task: MotionTask, seed: int = 0) -> tuple[MotionTask, Sequences]:
    """The task, with the checkpoint's notes, and its predictions for it."""
    if not isinstance(checkpoint, Checkpoint) or task.observed is None:
        raise InputError("scoring a model needs a Checkpoint, and the `observed` frames (--observed)")
    description, split = checkpoint.description, task.split if isinstance(task, SplitTask) else None
    remarks = description.check_unseen(split) if split else description.check_labels(task.plan.labels)
    notes = (*task.notes, *description.notes, *remarks)
    unit = task.options.get("unit")
    predictions = predict(
        checkpoint, task.observed, unit=unit, data=split.dataset if split else None, samples=task.samples, seed=seed
    )
    # A model that is merely bad must not be taken for one in another unit.
    task = dataclasses.replace(task, notes=notes, options={**task.options, "prediction_unit": unit})
    return task, Sequences.of(predictions, "the model's predictions", "NSTKD" if task.samples else "NTKD")


@functools.partial(jax.jit, static_argnames="samples")
def _predict(
    observed: Array, rows: Array, definition: nnx.GraphDef, state: nnx.State, seed: Array, samples: int | None
) -> Array:
    with jax.default_matmul_precision("highest"):
        model = nnx.merge(definition, state, copy=True)
        if samples is None:
            return model(observed)
        return model.sample(observed, jax.random.fold_in(jax.random.key(seed), rows[0]), samples)
