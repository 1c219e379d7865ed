"""The GRU encoder that the two recurrent models share."""

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float


class GruEncoder(nnx.Module):
    def __init__(self, features: int, width: int, rngs: nnx.Rngs) -> None:
        self.cell = nnx.GRUCell(features, width, rngs=rngs)

    def __call__(self, sequences: Float[Array, "N T F"]) -> Float[Array, "N T H"]:
        """The state after each frame."""
        start = jnp.zeros((len(sequences), self.cell.hidden_features), sequences.dtype)
        return lax.scan(lambda state, frame: self.cell(state, frame), start, sequences.swapaxes(0, 1))[1].swapaxes(0, 1)
