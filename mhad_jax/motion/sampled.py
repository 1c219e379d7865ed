"""The metrics of several sampled futures, as in DLow (Yuan and Kitani, ECCV 2020).

`samples` are (..., S, T, K, D) and `targets` (..., T, K, D), and each kernel gives (...) in their own unit. The
distance between two poses is the L2 norm of the whole flattened pose, and not a mean over joints. Joints outside
`joint_mask` add nothing to it, and a frame with no joint in the mask is left out.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from mhad_jax.core.errors import InputError
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.motion.kernels import futures
from mhad_jax.motion.kernels.errors import Metric, cleaned, sequence_values

Samples = Real[ArrayLike, "*batch S T K D"]
Targets = Real[ArrayLike, "*batch T K D"]
JointMask = Shaped[ArrayLike, "..."] | None

_metric = functools.partial(Metric, unit="m", axes="", is_sampled=True, takes=("joint_mask",))
ADE, FDE = (_metric(name, futures.best_errors, title=name.upper()) for name in ("ade", "fde"))
APD = _metric("apd", futures.diversity, title="APD", higher_is_better=True)
MMADE, MMFDE = (
    _metric(name, futures.multimodal_errors, title=name.upper(), takes=("joint_mask", "pool", "multimodal_threshold"))
    for name in ("mmade", "mmfde")
)
METRICS = ADE, FDE, APD, MMADE, MMFDE


def ade(samples: Samples, targets: Targets, joint_mask: JointMask = None) -> Float[Array, "*batch"]:
    """Average displacement error: the least, over samples, of the mean distance over frames.

    >>> samples = np.array([[1.0, 5.0], [4.0, 4.0]]).reshape(2, 2, 1, 1)  # Two samples of two frames.
    >>> ade(samples, np.zeros((2, 1, 1))).item()
    3.0
    """
    return _of_each(samples, targets, joint_mask, ADE)


def fde(samples: Samples, targets: Targets, joint_mask: JointMask = None) -> Float[Array, "*batch"]:
    """Final displacement error: the least distance at the last frame, whichever sample is best for `ade`.

    >>> fde(np.array([[1.0, 5.0], [4.0, 4.0]]).reshape(2, 2, 1, 1), np.zeros((2, 1, 1))).item()
    4.0
    """
    return _of_each(samples, targets, joint_mask, FDE)


@takes_any_array
@jax.jit
@on_any_mesh(item_axes=4)
def apd(samples: Samples, joint_mask: JointMask = None) -> Float[Array, "*batch"]:
    """Average pairwise distance: the mean L2 distance between two whole flattened samples; 0 if there is only one.

    >>> apd(np.array([[0.0, 0.0], [3.0, 4.0]]).reshape(2, 2, 1, 1)).item()
    5.0
    """
    if jnp.ndim(samples) < 4:
        raise InputError(f"samples need shape (..., S, T, K, D); got {jnp.shape(samples)}")
    return _of_each(samples, jnp.asarray(samples)[..., 0, :, :, :], joint_mask, APD)


def mmade(
    samples: Real[ArrayLike, "N S T K D"],
    targets: Real[ArrayLike, "N T K D"],
    observed: Real[ArrayLike, "N O K D"],
    joint_mask: JointMask = None,
    *,
    threshold: float = 0.5,
) -> Float[Array, " N"]:
    """Multimodal ADE: the mean `ade` against the targets of every window that starts alike, its own included.

    Two do if their last observed poses are less than `threshold` apart. So give it the whole set at once.

    >>> targets = np.array([0.0, 2.0, 9.0]).reshape(3, 1, 1, 1)
    >>> mmade(targets[:, None], targets, observed=np.array([0.0, 0.1, 5.0]).reshape(3, 1, 1, 1)).tolist()
    [1.0, 1.0, 0.0]
    """
    return _over_the_set(samples, targets, observed, joint_mask, MMADE.given(multimodal_threshold=threshold))


def mmfde(
    samples: Real[ArrayLike, "N S T K D"],
    targets: Real[ArrayLike, "N T K D"],
    observed: Real[ArrayLike, "N O K D"],
    joint_mask: JointMask = None,
    *,
    threshold: float = 0.5,
) -> Float[Array, " N"]:
    """Multimodal FDE: `mmade` with `fde` in the place of `ade`.

    >>> targets = np.array([[0.0, 0.0], [0.0, 4.0]]).reshape(2, 2, 1, 1)
    >>> mmfde(targets[:, None], targets, observed=np.zeros((2, 1, 1, 1))).tolist()
    [2.0, 2.0]
    """
    return _over_the_set(samples, targets, observed, joint_mask, MMFDE.given(multimodal_threshold=threshold))


def pool_of(metric: Metric, targets: Array, observed: Array, joint_mask: Array | None) -> tuple[Array, Array]:
    """Every window's future and last observed pose, as `metric` sees them."""
    if joint_mask is not None and joint_mask.ndim > 1 and joint_mask.size > joint_mask.shape[-1]:
        raise InputError(f"{metric.name} compares windows with each other, so it takes only a mask of shape (K,)")
    if targets.ndim != 4 or observed.shape[:1] + observed.shape[2:] != targets.shape[:1] + targets.shape[2:]:
        raise InputError(
            f"targets and observed need shapes (N, frames, K, D); got {targets.shape} and {observed.shape}"
        )
    mask = None if joint_mask is None else joint_mask.reshape(1, 1, -1)
    return cleaned(metric, targets.astype(float), mask), cleaned(metric, observed[:, -1:].astype(float), mask)


@takes_any_array
@functools.partial(jax.jit, static_argnames="metric")
@on_any_mesh(item_axes=4)
def _of_each(samples: Array, targets: Array, joint_mask: Array | None, metric: Metric) -> Array:
    return sequence_values((metric,), samples, targets, joint_mask)[metric.name]


@takes_any_array
@functools.partial(jax.jit, static_argnames="metric")
@on_any_mesh()
def _over_the_set(samples: Array, targets: Array, observed: Array, joint_mask: Array | None, metric: Metric) -> Array:
    pool = futures.Pool(*pool_of(metric, targets, observed, joint_mask), jnp.arange(len(targets)))
    return sequence_values((metric,), samples, targets, joint_mask, pool=pool)[metric.name]
