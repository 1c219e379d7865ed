"""Motion metrics as a running state for use inside `jit`."""

import dataclasses
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Real, Shaped

from mhad_jax.core.accumulation import Accumulator, Total, padding_mask, static_field
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import ratio
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.motion.kernels.baselines import ZERO_VELOCITY, zero_velocity
from mhad_jax.motion.kernels.errors import Metric, counted, sequence_values, summed_error
from mhad_jax.motion.kernels.shapes import joint_weights, weighted
from mhad_jax.motion.metrics import MSE, chosen_metrics


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MotionAccumulator(Accumulator):
    """Each metric's sums and counts by frame, in the arrays' own unit, for a model and for zero velocity."""

    sums: dict[str, Total]
    counts: dict[str, Total]
    windows: Total
    unobserved: Total
    frames: int = static_field()
    metrics: tuple[Metric, ...] = static_field()

    @classmethod
    def empty(
        cls,
        frames: int = 15,
        metrics: Iterable[str | Metric] = ("mse", "mpjpe"),
        *,
        root: int | None = None,
        root_relative: bool = False,
        pck_distance: float | None = None,
    ) -> MotionAccumulator:
        """Takes any metric but mmade and mmfde, which need the whole set. `pck_distance` is in the arrays' unit."""
        given = {} if pck_distance is None else {"pck_threshold": pck_distance}
        chosen = chosen_metrics(metrics)
        if any("pool" in each.takes for each in chosen) or len({each.is_sampled for each in chosen}) > 1:
            raise InputError(
                "an accumulator takes metrics of one future, or else ade, fde and apd; for mmade and mmfde, "
                "give the whole set to their kernels or to `evaluate`"
            )
        if pck_distance is None and any("pck_threshold" in each.takes for each in chosen):
            raise InputError("pck needs `pck_distance`, in the arrays' own unit: 0.15 for metres")
        own = chosen if chosen[0].is_sampled or any(each.name == "mse" for each in chosen) else (*chosen, MSE)
        own = tuple(
            dataclasses.replace(each, is_root_relative=each.is_root_relative or root_relative).given(root=root, **given)
            for each in own
        )
        shapes = {each.name: (frames,) if each.axes else (1,) for each in own}
        names = [each.name for each in chosen] + [ZERO_VELOCITY + name for name in shapes]
        sums = {name: Total.zeros(shapes[name.removeprefix(ZERO_VELOCITY)]) for name in names}
        return cls(
            sums, {name: Total.zeros(x) for name, x in shapes.items()}, Total.zeros(), Total.zeros(), frames, own
        )

    @takes_any_array
    @jax.jit
    @on_any_mesh()
    def update(
        self,
        predictions: Real[ArrayLike, "N *samples T K D"],
        targets: Real[ArrayLike, "N T K D"],
        *,
        observed: Real[ArrayLike, "N O K D"] | None = None,
        mask: Shaped[ArrayLike, " N"] | None = None,
        joint_mask: Shaped[ArrayLike, "..."] | None = None,
    ) -> Self:
        """Adds the sequences where `mask` is true; floats are weights. Without `observed`, zero velocity is NaN."""
        shape = jnp.shape(targets)
        if len(shape) != 4 or shape[1] != self.frames:
            raise InputError(f"targets need shape (batch, {self.frames}, joints, coordinates); got {shape}")
        real = padding_mask(mask, shape[:1])
        by_row = None if mask is None else joint_weights(mask, shape[:1])[:, None]
        sources = {"": predictions} | (
            {} if observed is None else {ZERO_VELOCITY: zero_velocity(observed, self.frames)}
        )
        sums, counts = dict(self.sums), dict(self.counts)
        for metric in self.metrics:
            weights = jnp.where(real[:, None], counted(metric, joint_mask, shape[:3]).sum(-1), 0)
            weights = weights if metric.axes else weights.any(1, keepdims=True)
            counts[metric.name] = counts[metric.name].add(weighted(weights.astype(float), by_row).sum(0))
            for prefix in (prefix for prefix in sources if prefix + metric.name in sums):
                given = jnp.expand_dims(sources[prefix], 1) if prefix and metric.is_sampled else sources[prefix]
                if metric.axes:
                    values = summed_error(metric, given, targets, joint_mask, (-1,))
                else:
                    values = sequence_values((metric,), given, targets, joint_mask)[metric.name][:, None]
                values = weighted(jnp.where(weights != 0, values, 0), by_row)
                sums[prefix + metric.name] = sums[prefix + metric.name].add(values.sum(0))
        seen = {
            "windows": self.windows.add(real.sum()),
            "unobserved": self.unobserved.add(real.sum() * (observed is None)),
        }
        return dataclasses.replace(self, sums=sums, counts=counts, **seen)  # type: ignore[arg-type]

    def compute(self) -> dict[str, Array]:
        """Each metric, zero velocity's, their values at each frame as `<metric>_at_frame`, and `windows`."""
        with jax.debug_nans(False):
            return self._means()

    @jax.jit
    @on_any_mesh()
    def _means(self) -> dict[str, Array]:
        values, framed = {"windows": self.windows.value}, {each.name for each in self.metrics if each.axes}
        for name, total in self.sums.items():
            metric = name.removeprefix(ZERO_VELOCITY)
            sums = jnp.where(((self.unobserved.value > 0) & (name != metric))[..., None], jnp.nan, total.value)
            values[name] = ratio(sums.sum(-1), self.counts[metric].value.sum(-1))
            if metric in framed:
                values[f"{name}_at_frame"] = ratio(sums, self.counts[metric].value)
        return values
