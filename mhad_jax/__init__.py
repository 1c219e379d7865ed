"""Fast, exact scoring of human motion (`mhad_jax.motion`) and pose (`mhad_jax.pose`) predictions."""

from mhad_jax.core.errors import InputError

__version__ = "0.2.0"
__all__ = ["InputError", "__version__"]
