"""A top-down model's crops, and the way back from one to the image."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.protocol import checked_size

PADDING = 1.25


@takes_any_array
def crop_boxes(
    boxes: Real[ArrayLike, "*batch 4"], input_size: Sequence[int] | str = (256, 192), padding: float = PADDING
) -> Float[Array, "*batch 4"]:
    """Each person's box, times `padding` about its centre, and grown to the aspect of the (height, width) input.

    Both are x, y, width and height. This is the part of the image that MMPose gives a model.

    >>> crop_boxes(np.array([100, 100, 20, 80]), (256, 192)).tolist()
    [72.5, 90.0, 75.0, 100.0]
    """
    if jnp.shape(boxes)[-1:] != (4,):
        raise InputError(f"boxes need shape (..., 4); got {jnp.shape(boxes)}")
    return _crop_boxes(boxes, checked_size(input_size), padding)


@takes_any_array
def crop_to_image(
    keypoints: Real[ArrayLike, "*batch K C"],
    boxes: Real[ArrayLike, "*batch 4"],
    input_size: Sequence[int] | str = (256, 192),
    padding: float = PADDING,
) -> Float[Array, "*batch K C"]:
    """point / input size * crop size + the crop's corner, for the `crop_boxes` of the people's own `boxes`.

    Confidences pass through.

    >>> crop_to_image(np.array([[96, 128, 0.5]]), np.array([100, 100, 20, 80]), (256, 192)).tolist()
    [[110.0, 140.0, 0.5]]
    """
    shape = jnp.shape(keypoints)
    if len(shape) < 2 or shape[-1] not in (2, 3) or jnp.shape(boxes) != (*shape[:-2], 4):
        raise InputError(
            f"keypoints and boxes need shapes (..., K, 2 or 3) and (..., 4); got {shape} and {jnp.shape(boxes)}"
        )
    return _crop_to_image(keypoints, boxes, checked_size(input_size), padding)


@functools.partial(jax.jit, static_argnames="size")
@on_any_mesh(item_axes=1)
def _crop_boxes(boxes: Array, size: tuple[int, int], padding: Array) -> Array:
    (values,) = as_floats(boxes)
    aspect, width, height = size[1] / size[0], values[..., 2] * padding, values[..., 3] * padding
    sizes = jnp.stack([jnp.maximum(width, height * aspect), jnp.maximum(width / aspect, height)], -1)
    return jnp.concatenate([values[..., :2] + (values[..., 2:] - sizes) / 2, sizes], -1)


@functools.partial(jax.jit, static_argnames="size")
@on_any_mesh(item_axes=2)
def _crop_to_image(keypoints: Array, boxes: Array, size: tuple[int, int], padding: Array) -> Array:
    poses, crops = as_floats(keypoints, _crop_boxes(boxes, size, padding))
    scale = crops[..., 2:] / jnp.broadcast_to(np.array(size[::-1], poses.dtype), crops[..., 2:].shape)
    return jnp.concatenate([poses[..., :2] * scale[..., None, :] + crops[..., None, :2], poses[..., 2:]], -1)
