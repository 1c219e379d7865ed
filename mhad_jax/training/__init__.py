"""Training motion models, adapting them to new people, and their checkpoints."""

from mhad_jax.data.people import AdaptationResult, score_stages
from mhad_jax.training.adaptation import adapt, replay_memory
from mhad_jax.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from mhad_jax.training.config import AdaptConfig, TrainConfig, load_config
from mhad_jax.training.inference import evaluate, predict
from mhad_jax.training.protocol import adapt_in_turn, adapt_to_each, adapt_to_own
from mhad_jax.training.run import train

__all__ = [
    "AdaptConfig",
    "AdaptationResult",
    "Checkpoint",
    "TrainConfig",
    "adapt",
    "adapt_in_turn",
    "adapt_to_each",
    "adapt_to_own",
    "evaluate",
    "load_checkpoint",
    "load_config",
    "predict",
    "replay_memory",
    "save_checkpoint",
    "score_stages",
    "train",
]
