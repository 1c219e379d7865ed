"""A model of several futures: the DCT MLP with a head for each, of which only the best learns from a window."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.data.windows import Signature
from mhad_jax.models.base import Batch, Count, Frames, Settings, Weight
from mhad_jax.models.dct_mlp import DctMlp, DctMlpConfig
from mhad_jax.motion import ade


class SamplerConfig(Settings, tag="sampler", tag_field="kind", frozen=True):
    """`best_weight` weighs the error of the best of the `hypotheses` against that of the single prediction."""

    hypotheses: Count = 10
    best_weight: Weight = 1.0
    mlp: DctMlpConfig = DctMlpConfig()


class Sampler(DctMlp):
    """Called, it gives one future as any model does."""

    def __init__(self, config: SamplerConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        super().__init__(config.mlp, signature, rngs)
        self.hypotheses, self.best_weight = config.hypotheses, config.best_weight
        outputs = config.hypotheses * self.coefficients[1] * self.scaling.features
        start = nnx.initializers.normal(0.002)
        self.heads = nnx.Dict(decoder=nnx.Linear(config.mlp.width, outputs, kernel_init=start, rngs=rngs))

    def sample(self, observed: Frames, key: PRNGKeyArray, count: int) -> Float[Array, "N S T K 3"]:
        """Its hypotheses, in a fixed order. If more are asked for, they come again under random dropout."""
        keys = [None, *jax.random.split(key, (count - 1) // self.hypotheses)]
        return jnp.concatenate([self._futures(self.hidden(observed, own), observed) for own in keys], 1)[:, :count]

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        hidden = self.hidden(batch.observed, key)
        best = ade(self._futures(hidden, batch.observed), batch.targets).mean()
        return self.loss_from(hidden, batch) + self.best_weight * best

    def _futures(self, hidden: Array, observed: Frames) -> Array:
        changes = self.heads["decoder"](hidden).reshape(len(hidden), self.hypotheses, -1)
        return jax.vmap(self.frames, (1, None), 1)(self.outputs(hidden)[0][:, None] + changes, observed)
