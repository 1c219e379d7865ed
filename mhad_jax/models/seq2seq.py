"""A residual sequence-to-sequence GRU, after Martinez, Black and Romero (CVPR 2017)."""

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array

from mhad_jax.data.windows import Signature
from mhad_jax.models.base import Features, Frames, MotionModel, Scaling, Settings, Size
from mhad_jax.models.recurrent import GruEncoder


class Seq2SeqConfig(Settings, tag="seq2seq", tag_field="kind", frozen=True):
    width: Size = 256


class Seq2Seq(MotionModel):
    """The decoder is fed its own output, in training too, and predicts each frame's change."""

    def __init__(self, config: Seq2SeqConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        self.signature, self.scaling = signature, Scaling(signature)
        self.encoder = GruEncoder(2 * self.scaling.features, config.width, rngs)
        self.decoder = _Decoder(config.width, self.scaling.features, signature.target_frames, rngs)

    def __call__(self, observed: Frames) -> Frames:
        poses = self.scaling.poses(observed)
        state = self.encoder(jnp.concatenate([poses, self.scaling.steps(observed)], -1))[:, -1]
        return self.scaling.frames_from_poses(
            self.decoder(state, poses[:, -1], self.scaling.step_size), observed[:, -1:]
        )


class _Decoder(nnx.Module):
    def __init__(self, width: int, features: int, frames: int, rngs: nnx.Rngs) -> None:
        self.frames = frames
        self.cell = nnx.GRUCell(features, width, rngs=rngs)
        self.output = nnx.Linear(width, features, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, state: Array, pose: Array, step_size: Array) -> Features:
        def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            state = self.cell(*carry)[0]
            pose = carry[1] + step_size * self.output(state)
            return (state, pose), pose

        return lax.scan(step, (state, pose), length=self.frames)[1].swapaxes(0, 1)
