"""Drawing and augmenting training windows on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mhad_jax.core.parallel.tiling import padded
from mhad_jax.data.skeleton import CHAINS, HIP_CENTRE, MIRRORED, PARENTS
from mhad_jax.data.windows import OBSERVED_FRAMES, TARGET_FRAMES, Recording, window_starts
from mhad_jax.models.base import Batch
from mhad_jax.training.config import Augmentation

_JOINTS = len(PARENTS)
# Trunk, left arm, right arm and legs, for each bone.
_BODY_PART = np.repeat([0, 1, 2, 3], [4, 4, 4, 8])
# Joints from bones, where the hip centre's "bone" is its position.
_TO_JOINTS = CHAINS + (np.arange(_JOINTS) == HIP_CENTRE)
_IS_BONE = (np.arange(_JOINTS) != HIP_CENTRE).astype(np.float32)[None, None, None]


class Pool(NamedTuple):
    """Recordings end to end, padded so that pools of a similar size share a compiled step.

    Attributes:
        bones: Each frame's bone vectors, coordinates first, followed by those of the mirrored frames.
        windows: For each of `length` windows: its first frame, its recording's first and last, and its action.
    """

    bones: Float[Array, "2 F 3 20"]
    windows: Int[Array, "W 4"]
    length: Int[Array, ""]

    @classmethod
    def of(cls, *groups: Sequence[Recording]) -> "Pool":
        """A smaller group's windows are listed repeatedly, so that all groups are drawn equally often."""
        recordings = [each for group in groups for each in group]
        source, start = window_starts(recordings)
        group_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])[source]
        largest = np.bincount(group_of).max()
        listed = np.concatenate([np.resize(np.flatnonzero(group_of == i), largest) for i in np.unique(group_of)])
        edges = np.cumsum([0] + [len(each.frames) for each in recordings])
        actions = np.array([each.action for each in recordings])
        windows = np.stack([edges[source] + start, edges[source], edges[source + 1] - 1, actions[source]], 1)
        frames = np.concatenate([each.frames for each in recordings])
        sides = frames, frames[:, MIRRORED] * [-1, 1, 1]
        bones = np.stack([_padded((np.linalg.inv(_TO_JOINTS) @ side).swapaxes(1, 2)) for side in sides])
        return cls(
            jnp.asarray(bones, jnp.float32), jnp.asarray(_padded(windows[listed]), jnp.int32), jnp.int32(len(listed))
        )


def draw(pool: Pool, size: int, settings: Augmentation, key: PRNGKeyArray) -> Batch:
    """`size` random windows, each changed as a whole, so that it could be another person's."""
    keys = iter(jax.random.split(key, 9))

    def uniform(*shape: int) -> Array:
        return jax.random.uniform(next(keys), (size, *shape), minval=-1)

    start, origin, end, actions = pool.windows[jax.random.randint(next(keys), (size,), 0, pool.length)].T
    side = (uniform() < 2 * settings.mirror - 1).astype(jnp.int32)
    now = (start + OBSERVED_FRAMES - 1)[:, None]
    elapsed = np.arange(1 - OBSERVED_FRAMES, TARGET_FRAMES + 1)[None] * jnp.exp(settings.speed * uniform(1))
    frame, between = now + jnp.floor(elapsed).astype(jnp.int32), (elapsed % 1)[..., None, None]
    before, after = (pool.bones[side[:, None], (frame + n).clip(origin[:, None], end[:, None])] for n in (0, 1))
    bones = before + between * (after - before)
    rest = pool.bones[side, origin][:, None]
    blend = settings.blend * jnp.abs(uniform(1, 1, 4))[..., _BODY_PART] * _IS_BONE
    bones = rest + (bones - rest) * (1 + settings.amplitude * uniform(1, 1, 1))
    bones += blend * (jnp.roll(bones, 1, axis=0) - bones)
    bones += _IS_BONE * (
        bones * settings.bone_length * uniform(1, 1, _JOINTS) + settings.joint_shift * uniform(1, 3, _JOINTS)
    )

    x, y, z = jnp.moveaxis(jnp.matmul(bones, _TO_JOINTS.T.astype(np.float32), precision="highest"), 2, 0)
    angle, scale = settings.yaw * uniform(1, 1), 1 + settings.scale * uniform(1, 1)
    cosine, sine = scale * jnp.cos(angle), scale * jnp.sin(angle)
    frames = jnp.stack([cosine * x + sine * z, scale * y, cosine * z - sine * x], -1)
    return Batch(frames[:, :OBSERVED_FRAMES], frames[:, OBSERVED_FRAMES:], actions)


def _padded(rows: np.ndarray) -> np.ndarray:
    return padded(rows, max(4096, 2 ** len(rows).bit_length()))
