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

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.data.windows import Signature
from mhad_jax.models import MotionModel
from mhad_jax.training.config import Augmentation, Optimiser
from mhad_jax.training.sampling import Pool, draw


class Progress(NamedTuple):
    """All that changes from step to step. A step's randomness depends only on the seed and its number.

    `rest` is what the optimiser leaves alone, though the model may change it, as batch norm does its averages.
    """

    weights: nnx.State
    rest: nnx.State
    optimiser: Any


class Anchor(NamedTuple):
    """EWC's penalty: the sum of `stiffness` times each weight's squared distance from `weights`."""

    weights: nnx.State
    stiffness: nnx.State


class Recipe(NamedTuple):
    """The static part of a step. `shares` says how many windows of a batch come from each pool."""

    definition: nnx.GraphDef
    signature: Signature
    optimiser: Optimiser
    augmentation: Augmentation
    shares: tuple[int, ...]
    placement: Placement

    def __hash__(self) -> int:
        return hash(self[1:])  # A model may hold a list or a dict, which only equality can look at.

    @property
    def transformation(self) -> optax.GradientTransformation:
        settings, steps = self.optimiser, max(self.optimiser.steps, 1)
        schedule = optax.warmup_cosine_decay_schedule(
            0, settings.learning_rate, int(settings.warmup_share * steps), steps
        )
        return optax.chain(
            optax.clip_by_global_norm(settings.gradient_clip), optax.adamw(schedule, weight_decay=settings.weight_decay)
        )

    def start(self, weights: nnx.State, rest: nnx.State) -> Progress:
        return Progress(weights, rest, self.transformation.init(weights))

    def loss(
        self, weights: nnx.State, rest: nnx.State, pools: tuple[Pool, ...], key: PRNGKeyArray
    ) -> tuple[Array, nnx.State]:
        """On a random batch; and `rest` as the model leaves it."""
        model_key, *keys = jax.random.split(key, 1 + len(pools))
        parts = [
            draw(pool, self.signature, size, self.augmentation, own)
            for pool, size, own in zip(pools, self.shares, keys, strict=True)
        ]
        batch = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
        if len(parts) > 1:  # A model may use only a slice of the batch, which must hold every pool.
            order = np.random.default_rng(0).permutation(sum(self.shares))
            batch = jax.tree.map(lambda leaf: leaf[order], batch)
        batch = lax.with_sharding_constraint(batch, self.placement.split)
        model = nnx.merge(self.definition, weights, rest, copy=True)
        loss = getattr(type(model), "loss", MotionModel.loss)(model, batch, model_key)
        if jnp.shape(loss):
            raise InputError(f"a model's `loss` must give one number; it gives shape {jnp.shape(loss)}")
        paths = {path for path, _ in nnx.to_flat_state(rest)}
        return loss, nnx.state(model, lambda path, _: path in paths)


def split_model(model: nnx.Module, trained: Any = nnx.Param) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
    """The model's structure in training mode, the weights that `trained` selects, and the rest."""
    copy = nnx.clone(model)
    copy.train()
    definition, weights, *rest = nnx.split(copy, trained, ...)
    return definition, weights, rest[0]


def in_evaluation_mode(model: nnx.Module) -> Any:
    """A copy without dropout, whose batch norm uses its running averages."""
    copy = nnx.clone(model)
    copy.eval()
    return copy


def run_steps(
    recipe: Recipe,
    progress: Progress,
    pools: tuple[Pool, ...],
    seed: int,
    steps: range,
    anchor: Anchor | None = None,
) -> tuple[Progress, float]:
    """Takes `steps`, data-parallel over the devices. Gives their mean loss; NaN if any weight is not finite."""
    arguments = jax.device_put((progress, pools, anchor), recipe.placement.replicated)
    progress, loss = _scan_steps(recipe, *arguments, seed, jnp.arange(steps.start, steps.stop))
    return progress, float(loss)


@functools.partial(jax.jit, static_argnames="recipe")
def _scan_steps(
    recipe: Recipe,
    progress: Progress,
    pools: tuple[Pool, ...],
    anchor: Anchor | None,
    seed: Array,
    steps: Array,
) -> tuple[Progress, Float[Array, ""]]:
    def objective(weights: nnx.State, rest: nnx.State, key: PRNGKeyArray) -> tuple[Array, nnx.State]:
        loss, rest = recipe.loss(weights, rest, pools, key)
        if anchor is not None:
            loss += optax.tree.sum(jax.tree.map(lambda w, old, k: k * jnp.square(w - old), weights, *anchor))
        return loss, rest

    def step(progress: Progress, number: Array) -> tuple[Progress, Array]:
        key = jax.random.fold_in(jax.random.key(seed), number)
        (loss, rest), gradients = jax.value_and_grad(objective, has_aux=True)(progress.weights, progress.rest, key)
        updates, state = recipe.transformation.update(gradients, progress.optimiser, progress.weights)
        return Progress(optax.apply_updates(progress.weights, updates), rest, state), loss

    progress, losses = lax.scan(step, progress, steps)
    progress = lax.with_sharding_constraint(progress, recipe.placement.replicated)
    return progress, jnp.where(jnp.isfinite(optax.tree.sum(progress.weights)), losses.mean(), jnp.nan)
