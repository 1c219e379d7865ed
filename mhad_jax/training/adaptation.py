"""Fine-tuning a trained model on one person."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import msgspec
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.data.windows import Recording
from mhad_jax.motion.inputs.slips import check_metres
from mhad_jax.training.checkpoints import Checkpoint
from mhad_jax.training.config import AdaptConfig
from mhad_jax.training.loop import Anchor, Recipe, run_steps, split_model
from mhad_jax.training.sampling import Pool

NEEDS_MEMORY = ("replay", "ewc")
_DECODER = nnx.All(nnx.Param, nnx.PathContains("decoder"))
_FISHER_BATCHES = 100
_STEPS_PER_CALL = 100


def adapt(
    checkpoint: Checkpoint,
    recordings: Sequence[Recording],
    config: AdaptConfig | None = None,
    memory: Sequence[Sequence[Recording]] = (),
) -> Checkpoint:
    """A new checkpoint, fine-tuned on `recordings`.

    `memory` is what replay and EWC must not forget, in groups that count equally: the training
    set, say, and each person adapted to before.
    """
    config = config or AdaptConfig()
    if config.strategy in NEEDS_MEMORY and not memory:
        raise InputError(f"the {config.strategy} strategy needs earlier recordings to remember; give --data")
    size = config.optimiser.batch_size
    definition, weights, fixed = split_model(checkpoint.model, _DECODER if config.strategy == "decoder" else nnx.Param)
    if not jax.tree.leaves(weights):
        raise InputError(f"the {config.strategy} strategy selects no weight; `decoder` needs a module of that name")
    for each in (*recordings, *(each for group in memory for each in group)):
        check_metres(each.frames, "a recording", "convert it, or state `unit` (--unit=cm or mm)")
    recipe = Recipe(definition, config.optimiser, config.augmentation, (size,), Placement.local())
    pools: tuple[Pool, ...] = (Pool.of(recordings),)
    anchor = None
    if config.strategy == "replay":
        replayed = int(config.replay_share * size)
        pools, recipe = (*pools, Pool.of(*memory)), recipe._replace(shares=(size - replayed, replayed))
    elif config.strategy == "ewc":
        fisher = _fisher(recipe, weights, fixed, Pool.of(*memory), config.seed)
        anchor = Anchor(weights, optax.tree.scale(config.ewc_weight / 2, fisher))

    state, total = recipe.start(weights), config.optimiser.steps
    for first in range(0, total, _STEPS_PER_CALL):
        steps = range(first, min(first + _STEPS_PER_CALL, total))
        state, loss = run_steps(recipe, state, fixed, pools, config.seed, steps, anchor)
        if not math.isfinite(loss):
            raise InputError("the loss became NaN; adapt with a lower optimiser.learning_rate")
    trust = 1 if config.strategy == "replay" else min(1, int(pools[0].length) / config.enough_windows)
    adapted = optax.incremental_update(state.weights, weights, trust)
    before = checkpoint.description
    subjects = {*before.adapted_to, *(each.subject for each in recordings if each.subject)}
    description = msgspec.structs.replace(
        before, adaptations=(*before.adaptations, config), adapted_to=tuple(sorted(subjects))
    )
    return Checkpoint(nnx.merge(definition, adapted, fixed), description)


@functools.partial(jax.jit, static_argnames="recipe")
def _fisher(recipe: Recipe, weights: nnx.State, fixed: nnx.State, pool: Pool, seed: Array) -> nnx.State:
    """The empirical Fisher information's diagonal, scaled to a mean of 1.

    Near a minimum a batch's squared gradient is its windows' mean squared gradient over their
    number, so batches estimate it at a fraction of the cost of single windows.
    """

    def add(total: nnx.State, key: Array) -> tuple[nnx.State, None]:
        gradients = jax.grad(recipe.loss)(weights, fixed, (pool,), key)
        return jax.tree.map(lambda so_far, gradient: so_far + jnp.square(gradient), total, gradients), None

    total, _ = lax.scan(add, optax.tree.zeros_like(weights), jax.random.split(jax.random.key(seed), _FISHER_BATCHES))
    return optax.tree.scale(optax.tree.size(total) / jnp.maximum(optax.tree.sum(total), 1e-30), total)
