"""What every motion metric shares: checks, masks and means. `motion/metrics.py` defines the metrics."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mhad_jax.core import metric as base
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, fence
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.motion.kernels.shapes import check_shapes, joint_weights, weighted

_AVERAGED_AXES = {"sequence": (-2, -1), "frame": (-1,), "joint": (-2,)}


@dataclasses.dataclass(frozen=True)
class Metric(base.Metric):
    """A motion metric, ours or yours, for the `metrics` of `evaluate`, `compare` and `MotionAccumulator`.

    `kernel(predictions, targets)` is a JAX function of two (..., T, K, D) arrays in the targets' unit. It gives
    (..., T, K), (..., T) or (...), as `axes` says, and the metric is the mean of that. Masked joints reach it as 0.

    Attributes:
        unit: "m", "cm" or "mm", or one of them with "²" or a rate behind it, for values in the arrays' own unit or
            its square; they are converted. Values of any other unit are shown as they are.
        takes: Further keywords of the kernel. One that mixes joints or frames needs "joint_mask", (..., T, K) or None.
        lag: How many frames at the start the kernel gives no value for, as with differences.
        is_sampled: The predictions are (..., S, T, K, D), and `axes` is "".
        is_root_relative: The `root` that `evaluate` is given is subtracted first, whether that joint is masked or not.
        total: A quicker way to the kernel's sum over some axes, as `total(predictions, targets, weights, axes)`.
        arguments: The values of `takes`, which `evaluate` fills in.
        program: A hash of what your kernel computes now, likewise, so that no earlier compilation stands in for it.
    """

    kernel: Callable[..., Any]
    unit: str = ""
    axes: Literal["TK", "T", ""] = "TK"
    takes: tuple[str, ...] = ()
    lag: int = 0
    is_sampled: bool = False
    is_root_relative: bool = False
    root: int | None = None
    total: Callable[..., Array] | None = None
    arguments: tuple[tuple[str, Any], ...] = ()
    program: str = ""

    def __post_init__(self) -> None:
        if not callable(self.kernel) or self.axes not in ("TK", "T", "") or (self.is_sampled and self.axes):
            raise InputError(f'the metric {self.name!r} needs a kernel, and axes of "TK", "T" or "" ("" if sampled)')
        if not (isinstance(self.name, str) and isinstance(self.unit, str)):
            raise InputError(f'the metric {self.name!r} needs text for its name and its unit; "" is no unit')

    def given(self, **values: Any) -> Metric:
        """With those of the values that it takes."""
        own = tuple((name, values[name]) for name in self.takes if name in values)
        return dataclasses.replace(self, arguments=own, root=values.get("root") if self.is_root_relative else None)

    @property
    def keeps_joints_apart(self) -> bool:
        return self.axes == "TK" and "joint_mask" not in self.takes


@takes_any_array
@functools.partial(jax.jit, static_argnames=("metric", "per"))
@on_any_mesh(item_axes=3)
def mean_error(metric: Metric, predictions: Array, targets: Array, joint_mask: Array | None, per: str) -> Array:
    if per not in _AVERAGED_AXES:
        raise InputError(f"per is {per!r}; choose from {', '.join(_AVERAGED_AXES)}")
    axes = _AVERAGED_AXES[per]
    sums = summed_error(metric, predictions, targets, joint_mask, axes)
    if joint_mask is None and not metric.lag:
        return sums / math.prod(jnp.shape(targets)[axis - 1] for axis in axes)
    counts = counted(metric, joint_mask, targets.shape[:-1]).sum(axes).astype(sums.dtype)
    # Never dividing by 0 keeps NaN out of the gradient of a caller who masks empty means away.
    return jnp.where(counts == 0, jnp.nan, sums / jnp.where(counts == 0, 1, counts))


def summed_error(
    metric: Metric, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None, axes: tuple[int, ...]
) -> Array:
    """`joint_errors`, summed over the negative `axes`."""
    if metric.total:
        return metric.total(*prepared(metric, predictions, targets, mask), axes)
    return fence(fence(joint_errors(metric, predictions, targets, mask)).sum(axes))


def joint_errors(metric: Metric, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None) -> Array:
    """(..., T, K), times the weights; 0 for what does not count. A frame's value stands for each of its joints."""
    predicted, true, weights = prepared(metric, predictions, targets, mask)
    *batch, frames, joints = shape = true.shape[:-1]
    if frames <= metric.lag:
        raise InputError(f"{metric.name} needs more than {metric.lag} frames; there are {frames}")
    values = call(metric, predicted, true, weights)
    _check_values(metric, values, (*batch, frames - metric.lag, joints)[: len(batch) + len(metric.axes)])
    values = values if metric.axes == "TK" else jnp.broadcast_to(values[..., None], (*values.shape, joints))
    if metric.lag:
        values = jnp.pad(values, [(0, 0)] * len(batch) + [(metric.lag, 0), (0, 0)])
    if mask is None:
        return values
    weights = counted(metric, mask, shape)
    return weighted(jnp.where(weights.astype(bool), values, 0), weights)


def sequence_values(
    metrics: tuple[Metric, ...], predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None, **more: Any
) -> dict[str, Array]:
    """(...) for each metric that has no axes. Those that share a kernel, which gives a dict, share its work."""
    outputs, values = {}, {}
    for metric in metrics:
        if (key := (metric.kernel, metric.arguments, metric.root)) not in outputs:
            outputs[key] = call(metric, *prepared(metric, predictions, targets, mask), **more)
        values[metric.name] = outputs[key][metric.name] if isinstance(outputs[key], dict) else outputs[key]
        _check_values(metric, values[metric.name], jnp.shape(targets)[:-3])
    return values


def call(metric: Metric, predicted: Array, true: Array, weights: Array | None, **more: Any) -> Any:
    if weights is not None and not metric.keeps_joints_apart and "joint_mask" not in metric.takes:
        raise InputError(f'the metric {metric.name!r} cannot be masked; give its kernel takes=("joint_mask",)')
    offered = {"joint_mask": weights, **more, **dict(metric.arguments)}
    if missing := [name for name in metric.takes if name not in offered]:
        raise InputError(f"{metric.name} needs {' and '.join(missing)}")
    return jax.tree.map(
        lambda values: jnp.asarray(values, true.dtype),
        metric.kernel(predicted, true, **{name: offered[name] for name in metric.takes}),
    )


def prepared(
    metric: Metric, predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """Floats, relative to the root if need be, with 0 in the place of masked joints; and the weights."""
    predicted, true = as_floats(predictions, targets)
    if (
        metric.is_sampled and predicted.shape[:-4] + predicted.shape[-3:] != true.shape
    ) or predicted.ndim < 4 * metric.is_sampled:
        raise InputError(
            f"samples and targets need shapes (..., S, T, K, D) and (..., T, K, D); "
            f"got {predicted.shape} and {true.shape}"
        )
    check_shapes(true.shape if metric.is_sampled else predicted.shape, true.shape)
    weights = None if mask is None else joint_weights(mask, true.shape[:-1])
    for_samples = weights[..., None, :, :] if metric.is_sampled and weights is not None else weights
    return cleaned(metric, predicted, for_samples), cleaned(metric, true, weights), weights


def cleaned(metric: Metric, poses: Array, weights: Array | None) -> Array:
    if metric.is_root_relative:
        if metric.root is None or not 0 <= metric.root < poses.shape[-2]:
            raise InputError(
                f"{metric.name} needs `root` (--root), one of the {poses.shape[-2]} joints, counting from 0"
            )
        poses = poses - poses[..., metric.root, None, :]
    return poses if weights is None else jnp.where(weights.astype(bool)[..., None], poses, 0)


def counted(metric: Metric, mask: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Each value's weight, (..., T, K)."""
    return lagged(joint_weights(True if mask is None else mask, shape), metric.lag, jnp)


def lagged(weights: Any, lag: int, library: Any) -> Any:
    """A difference counts only if all of its frames do. `library` is NumPy or JAX's."""
    for _ in range(lag):
        earlier = library.concatenate([library.zeros_like(weights[..., :1, :]), weights[..., :-1, :]], -2)
        weights = library.minimum(weights, earlier)
    return weights


def _check_values(metric: Metric, values: Array, shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise InputError(
            f"the metric {metric.name!r} has axes {metric.axes!r}, so its kernel must give {shape}; "
            f"it gives {values.shape}"
        )
