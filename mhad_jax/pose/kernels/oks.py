"""Object keypoint similarity (OKS), and an exact test that rules most pairs out without it.

A prediction is (K, 2) or (K, 3): x, y and a confidence that OKS does not use. Truth is (K, 3):
x, y and v, where v > 0 means labelled. A box is x, y, width, height. Batch axes broadcast.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, fence, reduce_together
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.protocol import SPACING

Sigmas = Real[ArrayLike, " K"] | Sequence[ArrayLike]


def keypoint_similarity(offsets: tuple[Array, Array], area: Array, sigmas: Array) -> Float[Array, "*batch K"]:
    """exp(-d² / (2 area (2 sigma)²)) for each keypoint, from its x and y offsets."""
    variances = jnp.broadcast_to(jnp.square(2 * sigmas), offsets[0].shape)
    return jnp.exp(-(jnp.square(offsets[0]) + jnp.square(offsets[1])) / variances / (area[..., None] + SPACING) / 2)


@takes_any_array
@jax.jit
@on_any_mesh(item_axes=2)
def oks(
    predicted: Real[ArrayLike, "*#batch K C"],
    truth: Real[ArrayLike, "*#batch K 3"],
    area: Real[ArrayLike, "*#batch"],
    sigmas: Sigmas,
    box: Real[ArrayLike, "*#batch 4"] | None = None,
) -> Float[Array, "*batch"]:
    """Object keypoint similarity: the mean, over labelled keypoints, of exp(-distance² / (8 sigma² area)).

    For a person with none, COCO measures every keypoint to a box three times the size of
    theirs. Without `box`, such a person's OKS is 0.

    >>> truth = np.array([[10, 10, 2], [0, 0, 0]])  # The second keypoint has no label.
    >>> round(oks(np.array([[10, 14], [50, 50]]), truth, 200, [0.1, 0.1]).item(), 4)  # exp(-1)
    0.3679
    """
    found, true, size, spread = as_floats(predicted, truth, area, jnp.asarray(sigmas))
    if found.shape[-2:] not in ((len(spread), 2), (len(spread), 3)) or true.shape[-2:] != (len(spread), 3):
        raise InputError(
            f"{len(spread)} sigmas need predictions of shape (..., {len(spread)}, 2 or 3) and truth of shape "
            f"(..., {len(spread)}, 3); got {found.shape} and {true.shape}"
        )
    return mean_similarity(found, true, (true[..., 2] > 0).sum(-1), size, spread, box)


def mean_similarity(
    found: Array, true: Array, count: Array, area: Array, sigmas: Array, box: ArrayLike | None
) -> Float[Array, "*batch"]:
    """`oks` of checked arrays. With the `count` of labels known, XLA reads gathered truth without storing it."""
    by_box = ((count == 0) & (box is not None))[..., None]
    offsets = [found[..., axis] - true[..., axis] for axis in (0, 1)]
    if box is not None:
        for axis, (low, high) in enumerate(_tripled(jnp.asarray(box, found.dtype))):
            outside = jnp.maximum(0, low - found[..., axis]) + jnp.maximum(0, found[..., axis] - high)
            offsets[axis] = jnp.where(by_box, outside, offsets[axis])
    used = (true[..., 2] > 0) | by_box
    x, y = (jnp.where(used, offset, 0) for offset in offsets)
    total = fence(jnp.where(used, keypoint_similarity((x, y), area, sigmas), 0).sum(-1))
    return total / jnp.where(count == 0, len(sigmas), count).astype(total.dtype)


@takes_any_array
@jax.jit
@on_any_mesh(item_axes=2)
def oks_matrix(
    predicted: Real[ArrayLike, "D K C"],
    truth: Real[ArrayLike, "G K 3"],
    areas: Real[ArrayLike, " G"],
    sigmas: Sigmas,
    boxes: Real[ArrayLike, "G 4"] | None = None,
) -> Float[Array, "D G"]:
    """The OKS of each of an image's D detections with each of its G people.

    >>> oks_matrix(np.array([[[0, 0]], [[99, 0]]]), np.array([[[0, 0, 2]]]), np.array([100]), [0.1]).tolist()
    [[1.0], [0.0]]
    """
    return jax.vmap(
        lambda pose: oks(jnp.broadcast_to(pose, (*jnp.shape(areas), *pose.shape)), truth, areas, sigmas, boxes)
    )(jnp.asarray(predicted))


def extent(poses: Real[Array, "*batch K C"]) -> tuple[Float[Array, "*batch 4"], Bool[Array, "*batch"]]:
    """Each pose's least x and y and greatest x and y, and whether all its values are finite."""
    (values,) = as_floats(poses)
    x, y = values[..., 0], values[..., 1]
    zero_if_finite = x * 0 + y * 0 + values[..., -1] * 0
    *corners, total = reduce_together(
        [x, y, x, y, zero_if_finite],
        [np.inf, np.inf, -np.inf, -np.inf, 0],
        [_lesser, _lesser, _greater, _greater, jnp.add],
    )
    return jnp.stack(corners, -1), total == 0


def reach(truth: Array, area: Array, sigmas: Array, box: Array, cutoff: Array) -> Float[Array, "*batch 4"]:
    """The rectangle that a pose's extent must touch to have an OKS of `cutoff` with a person.

    A mean reaches `cutoff` only if one of its terms does, which puts that keypoint within a known
    radius of its label. The radius is widened so that rounding cannot rule a pair out.
    """
    scale = jnp.sqrt(-2 * (jnp.log(cutoff) - 1e-6) * (area[..., None] + SPACING))
    radius = scale * jnp.broadcast_to(2 * sigmas, truth.shape[:-1]) + 1e-6
    edges = [
        jnp.where(truth[..., 2] > 0, truth[..., axis] + side * radius, -side * jnp.inf)
        for side in (-1, 1)
        for axis in (0, 1)
    ]
    starts, operations = [np.inf, np.inf, -np.inf, -np.inf], [_lesser, _lesser, _greater, _greater]
    around_labels = jnp.stack(reduce_together(edges, starts, operations), -1)
    widest, spans = scale * 2 * sigmas.max() + 1e-6, _tripled(box)
    around_box = [jnp.minimum(*span) - widest for span in spans] + [jnp.maximum(*span) + widest for span in spans]
    return jnp.where(around_labels[..., :1] == jnp.inf, jnp.concatenate(around_box, -1), around_labels)


def touches(a: Array, b: Array) -> Bool[Array, "*batch"]:
    return (a[..., 0] <= b[..., 2]) & (b[..., 0] <= a[..., 2]) & (a[..., 1] <= b[..., 3]) & (b[..., 1] <= a[..., 3])


def _tripled(box: Array) -> list[tuple[Array, Array]]:
    starts, sizes = box[..., :2, None], box[..., 2:, None]
    return [(starts[..., i, :] - sizes[..., i, :], starts[..., i, :] + sizes[..., i, :] * 2) for i in (0, 1)]


# Quicker than jnp.minimum and jnp.maximum, which also pass NaN on.
def _lesser(a: Array, b: Array) -> Array:
    return jnp.where(a < b, a, b)


def _greater(a: Array, b: Array) -> Array:
    return jnp.where(a > b, a, b)
