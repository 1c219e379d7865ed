"""What a device program returns: its scores, and the faults that would make them wrong."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.errors import InputError
from mhad_jax.pose.kernels import licc
from mhad_jax.pose.kernels.precision import Curves, summaries
from mhad_jax.pose.protocol import Protocol

NOT_FINITE = "a detection had NaN or infinity in its keypoints, score or box"


def figures(curves: Curves, tally: Array, has_licc: Array, protocol: Protocol) -> dict[str, Array]:
    """The ten summaries, the LiCC figures and the curves."""
    arrays = {"precision": curves.precision, "recall": curves.recall}
    return summaries(curves, protocol) | licc.figures(tally, has_licc & protocol.pairs_for_licc) | arrays


def with_faults(scores: Mapping[str, Array], faults: Mapping[str, Array]) -> dict[str, Array]:
    """The scores and the flags. If any flag is set, every score that is not a count is NaN."""
    flags = {name: flag != 0 for name, flag in faults.items()}
    spoiled = jnp.stack(list(flags.values())).any(0)
    return flags | {
        name: jnp.where(spoiled, jnp.nan, value) if jnp.issubdtype(value.dtype, jnp.floating) else value
        for name, value in scores.items()
    }


def raise_faults(scores: dict[str, Array], messages: Mapping[str, str]) -> dict[str, Array]:
    """Outside `jit`, turns the first flag that is set into an error."""
    flags = [scores[name] for name in messages]
    if not any(isinstance(flag, jax.core.Tracer) for flag in flags):
        for flag, message in zip(jax.device_get(flags), messages.values(), strict=True):
            if np.any(flag):
                raise InputError(message)
    return scores
