"""The default model: an ensemble of residual MLPs between DCT coefficients of past and future motion."""

from typing import Annotated

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.data.windows import OBSERVED_FRAMES, TARGET_FRAMES
from mhad_jax.models.base import FEATURES, Count, Frames, MotionModel, Rate, Scaling, Settings, Size
from mhad_jax.motion import mpjpe

Coefficients = Annotated[int, msgspec.Meta(ge=1, le=15)]
# Inputs a third the size of the hidden state let the first layers start close to linear.
_INPUT_GAIN = 0.3


class DctMlpConfig(Settings, tag="dct_mlp", tag_field="kind", frozen=True):
    members: Count = 3
    width: Size = 256
    layers: Count = 6
    input_coefficients: Coefficients = 6
    output_coefficients: Coefficients = 6
    input_dropout: Rate = 0.1


class DctMlp(MotionModel):
    """Members train on separate shares of each batch, and their predictions are averaged."""

    def __init__(self, config: DctMlpConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.scaling = Scaling()
        features, outputs = (config.input_coefficients + 2) * FEATURES, config.output_coefficients * FEATURES
        early = config.layers // 2
        self.encoder = nnx.List(
            [
                nnx.Sequential(nnx.Linear(features, config.width, rngs=rngs), *_blocks(early, config.width, rngs))
                for _ in range(config.members)
            ]
        )
        self.decoder = nnx.List(
            [
                nnx.Sequential(
                    *_blocks(config.layers - early, config.width, rngs),
                    jax.nn.standardize,
                    nnx.Linear(config.width, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs),
                )
                for _ in range(config.members)
            ]
        )

    def __call__(self, observed: Frames, key: PRNGKeyArray | None = None) -> Frames:
        features = self._features(observed, key)
        coefficients = [decoder(encoder(features)) for encoder, decoder in zip(self.encoder, self.decoder, strict=True)]
        return self._frames(jnp.stack(coefficients).mean(0), observed)

    def loss(self, observed: Frames, targets: Frames, key: PRNGKeyArray) -> Float[Array, ""]:
        shares = jnp.array_split(self._features(observed, key), self.config.members)
        coefficients = [
            decoder(encoder(x)) for encoder, decoder, x in zip(self.encoder, self.decoder, shares, strict=True)
        ]
        return mpjpe(self._frames(jnp.concatenate(coefficients), observed), targets).mean()

    def _features(self, observed: Frames, key: PRNGKeyArray | None) -> Array:
        last, basis = observed[:, -1:], _dct(OBSERVED_FRAMES, self.config.input_coefficients)
        history = jnp.einsum("ct,ntf->ncf", basis, self.scaling.offsets(observed, last))
        parts = history, self.scaling.poses(last), self.scaling.steps(observed[:, -2:])[:, 1:]
        features = _INPUT_GAIN * jnp.concatenate(parts, 1).reshape(len(observed), -1)
        if key is None or not (rate := self.config.input_dropout):
            return features
        return jnp.where(jax.random.bernoulli(key, rate, features.shape), 0, features / (1 - rate))

    def _frames(self, coefficients: Array, observed: Frames) -> Frames:
        basis = _dct(TARGET_FRAMES, self.config.output_coefficients)
        offsets = jnp.einsum("ct,ncf->ntf", basis, coefficients.reshape(len(observed), len(basis), FEATURES))
        return self.scaling.frames(offsets, observed[:, -1:])


class _Block(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.linear = nnx.Linear(width, width, rngs=rngs)

    def __call__(self, hidden: Array) -> Array:
        return hidden + jax.nn.gelu(self.linear(jax.nn.standardize(hidden)))


def _blocks(count: int, width: int, rngs: nnx.Rngs) -> list[_Block]:
    return [_Block(width, rngs) for _ in range(count)]


def _dct(frames: int, coefficients: int) -> np.ndarray:
    """The first rows of the orthonormal DCT-II."""
    basis = np.cos(np.pi * np.arange(coefficients)[:, None] * (np.arange(frames) + 0.5) / frames)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)
