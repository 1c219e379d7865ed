"""Accumulators as Flax NNX metrics. This is the only scoring module that imports Flax."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from mhad_jax.core.accumulation import Accumulator


class AccumulatorMetric(nnx.Metric):
    """Wraps an empty accumulator for `nnx.MultiMetric`, which hands every metric the same keywords.

    Each of `argnames` passes a keyword of `MultiMetric.update` on to the accumulator's `update`, as
    in `mask="frame_mask"`. Names in `same_names` are passed on as they are. `compute_with` is
    the argument of an accumulator's `compute` that needs one: a `DetectionAccumulator`'s labels. `options` are its
    keywords.
    """

    def __init__(
        self,
        empty: Accumulator,
        *same_names: str,
        compute_with: Any = None,
        options: dict[str, Any] | None = None,
        **argnames: str,
    ) -> None:
        self.argnames = tuple({**{name: name for name in same_names}, **argnames}.items())
        self.options = tuple((options or {}).items())
        self.state = nnx.metrics.MetricState(empty)
        self.empty = nnx.metrics.MetricState(jax.tree.map(jnp.copy, empty))
        self.arguments = nnx.metrics.MetricState(
            () if compute_with is None else (jax.tree.map(jnp.copy, compute_with),)
        )

    def reset(self) -> None:
        self.state.set_value(jax.tree.map(jnp.copy, self.empty.get_value()))

    def update(self, **values: Any) -> None:
        if missing := [given for _, given in self.argnames if given not in values]:
            raise TypeError(f"update needs the keyword arguments {missing}")
        self.state.set_value(self.state.get_value().update(**{own: values[given] for own, given in self.argnames}))

    def compute(self) -> dict[str, jax.Array]:
        return self.state.get_value().compute(*self.arguments.get_value(), **dict(self.options))
