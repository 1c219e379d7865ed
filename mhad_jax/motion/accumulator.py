"""Motion metrics as a running state for use inside `jit`."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Real, Shaped

from mhad_jax.core.accumulation import Accumulator, Total, padding_mask, static_field
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import ratio
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.motion.kernels.baselines import zero_velocity
from mhad_jax.motion.kernels.errors import check_metrics, summed_error
from mhad_jax.motion.kernels.shapes import joint_weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MotionAccumulator(Accumulator):
    """Per-frame error totals, in the arrays' own unit, for a model and for zero velocity."""

    errors: dict[str, Total]
    joints: Total
    windows: Total
    unobserved: Total
    metrics: tuple[str, ...] = static_field()

    @classmethod
    def empty(cls, frames: int = 15, metrics: Iterable[str] = ("mse", "mpjpe")) -> "MotionAccumulator":
        chosen = check_metrics(metrics)
        errors = {name: Total.zeros((frames,)) for name in (*chosen, "zero_velocity_mse")}
        return cls(errors, Total.zeros((frames,)), Total.zeros(), Total.zeros(), chosen)

    @jax.jit
    @on_any_mesh()
    def update(
        self,
        predictions: Real[ArrayLike, "N T K D"],
        targets: Real[ArrayLike, "N T K D"],
        *,
        observed: Real[ArrayLike, "N S K D"] | None = None,
        mask: Shaped[ArrayLike, " N"] | None = None,
        joint_mask: Shaped[ArrayLike, "..."] | None = None,
    ) -> "MotionAccumulator":
        """Adds the sequences where `mask` is true. Without `observed`, zero velocity becomes NaN."""
        shape, frames = jnp.shape(targets), self.joints.high.shape[-1]
        if len(shape) != 4 or shape[1] != frames:
            raise InputError(f"targets need shape (batch, {frames}, joints, coordinates); got {shape}")
        real = padding_mask(mask, shape[:1])

        def over_real(per_frame: Array) -> Array:
            return jnp.where(real[:, None], per_frame, 0).sum(0)

        def frame_sums(metric: str, predicted: ArrayLike) -> Array:
            return over_real(summed_error(metric, predicted, targets, joint_mask, (-1,)))

        sums = {metric: frame_sums(metric, predictions) for metric in self.metrics}
        if observed is None:
            sums["zero_velocity_mse"] = jnp.zeros(frames)
        else:
            sums["zero_velocity_mse"] = frame_sums("mse", zero_velocity(observed, frames))
        kept = joint_weights(True if joint_mask is None else joint_mask, shape[:3])
        return dataclasses.replace(
            self,
            errors={name: total.add(sums[name]) for name, total in self.errors.items()},
            joints=self.joints.add(over_real(kept.sum(-1))),
            windows=self.windows.add(real.sum()),
            unobserved=self.unobserved.add(real.sum() * (observed is None)),
        )

    def compute(self) -> dict[str, Array]:
        """Each metric, its value at each frame as `<metric>_at_frame`, and `windows`. NaN if empty."""
        with jax.debug_nans(False):
            return self._means()

    @jax.jit
    @on_any_mesh()
    def _means(self) -> dict[str, Array]:
        values = {"windows": self.windows.value}
        for name, total in self.errors.items():
            is_unknown = (self.unobserved.value > 0) & (name == "zero_velocity_mse")
            sums = jnp.where(is_unknown[..., None], jnp.nan, total.value)
            values[name] = ratio(sums.sum(-1), self.joints.value.sum(-1))
            values[f"{name}_at_frame"] = ratio(sums, self.joints.value)
        return values
