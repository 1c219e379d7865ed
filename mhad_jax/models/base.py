"""The interface that all models share."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mhad_jax.data.skeleton import HIP_CENTRE, JOINTS
from mhad_jax.data.windows import Windows
from mhad_jax.motion import mpjpe

Frames = Float[Array, "N T 20 3"]
Features = Float[Array, "N T 60"]
FEATURES = 3 * len(JOINTS)

Size = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Count = Annotated[int, msgspec.Meta(ge=1, le=64)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Batch(NamedTuple):
    """Training windows. An action of 0 is unknown."""

    observed: Frames
    targets: Frames
    actions: Int[Array, " N"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A typed table of a config file."""


class Statistic(nnx.Variable):
    """Measured on the training data, stored with the weights, and never trained."""


class Scaling(nnx.Module):
    """Brings poses and movements to about unit size."""

    def __init__(self) -> None:
        self.mean_pose = Statistic(jnp.zeros(FEATURES))
        self.pose_scale = Statistic(jnp.ones(()))
        self.step_scale = Statistic(jnp.ones(()))
        self.offset_scale = Statistic(jnp.ones(()))

    def fit(self, windows: Windows) -> None:
        last = windows.observed[:, -1]
        poses = (last - last[:, HIP_CENTRE, None]).reshape(-1, FEATURES)
        self.mean_pose[...] = jnp.asarray(poses.mean(0), float)
        spreads = poses - poses.mean(0), last - windows.observed[:, -2], windows.targets - last[:, None]
        for statistic, values in zip((self.pose_scale, self.step_scale, self.offset_scale), spreads, strict=True):
            statistic[...] = jnp.asarray(max(np.sqrt(np.mean(np.square(values))), 1e-6), float)

    def poses(self, frames: Frames) -> Features:
        """Around the hip centre of the last frame, so that where a person stands does not matter."""
        return (flat(frames - frames[:, -1:, HIP_CENTRE, None]) - self.mean_pose[...][None, None]) / self.pose_scale[
            ...
        ]

    def frames_from_poses(self, poses: Features, last: Frames) -> Frames:
        """The inverse of `poses`, for frames that follow `last`."""
        return self.frames((poses - self.poses(last)) * (self.pose_scale[...] / self.offset_scale[...]), last)

    @property
    def step_size(self) -> Array:
        """A typical frame's movement, in the unit of `poses`."""
        return self.step_scale[...] / self.pose_scale[...]

    def steps(self, frames: Frames) -> Features:
        """Each frame's movement since the one before; 0 for the first."""
        return flat(jnp.diff(frames, axis=1, prepend=frames[:, :1])) / self.step_scale[...]

    def offsets(self, frames: Frames, last: Frames) -> Features:
        return flat(frames - last) / self.offset_scale[...]

    def frames(self, offsets: Features, last: Frames) -> Frames:
        """The inverse of `offsets`."""
        return last + offsets.reshape(*offsets.shape[:2], *last.shape[2:]) * self.offset_scale[...]


class MotionModel(nnx.Module):
    """Adaptation can train the modules called `decoder` and leave the rest frozen."""

    scaling: Scaling

    def __call__(self, observed: Frames) -> Frames:
        raise NotImplementedError

    def fit_statistics(self, windows: Windows) -> None:
        """Sets whatever has a closed form, before any gradient step."""
        self.scaling.fit(windows)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """Joint distance, which generalises better than the squared error that is scored."""
        return mpjpe(self(batch.observed), batch.targets).mean()


def flat(frames: Frames) -> Features:
    return frames.reshape(*frames.shape[:2], FEATURES)
