"""Drawing and augmenting training windows on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mhad_jax.core.parallel.tiling import padded
from mhad_jax.data.windows import Recording, Signature, window_starts
from mhad_jax.models.base import Batch
from mhad_jax.motion.skeleton import Skeleton
from mhad_jax.training.config import Augmentation


class Pool(NamedTuple):
    """Recordings end to end, padded so that pools of a similar size share a compiled step.

    Attributes:
        bones: Each frame's bone vectors, coordinates first, followed by those of the mirrored frames.
        windows: For each of `length` windows: its first frame, its recording's first and last, and its action.
    """

    bones: Float[Array, "2 F 3 K"]
    windows: Int[Array, "W 4"]
    length: Int[Array, ""]

    @classmethod
    def of(cls, signature: Signature, *groups: Sequence[Recording]) -> Pool:
        """A smaller group's windows are listed repeatedly, so that all groups are drawn equally often."""
        recordings = [each for group in groups for each in group]
        source, start = window_starts(recordings, sum(signature.frames))
        group_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])[source]
        largest = np.bincount(group_of).max()
        listed = np.concatenate([np.resize(np.flatnonzero(group_of == i), largest) for i in np.unique(group_of)])
        edges = np.cumsum([0] + [len(each.frames) for each in recordings])
        classes = {action: number for number, action in enumerate(signature.actions, 1)}
        actions = np.array([classes.get(each.action, 0) for each in recordings])
        windows = np.stack([edges[source] + start, edges[source], edges[source + 1] - 1, actions[source]], 1)
        frames = np.concatenate([each.frames for each in recordings])
        skeleton = signature.skeleton
        has_sides = (skeleton.mirrored != np.arange(len(skeleton))).any()
        flip = np.where(np.arange(3) == (skeleton.up == "x"), -1, 1)
        sides = frames, frames[:, skeleton.mirrored] * flip if has_sides else frames
        bones = np.stack([_padded((np.linalg.inv(_to_joints(skeleton)) @ side).swapaxes(1, 2)) for side in sides])
        return cls(
            jnp.asarray(bones, jnp.float32), jnp.asarray(_padded(windows[listed]), jnp.int32), jnp.int32(len(listed))
        )


def draw(pool: Pool, signature: Signature, size: int, settings: Augmentation, key: PRNGKeyArray) -> Batch:
    """`size` random windows, each changed as a whole, so that it could be another person's."""
    keys = iter(jax.random.split(key, 9))
    skeleton, (observed, targets), joints = signature.skeleton, signature.frames, len(signature.skeleton)
    is_bone = (np.arange(joints) != skeleton.centre).astype(np.float32)[None, None, None]

    def uniform(*shape: int) -> Array:
        return jax.random.uniform(next(keys), (size, *shape), minval=-1)

    start, origin, end, actions = pool.windows[jax.random.randint(next(keys), (size,), 0, pool.length)].T
    side = (uniform() < 2 * settings.mirror - 1).astype(jnp.int32)
    now = (start + observed - 1)[:, None]
    elapsed = np.arange(1 - observed, targets + 1)[None] * jnp.exp(settings.speed * uniform(1))
    frame, between = now + jnp.floor(elapsed).astype(jnp.int32), (elapsed % 1)[..., None, None]
    before, after = (pool.bones[side[:, None], (frame + n).clip(origin[:, None], end[:, None])] for n in (0, 1))
    bones = before + between * (after - before)
    rest = pool.bones[side, origin][:, None]
    blend = settings.blend * jnp.abs(uniform(1, 1, 4))[..., skeleton.body_parts] * is_bone
    bones = rest + (bones - rest) * (1 + settings.amplitude * uniform(1, 1, 1))
    bones += blend * (jnp.roll(bones, 1, axis=0) - bones)
    bones += is_bone * (
        bones * settings.bone_length * uniform(1, 1, joints) + settings.joint_shift * uniform(1, 3, joints)
    )

    # y is up in what follows.
    turn = "xyz".index(skeleton.up) - 1
    coordinates = jnp.moveaxis(jnp.matmul(bones, _to_joints(skeleton).T.astype(np.float32), precision="highest"), 2, 0)
    x, y, z = (coordinates[(axis + turn) % 3] for axis in range(3))
    angle, scale = settings.yaw * uniform(1, 1), 1 + settings.scale * uniform(1, 1)
    cosine, sine = scale * jnp.cos(angle), scale * jnp.sin(angle)
    turned = cosine * x + sine * z, scale * y, cosine * z - sine * x
    frames = jnp.stack([turned[(axis - turn) % 3] for axis in range(3)], -1)
    return Batch(frames[:, :observed], frames[:, observed:], actions)


def _to_joints(skeleton: Skeleton) -> np.ndarray:
    """Joints from bones, where the root's "bone" is its position."""
    return skeleton.chains + (np.arange(len(skeleton)) == skeleton.centre)


def _padded(rows: np.ndarray) -> np.ndarray:
    return padded(rows, max(4096, 2 ** len(rows).bit_length()))
