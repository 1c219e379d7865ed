"""Drawing and augmenting training windows on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mhad_jax.data.skeleton import CHAINS, HIP_CENTRE, MIRRORED, PARENTS
from mhad_jax.data.windows import OBSERVED_FRAMES, WINDOW_FRAMES, Recording, window_starts
from mhad_jax.models.base import FEATURES
from mhad_jax.tiling import padded
from mhad_jax.training.config import Augmentation

Batch = Float[Array, "N 30 20 3"]


class Pool(NamedTuple):
    """Recordings end to end, padded so that pools of a similar size share a compiled step.

    Attributes:
        starts, origins: For each of `length` windows, its first frame and that of its recording.
    """

    frames: Float[Array, "F 60"]
    starts: Int[Array, " W"]
    origins: Int[Array, " W"]
    length: Int[Array, ""]

    @classmethod
    def of(cls, *groups: Sequence[Recording]) -> "Pool":
        """A smaller group's windows are listed repeatedly, so that all groups are drawn equally often."""
        recordings = [each for group in groups for each in group]
        source, start = window_starts(recordings)
        group_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])[source]
        largest = np.bincount(group_of).max()
        listed = np.concatenate([np.resize(np.flatnonzero(group_of == i), largest) for i in np.unique(group_of)])
        origins = np.cumsum([0] + [len(each.frames) for each in recordings])[source]
        frames = np.concatenate([each.frames for each in recordings]).reshape(-1, FEATURES)
        return cls(
            _padded(frames), _padded((origins + start)[listed]), _padded(origins[listed]), jnp.int32(len(listed))
        )


def _padded(rows: np.ndarray) -> Array:
    size = max(4096, 2 ** len(rows).bit_length())
    return jnp.asarray(padded(rows, size), jnp.float32 if rows.ndim > 1 else jnp.int32)


def draw(pool: Pool, size: int, settings: Augmentation, key: PRNGKeyArray) -> Batch:
    """`size` random windows, each changed as a whole, so that it could be another person's."""
    keys = iter(jax.random.split(key, 8))

    def uniform(*shape: int) -> Array:
        return jax.random.uniform(next(keys), (size, *shape), minval=-1)

    window = jax.random.randint(next(keys), (size,), 0, pool.length)
    frames = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(pool.frames, start, WINDOW_FRAMES))(
        pool.starts[window]
    )
    rest = pool.frames[pool.origins[window]][:, None]
    frames = rest + (frames - rest) * (1 + settings.amplitude * uniform(1, 1))
    frames += settings.blend * jnp.abs(uniform(1, 1)) * (jnp.roll(frames, 1, axis=0) - frames)

    joints = frames.reshape(size, WINDOW_FRAMES, -1, 3)
    hip = joints[:, OBSERVED_FRAMES - 1, None, HIP_CENTRE, None]
    joints -= hip
    bones = (joints - joints[:, :, np.array(PARENTS)]) * settings.bone_length * uniform(1, len(PARENTS), 1)
    joints += jnp.einsum(
        "jb,ntbd->ntjd", CHAINS.astype(np.float32), bones + settings.joint_shift * uniform(1, len(PARENTS), 3)
    )
    mirror = uniform(1, 1) < 2 * settings.mirror - 1
    x, y, z = jnp.moveaxis(jnp.where(mirror[..., None], joints[:, :, np.array(MIRRORED)], joints), -1, 0)
    x = jnp.where(mirror, -x, x)
    angle = settings.yaw * uniform(1, 1)
    turned = jnp.stack([jnp.cos(angle) * x + jnp.sin(angle) * z, y, jnp.cos(angle) * z - jnp.sin(angle) * x], -1)
    return hip + turned * (1 + settings.scale * uniform(1, 1, 1))
