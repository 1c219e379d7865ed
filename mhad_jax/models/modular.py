"""The modular network of "Improving Human Motion Prediction Through Continual Learning".

Yasar and Iqbal, 2021. The design is inferred from the paper's abstract and its first author's
later code, so no parity with its figures is claimed.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.data.windows import Signature
from mhad_jax.models.base import Batch, Count, Features, Frames, MotionModel, Scaling, Settings, Size, Weight
from mhad_jax.models.recurrent import GruEncoder
from mhad_jax.motion import mpjpe


class ModularConfig(Settings, tag="paper", tag_field="kind", frozen=True):
    width: Size = 256
    attention_heads: Count = 4
    head_width: Size = 16
    continuous_latents: Size = 32
    categories: Size = 27
    discriminator_width: Size = 64
    adversarial_weight: Weight = 0.001


class Modular(MotionModel):
    """An adversarial autoencoder: one discriminator holds each latent to its prior."""

    def __init__(self, config: ModularConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        self.adversarial_weight = config.adversarial_weight
        self.signature, self.scaling = signature, Scaling(signature)
        self.encoder = _Encoder(config, self.scaling.features, rngs)
        self.decoder = _Decoder(config, self.scaling.features, signature.target_frames, rngs)
        self.continuous_critic = _discriminator(config.continuous_latents, config, rngs)
        self.categorical_critic = _discriminator(config.categories, config, rngs)

    def __call__(self, observed: Frames) -> Frames:
        return self._predict(observed)[0]

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """Both sides of the game in one number: each side's terms have no gradient for the other's weights."""
        predictions, continuous, categorical = self._predict(batch.observed)
        normal_key, category_key = jax.random.split(key)
        count, categories = categorical.shape
        gaussian = jax.random.normal(normal_key, continuous.shape)
        one_hot = jax.nn.one_hot(jax.random.randint(category_key, (count,), 0, categories), categories)
        game = _game(self.continuous_critic, continuous, gaussian) + _game(
            self.categorical_critic, categorical, one_hot
        )
        return mpjpe(predictions, batch.targets).mean() + self.adversarial_weight * game

    def _predict(self, observed: Frames) -> tuple[Frames, Array, Array]:
        positions, velocities = self.scaling.poses(observed), self.scaling.steps(observed)
        accelerations = jnp.diff(velocities, axis=1, prepend=velocities[:, :1]).at[:, 1].set(0)
        memory, continuous, categorical = self.encoder(positions, velocities, accelerations)
        latents = jnp.concatenate([continuous, categorical], -1)
        poses = self.decoder(memory, latents, positions[:, -1], self.scaling.step_size)
        return self.scaling.frames_from_poses(poses, observed[:, -1:]), continuous, categorical


class _Encoder(nnx.Module):
    """A GRU each for position, velocity and acceleration, whose last states attend to each other."""

    def __init__(self, config: ModularConfig, features: int, rngs: nnx.Rngs) -> None:
        self.streams = nnx.List([GruEncoder(features, config.width, rngs) for _ in range(3)])
        self.attention = _Attention(config, rngs)
        self.fuse = nnx.Linear(config.width + self.attention.width, config.width, rngs=rngs)
        self.continuous = nnx.Linear(3 * config.width, config.continuous_latents, rngs=rngs)
        self.categorical = nnx.Linear(3 * config.width, config.categories, rngs=rngs)

    def __call__(self, *sequences: Features) -> tuple[Array, Array, Array]:
        """The fused streams, (N, 3, width), and the two latents."""
        states = jnp.stack([stream(each)[:, -1] for stream, each in zip(self.streams, sequences, strict=True)], 1)
        attended = self.attention(states, self.attention.remember(states))
        fused = states + jnp.tanh(self.fuse(jnp.concatenate([states, attended], -1)))
        summary = fused.reshape(len(fused), -1)
        return fused, self.continuous(summary), jax.nn.softmax(self.categorical(summary))


class _Decoder(nnx.Module):
    """A GRU that attends to the encoder's streams, is fed its own output, and predicts each frame's change."""

    def __init__(self, config: ModularConfig, features: int, frames: int, rngs: nnx.Rngs) -> None:
        self.frames = frames
        latents = config.continuous_latents + config.categories
        self.attention = _Attention(config, rngs)
        self.start = nnx.Linear(latents, config.width, rngs=rngs)
        self.cell = nnx.GRUCell(features + latents + self.attention.width, config.width, rngs=rngs)
        self.output = nnx.Linear(config.width, features, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, streams: Array, latents: Array, pose: Array, step_size: Array) -> Features:
        memory = self.attention.remember(streams)

        def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            state, pose = carry
            context = self.attention(state[:, None], memory)[:, 0]
            state = self.cell(state, jnp.concatenate([pose, latents, context], -1))[0]
            pose += step_size * self.output(state)
            return (state, pose), pose

        return lax.scan(step, (jnp.tanh(self.start(latents)), pose), length=self.frames)[1].swapaxes(0, 1)


class _Attention(nnx.Module):
    """Multi-head attention whose keys and values are projected once, not at every decoded frame."""

    def __init__(self, config: ModularConfig, rngs: nnx.Rngs) -> None:
        heads = config.attention_heads, config.head_width
        self.width = heads[0] * heads[1]
        self.query, self.key, self.value = (nnx.LinearGeneral(config.width, heads, rngs=rngs) for _ in range(3))

    def remember(self, states: Array) -> tuple[Array, Array]:
        return self.key(states), self.value(states)

    def __call__(self, states: Array, memory: tuple[Array, Array]) -> Array:
        return nnx.dot_product_attention(self.query(states), *memory).reshape(*states.shape[:2], self.width)


def _discriminator(features: int, config: ModularConfig, rngs: nnx.Rngs) -> nnx.Sequential:
    width = config.discriminator_width
    layers = (
        nnx.Linear(features, width, rngs=rngs),
        nnx.Linear(width, width, rngs=rngs),
        nnx.Linear(width, 1, rngs=rngs),
    )
    return nnx.Sequential(layers[0], nnx.leaky_relu, layers[1], nnx.leaky_relu, layers[2])


def _game(critic: nnx.Sequential, latents: Array, prior: Array) -> Array:
    def cross_entropy(logits: Array, is_prior: bool) -> Array:
        return optax.sigmoid_binary_cross_entropy(logits, jnp.full_like(logits, is_prior)).mean()

    definition, weights = nnx.split(critic)
    fooling = cross_entropy(nnx.merge(definition, lax.stop_gradient(weights))(latents), True)
    return fooling + cross_entropy(critic(prior), True) + cross_entropy(critic(lax.stop_gradient(latents)), False)
