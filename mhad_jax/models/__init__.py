"""Flax NNX motion models. Each maps (N, 15, 20, 3) observed frames to the next 15, in metres."""

from flax import nnx

from mhad_jax.models.base import MotionModel
from mhad_jax.models.ensemble import Ensemble, EnsembleConfig
from mhad_jax.models.modular import Modular, ModularConfig
from mhad_jax.models.ridge import Ridge, RidgeConfig
from mhad_jax.models.seq2seq import Seq2Seq, Seq2SeqConfig

ModelConfig = EnsembleConfig | ModularConfig | Seq2SeqConfig | RidgeConfig
_MODELS: dict[type, type] = {
    EnsembleConfig: Ensemble,
    ModularConfig: Modular,
    Seq2SeqConfig: Seq2Seq,
    RidgeConfig: Ridge,
}

__all__ = ["Ensemble", "ModelConfig", "Modular", "MotionModel", "Ridge", "Seq2Seq", "build_model"]


def build_model(config: ModelConfig, seed: int = 0) -> MotionModel:
    """An untrained model."""
    return _MODELS[type(config)](config, nnx.Rngs(seed))
