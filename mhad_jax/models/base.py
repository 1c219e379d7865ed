"""The interface that the built-in models share."""

import abc
from typing import Annotated, NamedTuple

import jax.numpy as jnp
import msgspec
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mhad_jax.data.windows import Signature, Windows
from mhad_jax.motion import mpjpe

Frames = Float[Array, "N T K 3"]
Features = Float[Array, "N T F"]

Size = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Count = Annotated[int, msgspec.Meta(ge=1, le=64)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Batch(NamedTuple):
    """Training windows, in metres. Actions count from 1, in the order of the `Signature`'s; 0 is unknown."""

    observed: Frames
    targets: Frames
    actions: Int[Array, " N"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A typed table of a config file."""


class Statistic(nnx.Variable):
    """Measured on the training data, stored with the weights, and never trained."""


class Scaling(nnx.Module):
    """Brings poses and movements to about unit size, with the joints flattened to `features`."""

    def __init__(self, signature: Signature) -> None:
        self.root, self.features = signature.skeleton.centre, 3 * len(signature.skeleton)
        self.mean_pose = Statistic(jnp.zeros(self.features))
        self.pose_scale = Statistic(jnp.ones(()))
        self.step_scale = Statistic(jnp.ones(()))
        self.offset_scale = Statistic(jnp.ones(()))

    def fit(self, windows: Windows) -> None:
        last = windows.observed[:, -1]
        poses = (last - last[:, self.root, None]).reshape(-1, self.features)
        self.mean_pose[...] = jnp.asarray(poses.mean(0), float)
        spreads = poses - poses.mean(0), last - windows.observed[:, -2], windows.targets - last[:, None]
        for statistic, values in zip((self.pose_scale, self.step_scale, self.offset_scale), spreads, strict=True):
            statistic[...] = jnp.asarray(max(np.sqrt(np.mean(np.square(values))), 1e-6), float)

    def poses(self, frames: Frames) -> Features:
        """Around the root of the last frame, so that where a person stands does not matter."""
        centred = flat(frames - frames[:, -1:, self.root, None])
        return (centred - self.mean_pose[...][None, None]) / self.pose_scale[...]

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
    """The contract of a model. Any `nnx.Module` that keeps it will do, and only `__call__` is required.

    Adaptation can train the modules called `decoder` and leave the rest frozen. A model that samples futures also has
    `sample(observed, key, count)`, which gives (N, count, T, K, 3).
    """

    signature: Signature

    @abc.abstractmethod
    def __call__(self, observed: Frames) -> Frames:
        """The target frames from the observed ones, both in metres. No window may depend on another of its batch."""
        raise NotImplementedError

    def fit_statistics(self, windows: Windows) -> None:
        """Sets whatever has a closed form, before any gradient step. By default that is every `Scaling` inside."""
        for _, module in nnx.iter_graph(self):
            if isinstance(module, Scaling):
                module.fit(windows)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """What training lowers. By default joint distance, which generalises better than the squared error."""
        return mpjpe(self(batch.observed), batch.targets).mean()


def flat(frames: Frames) -> Features:
    return frames.reshape(*frames.shape[:2], 3 * frames.shape[2])
