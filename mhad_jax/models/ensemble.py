"""The default model: the mean of a DCT MLP and a GRU, which err in different ways."""

import jax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from mhad_jax.data.windows import Signature
from mhad_jax.models.base import Batch, Frames, MotionModel, Rate, Settings
from mhad_jax.models.dct_mlp import DctMlp, DctMlpConfig
from mhad_jax.models.seq2seq import Seq2Seq, Seq2SeqConfig


class EnsembleConfig(Settings, tag="ensemble", tag_field="kind", frozen=True):
    """A window costs the GRU ten times what it costs the MLP, so it trains on only `gru_share` of each batch."""

    gru_share: Rate = 0.125
    mlp: DctMlpConfig = DctMlpConfig()
    gru: Seq2SeqConfig = Seq2SeqConfig()


class Ensemble(MotionModel):
    def __init__(self, config: EnsembleConfig, signature: Signature, rngs: nnx.Rngs) -> None:
        self.signature, self.gru_share = signature, config.gru_share
        self.mlp = DctMlp(config.mlp, signature, rngs)
        self.gru = Seq2Seq(config.gru, signature, rngs)

    def __call__(self, observed: Frames) -> Frames:
        return (self.mlp(observed) + self.gru(observed)) / 2

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """Each learns alone: trained as one, they would lean on each other's mistakes."""
        share = max(1, round(self.gru_share * len(batch.actions)))
        return (self.mlp.loss(batch, key) + self.gru.loss(jax.tree.map(lambda leaf: leaf[:share], batch), key)) / 2
