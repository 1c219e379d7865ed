"""Flax NNX motion models. Each maps observed frames to target frames, in metres, as its `Signature` says."""

from flax import nnx

from mhad_jax.core.errors import InputError
from mhad_jax.data.windows import Signature
from mhad_jax.models.base import Batch, MotionModel, Settings
from mhad_jax.models.ensemble import Ensemble, EnsembleConfig
from mhad_jax.models.modular import Modular, ModularConfig
from mhad_jax.models.ridge import Ridge, RidgeConfig
from mhad_jax.models.sampler import Sampler, SamplerConfig
from mhad_jax.models.seq2seq import Seq2Seq, Seq2SeqConfig

__all__ = ["Batch", "Ensemble", "ModelConfig", "Modular", "MotionModel", "Ridge", "Sampler", "Seq2Seq", "build_model"]


class OwnConfig(Settings, tag="own", tag_field="kind", frozen=True):
    """Stands for a user's model. `name` is only ever shown, and never imported."""

    name: str = ""


ModelConfig = EnsembleConfig | ModularConfig | Seq2SeqConfig | RidgeConfig | SamplerConfig | OwnConfig
_MODELS: dict[type, type] = {
    EnsembleConfig: Ensemble,
    ModularConfig: Modular,
    Seq2SeqConfig: Seq2Seq,
    RidgeConfig: Ridge,
    SamplerConfig: Sampler,
}


def build_model(config: ModelConfig, signature: Signature, seed: int = 0) -> MotionModel:
    """An untrained model."""
    if isinstance(config, OwnConfig):
        raise InputError(f"this is for a model of your own ({config.name}); in Python, pass one like it as `model`")
    if signature.observed_frames < 2:
        raise InputError("the built-in models need two or more observed frames")
    return _MODELS[type(config)](config, signature, nnx.Rngs(seed))
