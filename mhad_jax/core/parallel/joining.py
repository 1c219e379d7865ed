"""Joining a loop's batches on the device that holds them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mhad_jax.core.parallel.devices import sent_to
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.core.parallel.tiling import padded_size


def joined_beside(resident: jax.Array, batches: Sequence[Any]) -> jax.Array:
    """The batches' rows in one array, on the devices of `resident`."""
    parts, sizes = sent_to(resident, list(batches)), [len(batch) for batch in batches]
    if len(set(sizes[:-1])) <= 1:
        return jnp.concatenate(parts)
    # `concatenate` compiles for each sequence of sizes, and so again in every epoch. This compiles once for each size.
    shape, dtype = (padded_size(sum(sizes)), *parts[0].shape[1:]), jnp.result_type(*{x.dtype for x in parts})
    rows = jnp.zeros(shape, dtype, device=parts[0].sharding)
    for part, start in zip(parts, np.cumsum([0, *sizes]).tolist(), strict=False):
        rows = _written(rows, part, start)
    return rows[: sum(sizes)]


@functools.partial(jax.jit, donate_argnames="rows")
@on_any_mesh()
def _written(rows: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(rows, part.astype(rows.dtype), start, 0)
