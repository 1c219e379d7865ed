"""Opening stored results."""

from mhad_jax.core.results import read_result

__all__ = ["read_result"]
