"""Splitting work between the processes of a `jax.distributed` job and bringing it together."""

import jax
import numpy as np
from jaxtyping import ArrayLike
lazy from jax.experimental import multihost_utils

from mhad_jax.core.errors import InputError


def share(count: int) -> slice:
    """This process's part of `count` rows that every process can see."""
    process, processes = jax.process_index(), jax.process_count()
    return slice(count * process // processes, count * (process + 1) // processes)


def stack(array: ArrayLike) -> np.ndarray:
    """Every process's array, all of one shape, on a new leading axis."""
    local = np.asarray(array)
    if not local.size:
        return np.empty((jax.process_count(), *local.shape), local.dtype)
    # As bytes, float64 arrives whole in 32-bit mode and on TPUs.
    try:
        with jax.set_mesh(None), jax.default_device(None):
            gathered = multihost_utils.process_allgather(np.frombuffer(local.tobytes(), np.uint8))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(f"lost contact with another process ({error})") from error
    return np.frombuffer(gathered.tobytes(), local.dtype).reshape(-1, *local.shape)


def concatenate(rows: np.ndarray) -> np.ndarray:
    """Every process's rows, in process order."""
    counts = stack(len(rows))
    padded = np.zeros((counts.max(), *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return np.concatenate([part[:count] for part, count in zip(stack(padded), counts, strict=True)])


def check_same_input(*sizes: int) -> None:
    """Shares are cut by position, so processes that hold different inputs would give a wrong score."""
    everyone = stack(np.array(sizes, np.int64))
    if (everyone != everyone[0]).any():
        raise InputError("the processes hold different inputs; give each the whole input and it scores its share")
