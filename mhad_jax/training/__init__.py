"""Training motion models, adapting them to new people, and their checkpoints."""

from mhad_jax.training.adaptation import adapt
from mhad_jax.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from mhad_jax.training.config import AdaptConfig, TrainConfig, load_config
from mhad_jax.training.inference import predict
from mhad_jax.training.run import train

__all__ = [
    "AdaptConfig",
    "Checkpoint",
    "TrainConfig",
    "adapt",
    "load_checkpoint",
    "load_config",
    "predict",
    "save_checkpoint",
    "train",
]
