"""Least-squares similarity alignment of one skeleton to another.

A library SVD of many 3 x 3 matrices runs them one at a time. Here matrices have their two
axes first and the batch behind, so that every step is elementwise over the batch.
"""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from mhad_jax.core.numerics import as_floats, fence, reduce_together
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.motion.kernels.shapes import check_coordinates, check_shapes, joint_weights, weighted

Matrices = Float[Array, "D D *batch"]


@takes_any_array
@jax.jit
@on_any_mesh(item_axes=2)
def align(
    poses: Real[ArrayLike, "*batch K D"],
    targets: Real[ArrayLike, "*batch K D"],
    joint_mask: Shaped[ArrayLike, "..."] | None = None,
) -> Float[Array, "*batch K D"]:
    """Rotates, scales and moves each pose onto its target, fitting the joints in `joint_mask`.

    Masked joints come back at the target's centre.

    It is s R p + t, with s >= 0 and R a rotation, for the least sum of squared distances (Umeyama, 1991).

    >>> np.allclose(align(np.array([[5.0, 5.0], [5.0, 9.0]]), np.eye(2)), np.eye(2), atol=1e-6)
    True
    """
    moving, fixed = as_floats(poses, targets)
    check_shapes(moving.shape, fixed.shape, axes=2)
    check_coordinates(fixed.shape)
    moved, _, centre = _fit(moving, fixed, joint_mask)
    return jnp.stack([x + shift for x, shift in zip(moved, centre, strict=True)], -1).reshape(fixed.shape)


def squares_after_alignment(poses: Array, targets: Array, joint_mask: Array | None) -> Float[Array, "*batch K"]:
    """Each joint's squared distance from its target; 0 for masked joints."""
    moved, goal, _ = _fit(poses, targets, joint_mask)
    offsets = [x - y for x, y in zip(moved, goal, strict=True)]
    return fence(_dot(offsets, offsets)).reshape(targets.shape[:-1])


def _fit(moving: Array, fixed: Array, joint_mask: ArrayLike | None) -> tuple[list[Array], list[Array], list[Array]]:
    """The aligned poses and the targets, both around the targets' centre, and that centre.

    Each is a list of coordinates over one flat batch axis, which is the form that XLA vectorises.
    """
    joints, size = fixed.shape[-2:]
    weights = joint_weights(True if joint_mask is None else joint_mask, fixed.shape[:-1]).reshape(-1, joints)
    kept, total = weights.astype(bool), weights.sum(-1).astype(fixed.dtype)
    count = joints if joint_mask is None else jnp.where(total == 0, 1, total)
    flat = [points.reshape(-1, joints, size) for points in (moving, fixed)]

    def sums(terms: list[Array]) -> list[Array]:
        return _sums([weighted(term, weights) for term in terms])

    columns = [jnp.where(kept, points[..., axis], 0) for points in flat for axis in range(size)]
    centres = [(total / count)[:, None] for total in sums(columns)]
    centred = [jnp.where(kept, column - centre, 0) for column, centre in zip(columns, centres, strict=True)]
    source, goal = centred[:size], centred[size:]
    spread, *products = sums([_dot(source, source), *(y * x for y in goal for x in source)])

    rotation = best_rotation(jnp.stack(products).reshape(size, size, -1))
    scale = jnp.maximum(_dot(rotation.reshape(size * size, -1), products), 0) / jnp.where(spread == 0, 1, spread)
    transform = rotation * scale[None, None]
    return [_dot(row[..., None], source) for row in transform], goal, centres[size:]


@jax.custom_jvp
def _sums(arrays: list[Array]) -> list[Array]:
    return reduce_together(arrays, [0] * len(arrays), [jnp.add] * len(arrays))


@_sums.defjvp
def _sums_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[list[Array], list[Array]]:
    return _sums(*primals), [tangent.sum(-1) for tangent in tangents[0]]


@jax.custom_jvp
def best_rotation(covariance: Matrices) -> Matrices:
    """The proper rotation R that maximises sum(R * covariance)."""
    largest = functools.reduce(jnp.maximum, [jnp.abs(entry) for row in covariance for entry in row])
    scaled = covariance / jnp.where(largest == 0, 1, largest)[None, None]
    if len(covariance) == 2:
        angle = jnp.arctan2(scaled[1, 0] - scaled[0, 1], scaled[0, 0] + scaled[1, 1])
        return jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    return _rotation_in_space(scaled) if len(covariance) == 3 else jnp.ones_like(scaled)


@best_rotation.defjvp
def _best_rotation_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Differentiates the optimality condition, that R^T M is symmetric.

    An SVD's own derivative is infinite wherever two singular values are equal.
    """
    product = functools.partial(jnp.matmul, precision="highest")
    result = best_rotation(*primals)
    rotation, matrix, change = (jnp.moveaxis(m, (0, 1), (-2, -1)) for m in (result, *primals, *tangents))
    values, basis = jnp.linalg.eigh(product(rotation.mT, matrix))
    in_basis = product(product(product(rotation, basis).mT, change), basis)
    stiffness = values[..., :, None] + values[..., None, :]
    free = stiffness <= 8 * jnp.finfo(values.dtype).eps * values[..., -1:, None]
    spin = jnp.where(free, 0, (in_basis - in_basis.mT) / jnp.where(free, 1, stiffness))
    turned = product(product(product(rotation, basis), spin), basis.mT)
    return result, jnp.moveaxis(turned, (-2, -1), (0, 1))


def _rotation_in_space(matrix: Array) -> Array:
    """One-sided Jacobi SVD. A column holds M v in its first three entries and v in its last three."""
    identity = jnp.eye(3, dtype=matrix.dtype).reshape(3, 3, *[1] * (matrix.ndim - 2))
    stacked = jnp.concatenate([matrix, jnp.broadcast_to(identity, matrix.shape)])
    sweeps = 5 if matrix.dtype == jnp.float32 else 7
    first, second, third = lax.platform_dependent(
        stacked,
        cpu=functools.partial(_turn_in_a_loop, 3 * sweeps),
        default=functools.partial(_turn_unrolled, 3 * sweeps),
    )
    first, second = _longer_first(first, second)
    first, third = _longer_first(first, third)
    second, _ = _longer_first(second, third)

    # Taking both third axes as cross products rules out a reflection. Where a skeleton is a
    # point or a line, the missing axes do not affect any distance, so any will do.
    along = _unit(first[:3], fallback=identity[0])
    helper = jnp.where((jnp.abs(along[0]) < 0.5)[None], identity[0], identity[1])
    normal = _unit(_cross(along, second[:3]), fallback=_cross(along, helper))
    axes = [(along, first[3:]), (_cross(normal, along), second[3:]), (normal, _cross(first[3:], second[3:]))]
    return functools.reduce(jnp.add, [image[:, None] * source[None] for image, source in axes])


def _turn_in_a_loop(turns: int, stacked: Array) -> tuple[Array, ...]:
    def step(_: Array, columns: tuple[Array, ...]) -> tuple[Array, ...]:
        a, b, waiting = columns
        cosine, sine = (each[None] for each in _orthogonalising_turn(a, b))
        return sine * a + cosine * b, waiting, cosine * a - sine * b

    return lax.fori_loop(0, turns, step, tuple(stacked[:, i] for i in range(3)))


def _turn_unrolled(turns: int, stacked: Array) -> tuple[Array, ...]:
    """With every entry an array of its own, an accelerator keeps them in registers from turn to turn."""
    a, b, waiting = (list(stacked[:, i]) for i in range(3))
    for _ in range(turns):
        cosine, sine = _orthogonalising_turn(a, b)
        pairs = list(zip(a, b, strict=True))
        a, b, waiting = [sine * x + cosine * y for x, y in pairs], waiting, [cosine * x - sine * y for x, y in pairs]
    return tuple(jnp.stack(column) for column in (a, b, waiting))


def _orthogonalising_turn(a: Any, b: Any) -> tuple[Array, Array]:
    """The cosine and sine that make two columns orthogonal."""
    overlap = 2 * _dot(a[:3], b[:3])
    gap = _dot(b[:3], b[:3]) - _dot(a[:3], a[:3])
    reach = jnp.abs(gap) + jnp.sqrt(gap * gap + overlap * overlap)
    tangent = jnp.where(gap < 0, -overlap, overlap) / jnp.where(reach == 0, 1, reach)
    cosine = 1 / jnp.sqrt(1 + tangent * tangent)
    return cosine, cosine * tangent


def _longer_first(a: Array, b: Array) -> tuple[Array, Array]:
    swap = (_dot(a[:3], a[:3]) < _dot(b[:3], b[:3]))[None]
    return jnp.where(swap, b, a), jnp.where(swap, a, b)


def _unit(vector: Array, fallback: Array) -> Array:
    vanishes = _dot(vector, vector) <= jnp.finfo(vector.dtype).eps ** 2
    chosen = jnp.where(vanishes[None], fallback, vector)
    return chosen / jnp.sqrt(_dot(chosen, chosen))[None]


def _dot(a: Iterable[Array], b: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, [x * y for x, y in zip(a, b, strict=True)])


def _cross(a: Array, b: Array) -> Array:
    return jnp.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])
