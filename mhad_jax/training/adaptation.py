"""Fine-tuning a trained model on one person."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.data import Dataset, Recording, Signature, Split, open_dataset
from mhad_jax.io.arrays import to_numpy
from mhad_jax.motion.inputs.slips import check_metres
from mhad_jax.training.checkpoints import Checkpoint
from mhad_jax.training.config import AdaptConfig
from mhad_jax.training.description import fingerprints
from mhad_jax.training.inference import joint_order
from mhad_jax.training.loop import Anchor, Recipe, in_evaluation_mode, run_steps, split_model
from mhad_jax.training.sampling import Pool

NEEDS_MEMORY = ("replay", "ewc")
_DECODER = nnx.PathContains("decoder")
_FISHER_BATCHES = 100
_STEPS_PER_CALL = 100


def adapt(
    checkpoint: Checkpoint,
    recordings: Sequence[Recording],
    config: AdaptConfig | None = None,
    memory: Sequence[Sequence[Recording]] = (),
    *,
    data: Dataset | PathLike | None = None,
) -> Checkpoint:
    """A new checkpoint, fine-tuned on `recordings`.

    Args:
        memory: What replay and EWC must not forget, in groups that count equally: the training set, say, as
            `replay_memory` gives it, and each person adapted to before.
        data: The data set that all of these are from, if it is not the checkpoint's. Joints are matched by name.
    """
    config, before = (config or AdaptConfig()).or_else("all"), checkpoint.description
    memory = memory if config.strategy in NEEDS_MEMORY else ()
    if config.strategy in NEEDS_MEMORY and not memory:
        raise InputError(f"the {config.strategy} strategy needs earlier recordings to remember; give --data")
    signature, dataset = before.signature, None if data is None else open_dataset(data)
    order = joint_order(signature, dataset.signature if dataset else signature)
    new, *old = ([checked(each, signature, order) for each in group] for group in (recordings, *memory))
    size, trained = config.optimiser.batch_size, _DECODER if config.strategy == "decoder" else nnx.Everything()
    definition, weights, rest = split_model(checkpoint.model, nnx.All(nnx.Param, trained))
    if not jax.tree.leaves(weights):
        raise InputError(f"the {config.strategy} strategy selects no weight; `decoder` needs a module of that name")
    recipe = Recipe(definition, signature, config.optimiser, config.augmentation, (size,), Placement.local())
    pools: tuple[Pool, ...] = (Pool.of(signature, new),)
    anchor = None
    if config.strategy == "replay":
        replayed = int(config.replay_share * size)
        pools, recipe = (*pools, Pool.of(signature, *old)), recipe._replace(shares=(size - replayed, replayed))
    elif config.strategy == "ewc":
        fisher = _fisher(recipe, weights, rest, Pool.of(signature, *old), config.seed)
        anchor = Anchor(weights, optax.tree.scale(config.ewc_weight / 2, fisher))

    state, total = recipe.start(weights, rest), config.optimiser.steps
    for first in range(0, total, _STEPS_PER_CALL):
        steps = range(first, min(first + _STEPS_PER_CALL, total))
        state, loss = run_steps(recipe, state, pools, config.seed, steps, anchor)
        if not math.isfinite(loss):
            raise InputError("the loss became NaN; adapt with a lower optimiser.learning_rate")
    trust = 1 if config.strategy == "replay" else min(1, int(pools[0].length) / config.enough_windows)
    # Batch norm's averages go with the weights: frozen where those are, and moved as far.
    averages = (nnx.filter_state(each, nnx.All(nnx.BatchStat, trained)) for each in (state.rest, rest))
    moved = optax.incremental_update((state.weights, next(averages)), (weights, next(averages)), trust)
    model = in_evaluation_mode(nnx.merge(definition, moved[0], nnx.merge_state(rest, moved[1])))
    seen = [each for group in (recordings, *memory) for each in group]
    subjects = {each.subject for each in seen if each.subject and (not dataset or dataset.name == before.dataset)}
    description = msgspec.structs.replace(
        before,
        adaptations=(*before.adaptations, config),
        adapted_to=tuple(sorted({*before.adapted_to, *subjects} - set(before.config.subjects), key=str)),
        adapted_on=(*before.adapted_on, tuple(sorted(set(fingerprints(seen)) - set(before.trained_on)))),
    )
    return Checkpoint(model, description)


def replay_memory(checkpoint: Checkpoint, data: Dataset | PathLike, *, allow_subset: bool = False) -> Split:
    """The recordings that a checkpoint was trained on; or, of another data set than its own, the train split."""
    dataset, description = open_dataset(data), checkpoint.description
    subjects = description.config.subjects if dataset.name == description.dataset else dataset.subjects("train")
    return dataset.read_subjects(subjects, allow_subset=allow_subset)


def checked(recording: Recording, signature: Signature, order: Any = slice(None)) -> Recording:
    """With its joints in the given `order`."""
    if not isinstance(recording, Recording):
        raise InputError(f"recordings must each be a `data.Recording(frames)`; got {type(recording).__name__}")
    frames, joints = to_numpy(recording.frames, "a recording"), len(signature.skeleton)
    if frames.shape[1:] != (joints, 3) or not np.isfinite(frames).all():
        raise InputError(f"a recording needs finite frames of shape (frames, {joints}, 3); got {frames.shape}")
    if len(frames):
        check_metres(frames, "a recording", "convert it, or state `unit` (--unit=cm or mm)")
    return dataclasses.replace(recording, frames=frames[:, order])


@functools.partial(jax.jit, static_argnames="recipe")
def _fisher(recipe: Recipe, weights: nnx.State, rest: nnx.State, pool: Pool, seed: Array) -> nnx.State:
    """The empirical Fisher information's diagonal, scaled to a mean of 1.

    Near a minimum a batch's squared gradient is its windows' mean squared gradient over their
    number, so batches estimate it at a fraction of the cost of single windows.
    """

    def add(total: nnx.State, key: Array) -> tuple[nnx.State, None]:
        gradients, _ = jax.grad(recipe.loss, has_aux=True)(weights, rest, (pool,), key)
        return jax.tree.map(lambda so_far, gradient: so_far + jnp.square(gradient), total, gradients), None

    total, _ = lax.scan(add, optax.tree.zeros_like(weights), jax.random.split(jax.random.key(seed), _FISHER_BATCHES))
    return optax.tree.scale(optax.tree.size(total) / jnp.maximum(optax.tree.sum(total), 1e-30), total)
