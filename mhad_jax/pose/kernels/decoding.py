"""From a top-down model's heatmaps or SimCC vectors to keypoints, as MMPose 1.3 decodes them.

Sizes are (height, width). Keypoints come out as x, y and confidence, in the pixels of the model's input.
"""

import functools
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Real

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.numerics import as_floats, fence, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.protocol import checked_size
from mhad_jax.pose.schema import Schema, load_schema

Method = Literal["msra", "dark", "udp"]
# The least and the greatest that a blurred value may be before its logarithm is taken.
_LIMITS = {"dark": (1e-10, np.inf), "udp": (1e-3, 50.0)}
_STENCIL = np.arange(-2, 3, dtype=np.int32)
_MAPS_AT_ONCE, _LEAST_RUN = 32, 16


@takes_any_array
def decode_heatmaps(
    heatmaps: Real[ArrayLike, "*batch K H W"],
    input_size: Sequence[int] | str = (256, 192),
    method: Method = "msra",
    *,
    blur_kernel: int = 11,
) -> Float[Array, "*batch K 3"]:
    """Each heatmap's first maximum, refined, and its raw value as the confidence.

    `method` must be the one that the model was trained for:

    - "msra": a quarter of a pixel toward the higher neighbour, times input size / heatmap size.
    - "dark": one Newton step on the logarithm of the blurred map (Zhang et al., 2020), scaled likewise.
    - "udp": a like step (Huang et al., 2020), times input size / (heatmap size - 1).

    A map with nothing above 0 gives the heatmap's pixel (-1, -1), scaled as any other is. A map with NaN
    gives NaN. `blur_kernel` is 11 for targets of sigma 2, and 17 for sigma 3.

    >>> heatmap = np.zeros((1, 64, 48), np.float32)
    >>> heatmap[0, 10, 20:22] = 0.75, 0.5
    >>> decode_heatmaps(heatmap, (256, 192)).tolist()
    [[81.0, 40.0, 0.75]]
    """
    if method not in ("msra", "dark", "udp"):
        raise InputError(f"method is {method!r}; choose msra, dark or udp")
    if blur_kernel < 9 or not blur_kernel % 2:
        raise InputError(f"blur_kernel is {blur_kernel}; it must be odd, and at least 9")
    size, shape = checked_size(input_size), jnp.shape(heatmaps)
    if len(shape) < 3 or min(shape[-2:]) < 2 or abs(shape[-2] * size[1] / (shape[-1] * size[0]) - 1) > 0.1:
        raise InputError(
            f"heatmaps need shape (..., K, H, W), with H and W at least 2 and in the proportion of input_size, "
            f"which is {size[0]} high and {size[1]} wide; got {shape}"
        )
    return _decode_heatmaps(heatmaps, size, method, blur_kernel)


@takes_any_array
def decode_simcc(
    x: Real[ArrayLike, "*batch K X"], y: Real[ArrayLike, "*batch K Y"], split_ratio: float = 2.0
) -> Float[Array, "*batch K 3"]:
    """Each axis's first maximum over `split_ratio` (Li et al., 2022). The confidence is the smaller maximum.

    If that is not above 0, both positions are -1 before the division.

    >>> decode_simcc(np.array([[0, 0, 0, 0.5]]), np.array([[0, 0.75, 0]])).tolist()
    [[1.5, 0.5, 0.5]]
    """
    if jnp.ndim(x) < 2 or jnp.shape(x)[:-1] != jnp.shape(y)[:-1]:
        raise InputError(f"x and y need shapes (..., K, X) and (..., K, Y); got {jnp.shape(x)} and {jnp.shape(y)}")
    return _decode_simcc(x, y, split_ratio)


@takes_any_array
@functools.partial(jax.jit, static_argnames=("schema", "shift"))
@on_any_mesh(item_axes=3)
def flip_average(
    heatmaps: Real[ArrayLike, "*batch K H W"],
    of_mirror_image: Real[ArrayLike, "*batch K H W"],
    schema: Schema | PathLike = "coco",
    *,
    shift: bool,
) -> Float[Array, "*batch K H W"]:
    """The mean of a crop's heatmaps and its mirror image's, turned back and with left and right exchanged.

    `shift` moves the latter one pixel to the right, as MMPose's `shift_heatmap` does: true for MSRA and
    DARK models, and false for UDP.

    >>> plain, mirrored = np.zeros((2, 17, 1, 3))
    >>> mirrored[1, 0, 0] = 1  # The left eye, on the left edge.
    >>> flip_average(plain, mirrored, shift=False)[2].tolist()  # The right eye, on the right edge.
    [[0.0, 0.0, 0.5]]
    """
    plain, back = _with_sides_exchanged(heatmaps, of_mirror_image, schema, -3)
    back = back[..., ::-1]
    return (plain + (jnp.concatenate([back[..., :1], back[..., :-1]], -1) if shift else back)) / 2


@takes_any_array
@functools.partial(jax.jit, static_argnames="schema")
@on_any_mesh(item_axes=2)
def flip_average_simcc(
    vectors: tuple[ArrayLike, ArrayLike],
    of_mirror_image: tuple[ArrayLike, ArrayLike],
    schema: Schema | PathLike = "coco",
) -> tuple[Array, Array]:
    """`flip_average` for SimCC's pairs of x and y vectors, of which only x is reversed.

    >>> plain, mirrored = np.zeros((2, 17, 3))
    >>> mirrored[1, 0] = 1
    >>> [axis[2].tolist() for axis in flip_average_simcc((plain, plain), (mirrored, mirrored))]
    [[0.0, 0.0, 0.5], [0.5, 0.0, 0.0]]
    """
    (x, back_x), (y, back_y) = (
        _with_sides_exchanged(*pair, schema, -2) for pair in zip(vectors, of_mirror_image, strict=True)
    )
    return (x + back_x[..., ::-1]) / 2, (y + back_y) / 2


def _with_sides_exchanged(
    plain: ArrayLike, mirrored: ArrayLike, schema: Schema | PathLike, axis: int
) -> tuple[Array, Array]:
    (first, second), chosen = as_floats(plain, mirrored), load_schema(schema)
    if first.shape != second.shape or first.ndim < -axis or first.shape[axis] != len(chosen):
        raise InputError(
            f"both outputs need one shape, with the {chosen.name} schema's {len(chosen)} keypoints on axis {axis}; "
            f"got {first.shape} and {second.shape}"
        )
    if (chosen.mirrored == np.arange(len(chosen))).all():
        raise InputError(f"the {chosen.name} schema does not say which keypoints mirror each other; add `mirror_pairs`")
    return first, jnp.take(second, chosen.mirrored, axis)


@jax.jit
@on_any_mesh(item_axes=2)
def _decode_simcc(x: Array, y: Array, split_ratio: Array) -> Array:
    (column, across), (row, down) = (_first_maximum(each.reshape(-1, each.shape[-1])) for each in as_floats(x, y))
    confidence = jnp.minimum(across, down)
    points = jnp.where((confidence > 0)[:, None], jnp.stack([column, row], -1), -1) / split_ratio
    points = jnp.where(jnp.isnan(confidence)[:, None], jnp.nan, points)
    return jnp.column_stack([points.astype(confidence.dtype), confidence]).reshape(*x.shape[:-1], 3)


@functools.partial(jax.jit, static_argnames=("size", "method", "blur_kernel"))
@on_any_mesh(item_axes=3)
def _decode_heatmaps(heatmaps: Array, size: tuple[int, int], method: Method, blur_kernel: int) -> Array:
    height, width = heatmaps.shape[-2:]
    (maps,) = as_floats(heatmaps.reshape(-1, height, width))
    position, peak = _first_maximum(maps.reshape(len(maps), height * width))
    y, x = jnp.divmod(position, width)
    if method == "msra":
        step = _quarter_step(maps, y, x)
    else:
        logarithm = jnp.log(_blurred_around(maps, y, x, peak, blur_kernel, _LIMITS[method]))
        step = _udp_step(logarithm) if method == "udp" else _dark_step(logarithm, y, x, height, width)
    points = jnp.where((peak > 0)[:, None], jnp.stack([x, y], -1) + step, -1)
    scale = np.divide(size[::-1], np.subtract((width, height), method == "udp")).astype(maps.dtype)
    points = jnp.where(jnp.isnan(peak)[:, None], jnp.nan, points * scale[None])
    return jnp.column_stack([points, peak]).reshape(*heatmaps.shape[:-2], 3)


def _first_maximum(rows: Array) -> tuple[Array, Array]:
    """Its position and its value, which is NaN if any is."""

    def on_cpu() -> tuple[Array, Array]:
        # There a reduction's maximum passes over NaN. That of two arrays does not, and nor does a sum.
        thinned = blocks = _in_parts(rows)
        if len(runs := jnp.unstack(_in_parts(blocks, _LEAST_RUN), axis=-2)) >= 4:  # Fewer would not repay the copy.
            thinned = fence(functools.reduce(jnp.maximum, runs))
        position, peak = _search(blocks, thinned)
        return position, jnp.where(jnp.isnan(fence(lax.collapse(thinned, 1).sum(-1))), jnp.nan, peak)

    return lax.platform_dependent(cpu=on_cpu, default=lambda: _search(*[_in_parts(rows)] * 2))


def _search(blocks: Array, thinned: Array) -> tuple[Array, Array]:
    """Narrows down block by block: plain maxima run at memory bandwidth, which an argmax does not.

    `thinned` has the same maximum in each block.
    """
    if 1 in blocks.shape[1:]:
        rows = blocks.reshape(len(blocks), blocks.shape[1] * blocks.shape[2])
        return rows.argmax(-1).astype(jnp.int32), rows.max(-1)
    first = fence(thinned.max(-1)).argmax(-1).astype(jnp.int32)
    best = _in_parts(jnp.take_along_axis(blocks, first[:, None, None], 1, mode="promise_in_bounds")[:, 0])
    within, peak = _search(best, best)
    return first * blocks.shape[2] + within, peak


def _in_parts(values: Array, least: int = 1) -> Array:
    """The last axis as up to 16 equal parts, each of `least` values or more."""
    *batch, size = values.shape
    parts = max(count for count in range(1, 17) if count == 1 or (not size % count and size >= least * count))
    return values.reshape(*batch, parts, size // parts)


def _quarter_step(maps: Array, y: Array, x: Array) -> Array:
    height, width = maps.shape[1:]

    def slope(down: int, across: int) -> Array:
        after, before = (maps.at[jnp.arange(len(maps)), y + s * down, x + s * across].get(mode="clip") for s in (1, -1))
        return jnp.sign(after - before) / 4

    across = jnp.where((x > 1) & (x < width - 1) & (y > 0), slope(0, 1), 0)
    return jnp.stack([across, jnp.where((y > 1) & (y < height - 1) & (x > 0), slope(1, 0), 0)], -1)


def _blurred_around(maps: Array, y: Array, x: Array, peak: Array, kernel: int, limits: tuple[float, float]) -> Array:
    """(maps, 5, 5): the blurred map around each peak, scaled to the old maximum and clipped. Its edges repeat."""
    rows, columns = (_blur_matrix(size, kernel, maps.dtype) for size in maps.shape[1:])

    def blur(parts: Array, down: Array, across: Array) -> Array:
        return jnp.matmul(jnp.matmul(down, parts, precision="highest"), across.mT, precision="highest")

    def window(centre: Array, matrix: np.ndarray) -> tuple[Array, int, Array]:
        """Where the pixels that reach the stencil start, how many they are, and their weights."""
        span = min(kernel + len(_STENCIL) - 1, len(matrix))
        starts = np.clip(np.arange(len(matrix)) - span // 2, 0, len(matrix) - span).astype(np.int32)
        stencils = np.clip(np.arange(len(matrix))[:, None] + _STENCIL, 0, len(matrix) - 1)
        weights = matrix[stencils[:, :, None], (starts[:, None] + np.arange(span))[:, None]]
        return take(jnp.asarray(starts), centre), span, take(jnp.asarray(weights), centre)

    (top, high, down), (left, wide, across) = window(y, rows), window(x, columns)
    near = blur(
        jax.vmap(lambda one, *corner: lax.dynamic_slice(one, corner, (high, wide)))(maps, top, left), down, across
    )

    def where_it_matters() -> Array:
        # The scale cancels in the logarithm's differences unless a value is clipped, so few maps need the whole blur.
        local = near.max((1, 2))
        matters = (peak > 0) & ((near.min((1, 2)) < limits[0]) | (peak > limits[1]))
        size = -(-len(maps) // _MAPS_AT_ONCE) * _MAPS_AT_ONCE
        (chosen,) = jnp.nonzero(matters, size=size, fill_value=len(maps))

        def settle(maxima: Array, some: Array) -> tuple[Array, None]:
            def exactly() -> Array:
                return blur(maps.at[some].get(mode="clip"), jnp.asarray(rows[None]), jnp.asarray(columns[None])).max(
                    (1, 2)
                )

            found = lax.cond(some[0] < len(maps), exactly, lambda: jnp.zeros_like(local, shape=_MAPS_AT_ONCE))
            return maxima.at[some].set(found, mode="drop"), None

        return lax.scan(settle, local, chosen.reshape(-1, _MAPS_AT_ONCE))[0]

    def everywhere() -> Array:
        return _shifted_sum(lax.optimization_barrier(_shifted_sum(maps, kernel, 1)), kernel, 2).max((1, 2))

    maximum = lax.platform_dependent(cpu=where_it_matters, default=everywhere) if len(maps) else peak
    return jnp.clip(near * (peak / jnp.where(maximum == 0, 1, maximum))[:, None, None], *limits)


def _shifted_sum(maps: Array, kernel: int, axis: int) -> Array:
    """The blur along one axis. On a GPU this takes a third of the time of a product with `_blur_matrix`."""
    padded = jnp.pad(maps, [(kernel // 2,) * 2 if each == axis else (0, 0) for each in range(maps.ndim)])
    weights = _blur_matrix(kernel, kernel, maps.dtype)[kernel // 2]
    terms = (weight * lax.slice_in_dim(padded, i, i + maps.shape[axis], axis=axis) for i, weight in enumerate(weights))
    return functools.reduce(jnp.add, terms)


def _blur_matrix(size: int, kernel: int, dtype: np.dtype) -> np.ndarray:
    """A Gaussian blur along one axis, with zeros outside. Its width follows from the kernel's size, as in OpenCV."""
    sigma, reach = 0.3 * ((kernel - 1) / 2 - 1) + 0.8, kernel // 2
    offsets = np.arange(size)[:, None] - np.arange(size)
    total = np.exp(-np.square(np.arange(-reach, reach + 1) / sigma) / 2).sum()
    return np.where(np.abs(offsets) <= reach, np.exp(-np.square(offsets / sigma) / 2) / total, 0).astype(dtype)


def _dark_step(log: Array, y: Array, x: Array, height: int, width: int) -> Array:
    xx, yy = (log[:, 2, 4] - 2 * log[:, 2, 2] + log[:, 2, 0]) / 4, (log[:, 4, 2] - 2 * log[:, 2, 2] + log[:, 0, 2]) / 4
    xy = (log[:, 3, 3] - log[:, 1, 3] - log[:, 3, 1] + log[:, 1, 1]) / 4
    inside = (x > 1) & (x < width - 2) & (y > 1) & (y < height - 2)
    return jnp.where(inside[:, None], _newton_step(log, xx, xy, yy), 0)


def _udp_step(log: Array) -> Array:
    xx, yy = log[:, 2, 3] - 2 * log[:, 2, 2] + log[:, 2, 1], log[:, 3, 2] - 2 * log[:, 2, 2] + log[:, 1, 2]
    xy = (log[:, 3, 3] - 2 * log[:, 2, 2] + log[:, 1, 1] - xx - yy) / 2
    tiny = float(np.finfo(np.float32).eps)
    return _newton_step(log, xx + tiny, xy, yy + tiny)


def _newton_step(log: Array, xx: Array, xy: Array, yy: Array) -> Array:
    dx, dy, determinant = (log[:, 2, 3] - log[:, 2, 1]) / 2, (log[:, 3, 2] - log[:, 1, 2]) / 2, xx * yy - xy * xy
    step = jnp.stack([xy * dy - yy * dx, xy * dx - xx * dy], -1)
    return jnp.where((determinant == 0)[:, None], 0, step / jnp.where(determinant == 0, 1, determinant)[:, None])
