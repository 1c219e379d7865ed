"""The optimisation loop that training and adaptation share."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.core.parallel.devices import Placement
from mhad_jax.training.config import Augmentation, Optimiser
from mhad_jax.training.sampling import Pool, draw


class Progress(NamedTuple):
    """All that changes from step to step. A step's randomness depends only on the seed and its number."""

    weights: nnx.State
    optimiser: Any


class Anchor(NamedTuple):
    """EWC's penalty: the sum of `stiffness` times each weight's squared distance from `weights`."""

    weights: nnx.State
    stiffness: nnx.State


class Recipe(NamedTuple):
    """The static part of a step. `shares` says how many windows of a batch come from each pool."""

    definition: nnx.GraphDef
    optimiser: Optimiser
    augmentation: Augmentation
    shares: tuple[int, ...]
    placement: Placement

    @property
    def transformation(self) -> optax.GradientTransformation:
        settings, steps = self.optimiser, max(self.optimiser.steps, 1)
        schedule = optax.warmup_cosine_decay_schedule(
            0, settings.learning_rate, int(settings.warmup_share * steps), steps
        )
        return optax.chain(
            optax.clip_by_global_norm(settings.gradient_clip), optax.adamw(schedule, weight_decay=settings.weight_decay)
        )

    def start(self, weights: nnx.State) -> Progress:
        return Progress(weights, self.transformation.init(weights))

    def loss(self, weights: nnx.State, fixed: nnx.State, pools: tuple[Pool, ...], key: PRNGKeyArray) -> Array:
        model_key, *keys = jax.random.split(key, 1 + len(pools))
        parts = [
            draw(pool, size, self.augmentation, own) for pool, size, own in zip(pools, self.shares, keys, strict=True)
        ]
        batch = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
        if len(parts) > 1:  # A model may use only a slice of the batch, which must hold every pool.
            order = np.random.default_rng(0).permutation(sum(self.shares))
            batch = jax.tree.map(lambda leaf: leaf[order], batch)
        batch = lax.with_sharding_constraint(batch, self.placement.split)
        return nnx.merge(self.definition, weights, fixed).loss(batch, model_key)


def split_model(model: nnx.Module, trained: Any = nnx.Param) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
    """The model's structure, the weights that `trained` selects, and the rest."""
    definition, weights, *fixed = nnx.split(model, trained, ...)
    return definition, weights, fixed[0]


def run_steps(
    recipe: Recipe,
    progress: Progress,
    fixed: nnx.State,
    pools: tuple[Pool, ...],
    seed: int,
    steps: range,
    anchor: Anchor | None = None,
) -> tuple[Progress, float]:
    """Takes `steps`, data-parallel over the devices. Gives their mean loss; NaN if any weight is not finite."""
    arguments = jax.device_put((progress, fixed, pools, anchor), recipe.placement.replicated)
    progress, loss = _scan_steps(recipe, *arguments, seed, jnp.arange(steps.start, steps.stop))
    return progress, float(loss)


@functools.partial(jax.jit, static_argnames="recipe")
def _scan_steps(
    recipe: Recipe,
    progress: Progress,
    fixed: nnx.State,
    pools: tuple[Pool, ...],
    anchor: Anchor | None,
    seed: Array,
    steps: Array,
) -> tuple[Progress, Float[Array, ""]]:
    def objective(weights: nnx.State, key: PRNGKeyArray) -> Array:
        loss = recipe.loss(weights, fixed, pools, key)
        if anchor is None:
            return loss
        return loss + optax.tree.sum(jax.tree.map(lambda w, old, k: k * jnp.square(w - old), weights, *anchor))

    def step(progress: Progress, number: Array) -> tuple[Progress, Array]:
        loss, gradients = jax.value_and_grad(objective)(
            progress.weights, jax.random.fold_in(jax.random.key(seed), number)
        )
        updates, state = recipe.transformation.update(gradients, progress.optimiser, progress.weights)
        return Progress(optax.apply_updates(progress.weights, updates), state), loss

    progress, losses = lax.scan(step, progress, steps)
    progress = lax.with_sharding_constraint(progress, recipe.placement.replicated)
    return progress, jnp.where(jnp.isfinite(optax.tree.sum(progress.weights)), losses.mean(), jnp.nan)
