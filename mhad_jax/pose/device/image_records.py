"""Everything that AP and LiCC need to remember about one image, in a fixed shape."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from mhad_jax.numerics import as_floats
from mhad_jax.pose.device.batches import TruthBatch
from mhad_jax.pose.kernels import licc, matching
from mhad_jax.pose.kernels.oks import extent, oks_matrix, result_area
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import Schema

_NO_LANES = np.uint32(0)


class ImageRecord(NamedTuple):
    """A blank record is nowhere greater than a real one, so `maximum` can fill a slot.

    Attributes:
        scores: The best results' scores, greatest first.
        found, false: The lanes in which each of them is a true and a false positive.
        people: How many people are to be found in each area range.
        fingerprint: A hash of the rest; 0 for a blank record.
    """

    scores: Float[Array, "*images M"]
    found: UInt32[Array, "*images M"]
    false: UInt32[Array, "*images M"]
    people: Int[Array, "*images A"]
    tally: Int[Array, "*images 6"]
    confidence_range: Float[Array, "*images 2"]
    fingerprint: UInt32[Array, "*images"]


def blank_records(count: int, protocol: Protocol) -> ImageRecord:
    results = count, protocol.max_results
    return ImageRecord(
        scores=jnp.full(results, -jnp.inf, float),
        found=jnp.zeros(results, jnp.uint32),
        false=jnp.zeros(results, jnp.uint32),
        people=jnp.zeros((count, len(protocol.area_ranges)), jnp.int32),
        tally=jnp.zeros((count, 6), jnp.int32),
        confidence_range=jnp.full((count, 2), -jnp.inf, float),
        fingerprint=jnp.zeros(count, jnp.uint32),
    )


def image_record(
    truth: TruthBatch,
    keypoints: Array,
    scores: Array,
    mask: Array,
    boxes: Array | None,
    *,
    schema: Schema,
    protocol: Protocol,
) -> tuple[ImageRecord, Array]:
    """One image's record, and whether its results were finite. `truth` has no batch axis."""
    poses, scores, _ = as_floats(keypoints, scores, truth.keypoints)
    corners, finite = extent(poses)
    areas = result_area(corners, None if boxes is None else as_floats(boxes, corners)[0])
    all_finite = (~mask | (finite & jnp.isfinite(scores) & jnp.isfinite(areas))).all()
    confidences = poses[..., 2] if poses.shape[-1] == 3 else jnp.zeros_like(poses[..., 0])
    limits = licc.confidence_range(confidences, mask)

    scores = jnp.where(mask, scores, -jnp.inf)
    best = jnp.argsort(-scores, stable=True)[: protocol.max_results]
    real, present = mask[best], jnp.asarray(truth.person_mask, bool)
    similarity = oks_matrix(poses[best], truth.keypoints, truth.areas, np.array(schema.sigmas), truth.boxes)
    lanes = jnp.where(real[:, None] & present[None], matching.threshold_lanes(similarity, protocol), _NO_LANES)
    pairs = matching.pairs_of_matrix(similarity, lanes)
    crowd = jnp.asarray(truth.crowd, bool)
    counts = present & ~crowd & ~jnp.asarray(truth.ignored, bool)
    counted = jnp.where(counts, matching.area_lanes(jnp.asarray(truth.areas), protocol), _NO_LANES)
    won, excused = matching.match_pairs(pairs, counted, crowd)

    # A result wins each lane at most once, so adding lanes is the same as joining them.
    found, matched = (jax.ops.segment_sum(each, pairs.result, len(best)) for each in (won, won | excused))
    false = jnp.where(real, matching.area_lanes(areas[best], protocol), _NO_LANES) & ~matched
    partner = jnp.full(len(counted), -1).at[pairs.person].max(jnp.where(won & 1, pairs.result, -1))
    labelled = (jnp.asarray(truth.keypoints)[..., 2] > 0) & ((counted & 1) != 0)[:, None]
    spare = 0, protocol.max_results - len(best)
    parts = (
        jnp.pad(scores[best], spare, constant_values=-jnp.inf),
        jnp.pad(found, spare),
        jnp.pad(false, spare),
        matching.in_lanes(counted, protocol.lane_bits[:, 0]).sum(0, dtype=jnp.int32),
        licc.tally(confidences[best[partner]], labelled, partner >= 0, schema).sum(0, dtype=jnp.int32),
        limits,
    )
    return ImageRecord(*parts, _fingerprint(parts)), all_finite


def _fingerprint(parts: tuple[Array, ...]) -> Array:
    words = jnp.concatenate([lax.bitcast_convert_type(part, jnp.uint32).ravel() for part in parts])
    mixed = (words ^ (words >> 15)) * (np.arange(1, 2 * len(words), 2, dtype=np.uint32) * np.uint32(0x9E3779B1))
    return jnp.maximum((mixed ^ (mixed >> 13)).sum(dtype=jnp.uint32), 1)
