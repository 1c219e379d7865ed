"""Motion data sets, and synthetic samples."""

from mhad_jax.data.dataset import Dataset, Split
from mhad_jax.data.opening import open_dataset
from mhad_jax.data.windows import Recording, Signature, Windows

__all__ = ["Dataset", "Recording", "Signature", "Split", "Windows", "open_dataset"]
