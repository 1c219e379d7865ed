"""Metrics for 2D poses that are already paired with their people, as MMPose 1.3 defines them.

`predicted` is (..., K, 2 or 3) and `truth` (..., K, 3), whose last column is above 0 for a labelled keypoint;
or (..., K, 2), with every keypoint labelled. A `size` is in pixels, for each person or for all; people whose size
is 0 are left out. Each metric is one number for the whole batch, and NaN if nothing is labelled.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, ratio, safe_sqrt
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array

Poses = Real[ArrayLike, "*batch K _"]
Sizes = Real[ArrayLike, "..."]
Number = Float[Array, ""]


@takes_any_array
@jax.jit
@on_any_mesh()
def pck(predicted: Poses, truth: Poses, size: Sizes, threshold: float = 0.05) -> Number:
    """The share of labels with distance / size strictly below `threshold`, for each keypoint; then the mean of those.

    `size` is usually the longer side of a person's box, with a threshold of 0.05 or 0.2.

    >>> truth = np.zeros((2, 2))
    >>> pck(np.array([[3, 4], [30, 40]]), truth, size=200).item()
    0.5
    """
    return mean_share(*hit_counts(predicted, truth, size, jnp.asarray(threshold)[None]))


def pckh(predicted: Poses, truth: Poses, head_size: Sizes, threshold: float = 0.5) -> Number:
    """`pck` by the size of the head. For MPII, that is 0.6 times the diagonal of the head's box.

    >>> pckh(np.array([[3, 4], [30, 40]]), np.zeros((2, 2)), head_size=11).item()
    0.5
    """
    return pck(predicted, truth, head_size, threshold)


@takes_any_array
@functools.partial(jax.jit, static_argnames="steps")
@on_any_mesh()
def auc(predicted: Poses, truth: Poses, size: Sizes = 30.0, steps: int = 20) -> Number:
    """The mean of `pck` at the thresholds 0, 1 / steps, ..., (steps - 1) / steps. So a perfect model has 0.95.

    >>> auc(np.array([[3, 4]]), np.zeros((1, 2)), size=8, steps=4).item()
    0.25
    """
    return mean_share(*hit_counts(predicted, truth, size, np.arange(steps) / steps))


def epe(predicted: Poses, truth: Poses) -> Number:
    """End-point error: the mean distance over all labels, in pixels.

    >>> epe(np.array([[3, 4], [30, 40]]), np.array([[0, 0, 2], [0, 0, 0]])).item()
    5.0
    """
    return nme(predicted, truth, 1.0)


@takes_any_array
@jax.jit
@on_any_mesh()
def nme(predicted: Poses, truth: Poses, size: Sizes) -> Number:
    """Normalised mean error: the mean of distance / size over all labels. For faces, `size` is between the eyes.

    >>> nme(np.array([[3, 4], [9, 12]]), np.zeros((2, 2)), size=20).item()
    0.5
    """
    distances, labelled = scaled_distances(predicted, truth, size)
    return ratio(distances.sum(), labelled.sum())


def scaled_distances(
    predicted: ArrayLike, truth: ArrayLike, size: ArrayLike, real: Array | None = None
) -> tuple[Array, Array]:
    """(people, K): distance / size, and whether it counts. It is 0 where it does not, and NaN for a bad size."""
    found, true, scale = as_floats(predicted, truth, size)
    fits = found.ndim >= 2 and found.shape[:-1] == true.shape[:-1] and {found.shape[-1], true.shape[-1]} <= {2, 3}
    if not fits or scale.shape not in ((), true.shape[:-2]):
        raise InputError(
            "predicted and true poses need shapes (..., K, 2 or 3), and their size (...) or one number; "
            f"got {found.shape}, {true.shape} and {scale.shape}"
        )
    scale = jnp.broadcast_to(scale, true.shape[:-2])[..., None]
    labelled = (scale != 0) & (true[..., 2] > 0 if true.shape[-1] == 3 else jnp.ones(true.shape[:-1], bool))
    labelled = labelled if real is None else labelled & real[..., None]
    offsets = jnp.where(labelled[..., None], found[..., :2] - true[..., :2], 0)
    distances = safe_sqrt(jnp.square(offsets).sum(-1)) / jnp.where(labelled, jnp.where(scale > 0, scale, jnp.nan), 1)
    return distances.reshape(-1, true.shape[-2]), labelled.reshape(-1, true.shape[-2])


def hit_counts(
    predicted: ArrayLike, truth: ArrayLike, size: ArrayLike, thresholds: ArrayLike, real: Array | None = None
) -> tuple[Array, Array]:
    """(thresholds, K) labels that are hit, NaN if a distance is not finite; and (K,) labels."""
    distances, labelled = scaled_distances(predicted, truth, size, real)
    hits = (labelled[None] & (distances[None] < jnp.asarray(thresholds, distances.dtype)[:, None, None])).sum(1)
    return jnp.where(jnp.isfinite(distances).all(), hits, jnp.nan), labelled.sum(0)


def mean_share(hits: Array, labels: Array) -> Array:
    """Over thresholds, and over the keypoints that have any label."""
    return ratio((hits / jnp.maximum(labels, 1)[..., None, :]).mean(-2).sum(-1), (labels > 0).sum(-1))
