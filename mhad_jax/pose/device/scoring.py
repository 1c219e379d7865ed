"""`score`: a whole set of detections in one program of fixed shape."""

import functools
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Real, Shaped

from mhad_jax.core.accumulation import padding_mask
from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.checks.detections import LARGEST_NORMALISED
from mhad_jax.pose.device.figures import NOT_FINITE, figures, raise_faults, with_faults
from mhad_jax.pose.device.pairs import match_people
from mhad_jax.pose.kernels import licc, nms, sorting
from mhad_jax.pose.kernels.detections import box_areas, measure
from mhad_jax.pose.kernels.lanes import NO_LANES, area_lanes, false_positive_lanes, in_main_lane
from mhad_jax.pose.kernels.precision import Ranked, lane_curves, summaries
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import CROWDING_FIGURES, Options, Protocol
from mhad_jax.pose.schema import Schema, keypoint_mismatch

FAULTS = {
    "unlisted": "an image or category index lay outside the ground truth's lists; turn ids into positions with "
    "truth.image_index and truth.category_index, and mask padding out",
    "invalid": NOT_FINITE + ", or the mask held something other than 0 and 1",
    "normalised": "the coordinates lie around 0 to 1, but the ground truth is in pixels",
    "too_crowded": "an image has more detections that survive NMS than one program has turns for; use `evaluate`",
}
_TURNS_FACTOR = 3


class Detections(NamedTuple):
    """N detections, of which those with a false `mask` are padding. A row of NaN is no box."""

    image: Int[Array, " N"]
    category: Int[Array, " N"] | None
    keypoints: Real[Array, "N K C"]
    scores: Real[Array, " N"]
    mask: Bool[Array, " N"]
    boxes: Real[Array, "N 4"] | None


class Scored(NamedTuple):
    """The scores, the faults, and what `evaluate` reports beside them."""

    scores: dict[str, Array]
    faults: dict[str, Array]
    counts: dict[str, Array]
    confidence_range: Array


def score(
    labels: Labels,
    index: Int[ArrayLike, " N"],
    keypoints: Real[ArrayLike, "N K C"],
    scores: Real[ArrayLike, " N"],
    mask: Shaped[ArrayLike, " N"] | None = None,
    boxes: Real[ArrayLike, "N 4"] | None = None,
    *,
    category_index: Int[ArrayLike, " N"] | None = None,
    **options: Unpack[Options],
) -> dict[str, Array]:
    """AP, AR, their curves and LiCC for a whole set of detections, in any order. For use under `jit` and `vmap`.

    Args:
        labels: From `truth.on_device()`. Pass it into `jit` as an argument.
        index: Each detection's image, from `truth.image_index(image_ids)`.
        keypoints: x, y and perhaps a confidence, in pixels.
        mask: False for padding, which may hold anything.
        boxes: x, y, width and height, with a row of NaN for a detection that has none.
        category_index: From `truth.category_index(category_ids)`; needed if there are several categories.
        options: As in `evaluate`. They are static.

    Returns:
        `evaluate`'s metrics, with NaN for null; `precision` and `recall`, shaped as there; the number of
        `detections`; and the flags `unlisted`, `invalid`, `normalised` and `too_crowded`.
        Inside `jit`, any makes every score NaN.

    Raises:
        InputError: The shapes do not fit or, outside `jit`, a flag is set.
    """
    check_labels(labels, category_index is not None)
    protocol = Protocol.of(**options)
    with jax.debug_nans(False):
        return raise_faults(_score(labels, (index, keypoints, scores, mask, boxes, category_index), protocol), FAULTS)


@takes_any_array
@functools.partial(jax.jit, static_argnames="protocol")
@on_any_mesh()
def _score(labels: Labels, arrays: tuple[Any, ...], protocol: Protocol) -> dict[str, Array]:
    scored = score_detections(labels, checked_detections(labels.schema, *arrays), protocol)
    return with_faults(scored.scores, scored.faults)


def check_labels(labels: Labels, has_categories: bool) -> None:
    if not isinstance(labels, Labels):
        raise InputError(f"labels must come from truth.on_device(); got {type(labels).__name__}")
    if labels.categories > 1 and not has_categories:
        raise InputError("the ground truth has several categories, so detections need a `category_index`")


def checked_detections(
    schema: Schema, index: Any, keypoints: Any, scores: Any, mask: Any, boxes: Any, category_index: Any
) -> Detections:
    """A caller's arrays, with shapes and types that fit, cut to the keypoints that are scored."""
    poses = jnp.asarray(keypoints)
    if poses.ndim != 3 or poses.shape[2] not in (2, 3):
        raise InputError(f"keypoints need shape (N, {len(schema)}, 2 or 3); got {poses.shape}")
    if mismatch := keypoint_mismatch(poses.shape[1], schema):
        raise InputError(mismatch)
    count = len(poses)
    scores, real = checked_column("scores", scores, (count,)), padding_mask(mask, (count,))
    if mask is not None and jnp.asarray(mask).dtype != bool:  # Additive masks and lists of rows are not flags.
        scores = jnp.where(jnp.asarray(mask) == real, scores, jnp.nan)
    return Detections(
        checked_column("index", index, (count,), jnp.integer),
        None if category_index is None else checked_column("category_index", category_index, (count,), jnp.integer),
        checked_column("keypoints", poses, poses.shape)[:, : len(schema)],
        scores,
        real,
        None if boxes is None else checked_column("boxes", boxes, (count, 4)),
    )


def checked_column(name: str, values: Any, shape: tuple[int, ...], kind: Any = None) -> Array:
    """Real numbers, or with a `kind` of `jnp.integer`, positions as int32."""
    array = jnp.asarray(values)
    if array.shape != shape:
        raise InputError(f"{name} needs shape {shape}, with a row for each detection; got {array.shape}")
    if array.size and not any(jnp.issubdtype(array.dtype, each) for each in (jnp.integer, kind or jnp.floating)):
        raise InputError(f"{name} holds {array.dtype}, not {'integers' if kind else 'real numbers'}")
    if kind is None:
        return array
    return jnp.where(array.astype(jnp.int32) == array, array.astype(jnp.int32), -1)


def score_detections(labels: Labels, given: Detections, protocol: Protocol) -> Scored:
    if not len(given.mask):  # One row of padding, so that there is something to gather from.
        given = jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape[1:]), leaf.dtype), given)
    category = jnp.zeros_like(given.image) if given.category is None else given.category
    listed = (given.image >= 0) & (given.image < labels.images) & (category >= 0) & (category < labels.categories)
    (scores,) = as_floats(given.scores)
    measures = measure(given.keypoints, None if given.boxes is None else box_areas(given.boxes), labels.body_keypoints)
    faults = {
        "unlisted": (given.mask & ~listed).any(),
        "invalid": (given.mask & ~(measures.finite & jnp.isfinite(scores))).any(),
    }
    real = given.mask & listed
    if labels.is_scored is not None:
        real &= labels.is_scored.at[given.image].get(mode="clip")
    spread = real & (measures.corners[:, :2] < measures.corners[:, 2:]).all(1)
    small = spread & (jnp.abs(measures.corners) <= LARGEST_NORMALISED).all(1)
    faults["normalised"] = (small.sum() > 0.9 * spread.sum()) & labels.is_in_pixels
    scores, kept, faults["too_crowded"] = _processed(labels, given, scores, real, protocol)
    ranking = _rank(labels, given.image, category, scores, kept, protocol.max_results)
    outcomes = match_people(labels, given.keypoints, ranking.table, protocol)

    inside = jnp.where(ranking.kept, area_lanes(measures.area, protocol), NO_LANES)
    lanes = outcomes.true_positive, false_positive_lanes(inside, outcomes.matched)
    ranked = Ranked(*(take(each, ranking.order) for each in lanes))
    people = jax.ops.segment_sum(outcomes.people, labels.category, labels.categories)
    curves = lane_curves(ranked, people, protocol.lane_bits, ranking.edges)
    limits = licc.confidence_range(licc.confidences_of(given.keypoints), real)
    found = figures(curves, outcomes.tally.sum(0), licc.is_scorable(limits, labels.schema), protocol)
    if labels.crowding is not None:
        found |= _by_crowding(
            labels, take(given.image, ranking.order), ranked, outcomes.people, ranking.edges, protocol
        )
    counts = {
        "people": people[:, 0].sum(),
        "people_matched": in_main_lane(outcomes.true_positive).sum(),
        "results_scored": jnp.count_nonzero(ranking.kept),
    }
    return Scored(found | {"detections": jnp.count_nonzero(real)}, faults, counts, limits)


def _processed(
    labels: Labels, given: Detections, scores: Array, real: Array, protocol: Protocol
) -> tuple[Array, Array, Array]:
    """The scores after rescoring, the detections that NMS and the rules leave, and whether NMS ran out of turns."""
    scores, kept, unfinished = nms.rescored(given.keypoints, scores, protocol), real, jnp.zeros((), bool)
    if protocol.nms:
        is_soft, areas = protocol.nms == "soft_oks", nms.nms_areas(given.keypoints, given.boxes, protocol.input_size)
        # Survivors past the limit would not count, unless categories share an image or the rules drop earlier ones.
        needs_more = labels.categories > 1 or protocol.rules == "xtcocotools"
        turns = protocol.soft_nms_turns if is_soft else protocol.max_results * (_TURNS_FACTOR if needs_more else 1)
        arguments = given.keypoints, scores, areas, real, labels.schema, protocol.nms_threshold, is_soft, turns
        kept, undecided = nms.suppress(given.image, labels.images, *arguments)
    if protocol.rules == "xtcocotools":
        kept &= nms.has_confidence(given.keypoints)
    if protocol.nms == "oks" and needs_more:
        scene = jnp.where(real, given.image + (0 if given.category is None else given.category * labels.images), 0)
        survivors = jax.ops.segment_sum(kept.astype(jnp.int32), scene, labels.categories * labels.images)
        might_count = undecided & (take(survivors, scene) < protocol.max_results)
        unfinished = (might_count & (nms.has_confidence(given.keypoints) | (protocol.rules != "xtcocotools"))).any()
    return scores, kept, unfinished


def _by_crowding(
    labels: Labels, image: Array, ranked: Ranked, people: Array, edges: Array, protocol: Protocol
) -> dict[str, Array]:
    def ap(level: Array) -> Array:
        of_detection, of_person = (jnp.take(labels.crowding, x, mode="clip") == level for x in (image, labels.image))  # type: ignore[arg-type]
        own = jax.tree.map(lambda lanes: jnp.where(of_detection, lanes, NO_LANES), ranked)
        counts = jax.ops.segment_sum(people[:, :1] * of_person[:, None], labels.category, labels.categories)
        return summaries(lane_curves(own, counts, protocol.lane_bits[:1], edges), protocol)["ap"]

    return dict(zip(CROWDING_FIGURES, jax.vmap(ap)(jnp.arange(len(CROWDING_FIGURES))), strict=True))


class _Ranking(NamedTuple):
    """Who takes a turn, and when.

    Attributes:
        order: The detections by category, then score, image and their own order.
        edges: Where each category starts and ends in `order`.
        kept: Whether each detection is among the best of its scene.
        table: The detection at each rank of each person's scene, or N.
    """

    order: Array
    edges: Array
    kept: Array
    table: Array


def _rank(labels: Labels, image: Array, category: Array, scores: Array, real: Array, max_results: int) -> _Ranking:
    count, scenes = len(scores), labels.categories * labels.images
    image, category = jnp.where(real, image, 0), jnp.where(real, category, labels.categories)
    order = sorting.ascending(image, labels.images - 1)
    order = take(order, sorting.descending(take(scores, order)))
    if labels.categories > 1:
        order = take(order, sorting.ascending(take(category, order), labels.categories))

    scene = category * labels.images + image  # Padding is in a scene of its own, after all others.
    by_scene = take(order, sorting.ascending(take(scene, order), scenes))
    sizes = jnp.zeros_like(scene, shape=scenes + 1).at[scene].add(1, mode="promise_in_bounds")
    starts = jnp.cumsum(sizes, dtype=jnp.int32) - sizes
    rank = jnp.arange(count, dtype=jnp.int32) - take(starts, take(scene, by_scene))
    kept = real & jnp.zeros_like(real).at[by_scene].set(rank < max_results, unique_indices=True)

    own_scene = labels.category * labels.images + labels.image
    ranks = jnp.arange(min(max_results, count), dtype=jnp.int32)[:, None]
    table = take(by_scene, jnp.minimum(take(starts, own_scene)[None] + ranks, count - 1))
    table = jnp.where(ranks < take(sizes, own_scene)[None], table, count)
    return _Ranking(order, starts[:: labels.images], kept, table)
