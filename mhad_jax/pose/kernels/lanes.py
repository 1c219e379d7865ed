"""One matching is made for each area range and threshold. Each is a *lane*: one bit of a uint32."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from mhad_jax.pose.protocol import Protocol

NO_LANES, ALL_LANES = np.uint32(0), np.uint32(2**32 - 1)


def threshold_lanes(oks: Array, protocol: Protocol) -> UInt32[Array, "..."]:
    """The lanes whose threshold each OKS meets."""
    meets = [oks >= float(cutoff) for cutoff in protocol.cutoffs]
    return _lanes_where(meets, protocol.lane_bits.sum(0, dtype=np.uint32))


def area_lanes(area: Array, protocol: Protocol) -> UInt32[Array, "..."]:
    """The lanes whose range holds each area."""
    inside = [(area >= smallest) & (area <= largest) for smallest, largest in protocol.area_ranges]
    return _lanes_where(inside, protocol.lane_bits.sum(1, dtype=np.uint32))


def counted_lanes(area: Array, ignored: Array, protocol: Protocol) -> UInt32[Array, "..."]:
    """The lanes in which each person is to be found. In the others they are ignored."""
    return jnp.where(ignored, NO_LANES, area_lanes(area, protocol))


def false_positive_lanes(inside: Any, matched: Any) -> Any:
    """A detection is a false positive where its area is in range and it matches nobody, ignored or not."""
    return inside & ~matched


def in_main_lane(lanes: Any) -> Any:
    """Whether the lane of all areas at the first threshold is set. It pairs people for LiCC and the analysis."""
    return (lanes & 1) != 0


def in_lanes(lanes: Any, bits: np.ndarray) -> Any:
    """Whether each of `bits` is set, on new trailing axes."""
    return (lanes.reshape(lanes.shape + (1,) * bits.ndim) & bits.reshape((1,) * lanes.ndim + bits.shape)) != 0


def in_area_ranges(lanes: Any, protocol: Protocol) -> Any:
    """Whether each area range is set, for lanes that do not depend on the threshold."""
    return in_lanes(lanes, protocol.lane_bits[:, 0])


def _lanes_where(conditions: list[Array], lanes: np.ndarray) -> Array:
    chosen = [jnp.where(holds, bits, NO_LANES) for holds, bits in zip(conditions, lanes, strict=True)]
    return functools.reduce(jnp.bitwise_or, chosen)
