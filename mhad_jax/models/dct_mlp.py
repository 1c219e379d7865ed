"""A residual MLP between DCT coefficients of past and future motion."""

from typing import Annotated

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.data.windows import Signature
from mhad_jax.models.base import (
    Batch,
    Count,
    Frames,
    MotionModel,
    Rate,
    Scaling,
    Settings,
    Size,
    Weight,
    flat,
)
from mhad_jax.motion import mpjpe

Coefficients = Annotated[int, msgspec.Meta(ge=1, le=256)]
# Brings the scaled inputs, whose tails are long, to about the size of the bones' unit vectors.
_INPUT_GAIN = 0.3
_SHORTEST_BONE_METRES = 0.01


class DctMlpConfig(Settings, frozen=True):
    """`action_weight` weighs a side task in training: naming the action. Prediction needs no label."""

    width: Size = 384
    layers: Count = 6
    input_coefficients: Coefficients = 6
    output_coefficients: Coefficients = 6
    input_dropout: Rate = 0.05
    dropout: Rate = 0.1
    action_weight: Weight = 0.005


class DctMlp(MotionModel):
    """The first half of the layers count as the encoder, and the rest as the decoder."""

    def __init__(self, config: DctMlpConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        self.config, self.signature, self.scaling = config, signature, Scaling(signature)
        self.coefficients = tuple(
            map(min, (config.input_coefficients, config.output_coefficients), signature.frames, strict=True)
        )
        width, features = config.width, self.scaling.features
        layers = [nnx.Linear(width, width, rngs=rngs) for _ in range(config.layers)]
        embed = nnx.Linear((self.coefficients[0] + 3) * features, width, rngs=rngs)
        outputs = self.coefficients[1] * features + max(1, len(signature.actions))
        project = nnx.Linear(width, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.encoder = nnx.List([embed, *layers[: config.layers // 2]])
        self.decoder = nnx.List([*layers[config.layers // 2 :], project])

    def __call__(self, observed: Frames) -> Frames:
        return self.frames(self.outputs(self.hidden(observed, None))[0], observed)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.loss_from(self.hidden(batch.observed, key), batch)

    def loss_from(self, hidden: Array, batch: Batch) -> Float[Array, ""]:
        coefficients, logits = self.outputs(hidden)
        # An unknown action, 0, has no class and so adds nothing.
        naming = optax.softmax_cross_entropy(logits, jax.nn.one_hot(batch.actions - 1, logits.shape[1])).mean()
        distance = mpjpe(self.frames(coefficients, batch.observed), batch.targets).mean()
        return distance + self.config.action_weight * naming

    def hidden(self, observed: Frames, key: PRNGKeyArray | None) -> Array:
        """What the last layer sees. With a `key`, under dropout."""
        embed, *layers, _ = *self.encoder, *self.decoder
        first, *keys = [None] * (len(layers) + 1) if key is None else jax.random.split(key, len(layers) + 1)
        hidden = embed(_dropout(self._features(observed), self.config.input_dropout, first))
        for layer, own in zip(layers, keys, strict=True):
            hidden += _dropout(jax.nn.gelu(layer(jax.nn.standardize(hidden))), self.config.dropout, own)
        return jax.nn.standardize(hidden)

    def outputs(self, hidden: Array) -> list[Array]:
        """The future's coefficients, and the action's logits."""
        return jnp.split(self.decoder[-1](hidden), [self.coefficients[1] * self.scaling.features], 1)

    def _features(self, observed: Frames) -> Array:
        last, basis = observed[:, -1:], _dct(self.signature.observed_frames, self.coefficients[0])
        history = jnp.einsum("ct,ntf->ncf", basis, self.scaling.offsets(observed, last), precision="highest")
        scaled = history, self.scaling.poses(last), self.scaling.steps(observed[:, -2:])[:, 1:]
        bones = last - last[:, :, self.signature.skeleton.stems]
        directions = bones * jax.lax.rsqrt(jnp.square(bones).sum(-1, keepdims=True) + _SHORTEST_BONE_METRES**2)
        return jnp.concatenate([_INPUT_GAIN * jnp.concatenate(scaled, 1), flat(directions)], 1).reshape(len(last), -1)

    def frames(self, coefficients: Array, observed: Frames) -> Frames:
        basis = _dct(self.signature.target_frames, self.coefficients[1])
        coefficients = coefficients.reshape(len(observed), len(basis), self.scaling.features)
        offsets = jnp.einsum("ct,ncf->ntf", basis, coefficients, precision="highest")
        return self.scaling.frames(offsets, observed[:, -1:])


def _dropout(values: Array, rate: float, key: PRNGKeyArray | None) -> Array:
    """Takes four draws from each random word; on CPU the random bits would otherwise cost as much as the layer."""
    dropped = int(rate * 256)
    if key is None or not dropped:
        return values
    words = jax.random.bits(key, (len(values), -(-values.shape[1] // 4)), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(len(values), -1)[:, : values.shape[1]]
    return jnp.where(draws < dropped, 0, values * (256 / (256 - dropped)))


def _dct(frames: int, coefficients: int) -> np.ndarray:
    """The first rows of the orthonormal DCT-II."""
    basis = np.cos(np.pi * np.arange(coefficients)[:, None] * (np.arange(frames) + 0.5) / frames)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)
