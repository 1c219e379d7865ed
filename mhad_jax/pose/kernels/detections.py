"""A detection's extent and area, and whether it can be scored at all."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

from mhad_jax.core.numerics import as_floats
from mhad_jax.pose.kernels.oks import extent


class Measures(NamedTuple):
    """`corners` are the least x and y and the greatest x and y. `area` decides a false positive's area range."""

    corners: Float[Array, "*batch 4"]
    area: Float[Array, "*batch"]
    finite: Bool[Array, "*batch"]


def box_areas(boxes: Real[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    """NaN for a row of NaN, which stands for no box; infinite for any other box that is not finite."""
    (values,) = as_floats(boxes)
    faulty = ~(jnp.isfinite(values).all(-1) | jnp.isnan(values).all(-1))
    return jnp.where(faulty, jnp.inf, values[..., 2].astype(float) * values[..., 3].astype(float))


def measure(poses: Real[Array, "*batch K C"], box_area: Array | None, body_keypoints: int | None) -> Measures:
    """The area is that of a detection's own box, or else of its extent: of its body alone, if that is given."""
    corners, finite = extent(poses)
    sized = corners if body_keypoints in (None, poses.shape[-2]) else extent(poses[..., :body_keypoints, :])[0]
    left, top, right, bottom = (sized[..., i].astype(float) for i in range(4))
    area = (right - left) * (bottom - top)
    if box_area is None:
        return Measures(corners, area, finite)
    return Measures(corners, jnp.where(jnp.isnan(box_area), area, box_area), finite & ~jnp.isinf(box_area))
