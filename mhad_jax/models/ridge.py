"""A linear baseline, solved in closed form."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from mhad_jax.data.windows import Signature, Windows
from mhad_jax.models.base import Frames, MotionModel, Scaling, Settings, Weight


class RidgeConfig(Settings, tag="ridge", tag_field="kind", frozen=True):
    penalty: Weight = 0.3


class Ridge(MotionModel):
    """From the last pose and earlier frames' offsets from it, to future frames' offsets."""

    def __init__(self, config: RidgeConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        self.signature, self.penalty = signature, config.penalty
        self.scaling = Scaling(signature)
        sizes = signature.observed_frames * self.scaling.features, signature.target_frames * self.scaling.features
        self.decoder = nnx.Linear(*sizes, kernel_init=nnx.initializers.zeros, precision="highest", rngs=rngs)

    def __call__(self, observed: Frames) -> Frames:
        offsets = self.decoder(self._features(observed)).reshape(
            -1, self.signature.target_frames, self.scaling.features
        )
        return self.scaling.frames(offsets, observed[:, -1:])

    def fit_statistics(self, windows: Windows) -> None:
        super().fit_statistics(windows)
        observed, targets = jnp.asarray(windows.observed, float), jnp.asarray(windows.targets, float)
        inputs = np.asarray(self._features(observed), np.float64)
        outputs = np.asarray(self.scaling.offsets(targets, observed[:, -1:]), np.float64).reshape(len(inputs), -1)
        centred = inputs - inputs.mean(0)
        gram = centred.T @ centred / len(inputs) + max(self.penalty, 1e-9) * np.eye(inputs.shape[1])
        weights = np.linalg.solve(gram, centred.T @ outputs / len(inputs))
        bias = outputs.mean(0) - inputs.mean(0) @ weights
        nnx.update(self.decoder, {"kernel": jnp.asarray(weights, float), "bias": jnp.asarray(bias, float)})

    def _features(self, observed: Frames) -> Array:
        last = observed[:, -1:]
        parts = self.scaling.offsets(observed[:, :-1], last), self.scaling.poses(last)
        return jnp.concatenate(parts, 1).reshape(len(observed), -1)
