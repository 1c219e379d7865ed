"""Rescoring and OKS non-maximum suppression, as MMPose 1.3 applies them before it evaluates."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from mhad_jax.core.accumulation import padding_mask
from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.core.numerics import as_floats, fence, take
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.kernels import sorting
from mhad_jax.pose.kernels.crops import crop_boxes
from mhad_jax.pose.kernels.detections import box_areas, measure
from mhad_jax.pose.kernels.oks import keypoint_similarity
from mhad_jax.pose.protocol import MAX_RESULTS, RESCORINGS, Protocol, Rescoring
from mhad_jax.pose.schema import Schema, load_schema


class Suppression(NamedTuple):
    """`undecided` detections were neither kept nor suppressed when the turns ran out."""

    kept: Bool[Array, " N"]
    undecided: Bool[Array, " N"]


@takes_any_array
@functools.partial(jax.jit, static_argnames="mode")
@on_any_mesh(item_axes=2)
def rescore(
    keypoints: Real[ArrayLike, "*batch K 3"],
    scores: Real[ArrayLike, "*batch"],
    mode: Rescoring = "bbox_keypoint",
    threshold: float = 0.2,
) -> Float[Array, "*batch"]:
    """A pose's score, from its box's score b and its keypoints' confidences c.

    "bbox" is b. "bbox_keypoint" is b times the mean of the c strictly above `threshold`, or 0 if there is
    none. "keypoint" is the mean of c. "bbox_rle" is b + mean c + max c.

    >>> rescore(np.array([[0, 0, 0.125], [0, 0, 0.25], [0, 0, 0.75]]), 0.5).item()
    0.25
    """
    poses, box = as_floats(keypoints, scores)
    if mode not in RESCORINGS:
        raise InputError(f"mode is {mode!r}; choose from {', '.join(RESCORINGS)}")
    if poses.shape[:-2] != box.shape or (mode != "bbox" and poses.shape[-1:] != (3,)):
        raise InputError(
            "rescoring needs keypoints with confidences, (..., K, 3), and scores (...); "
            f"got {poses.shape} and {box.shape}"
        )
    if mode == "bbox":
        return box
    confidences = poses[..., 2].astype(float)
    if mode == "bbox_keypoint":
        sure = ~(poses[..., 2] <= threshold)
        return box * (_sum_in_turn(jnp.where(sure, confidences, 0)) / jnp.maximum(sure.sum(-1), 1))
    # XLA would multiply by the reciprocal of a constant count, which rounds differently.
    mean = _sum_as_numpy(confidences) / (confidences == confidences).sum(-1)
    return mean if mode == "keypoint" else box + mean + confidences.max(-1)


def _sum_in_turn(values: Array) -> Array:
    return functools.reduce(jnp.add, jnp.unstack(values, axis=-1))


def _sum_as_numpy(values: Array) -> Array:
    """In NumPy's order. Rounded confidences often have equal means, and the last bit then ranks them in MMPose."""
    count = values.shape[-1]
    if count < 8:
        return _sum_in_turn(values)
    if count > 128:
        return _sum_as_numpy(values[..., : count // 16 * 8]) + _sum_as_numpy(values[..., count // 16 * 8 :])
    lanes = functools.reduce(jnp.add, [values[..., start : start + 8] for start in range(0, count - 7, 8)])
    for _ in range(3):
        lanes = lanes[..., ::2] + lanes[..., 1::2]
    return _sum_in_turn(jnp.concatenate([lanes, values[..., count // 8 * 8 :]], -1))


@takes_any_array
@functools.partial(jax.jit, static_argnames=("schema", "input_size", "soft", "max_results"))
@on_any_mesh()
def oks_nms(
    index: Int[ArrayLike, " N"],
    keypoints: Real[ArrayLike, "N K C"],
    scores: Real[ArrayLike, " N"],
    mask: Shaped[ArrayLike, " N"] | None = None,
    boxes: Real[ArrayLike, "N 4"] | None = None,
    *,
    schema: Schema | PathLike = "coco",
    input_size: tuple[int, int] | None = None,
    threshold: float = 0.9,
    soft: bool = False,
    max_results: int = MAX_RESULTS,
) -> Bool[Array, " N"]:
    """Which detections are among the first `max_results` that survive in their image, which `index` numbers.

    Each turn keeps an image's best. Hard NMS drops those whose OKS with it is above `threshold`; `soft` NMS
    multiplies their scores by exp(-OKS² / threshold), for later turns only. That OKS is over all keypoints, with
    the mean of the two areas: those of the `crop_boxes` if `input_size` is given, or else of the keypoints' extents.
    Of equal scores, the earlier detection goes first.

    >>> pose = np.arange(34.0).reshape(17, 2)
    >>> oks_nms(np.array([7, 7, 8]), np.stack([pose] * 3), np.array([0.5, 0.9, 0.1])).tolist()
    [False, True, True]
    """
    image, poses, chosen = jnp.asarray(index), jnp.asarray(keypoints), load_schema(schema)
    if poses.shape[:2] != (*image.shape, len(chosen)) or jnp.shape(scores) != image.shape or poses.ndim != 3:
        raise InputError(
            f"index, keypoints and scores need shapes (N,), (N, {len(chosen)}, 2 or 3) and (N,) for the {chosen.name} "
            f"schema; got {image.shape}, {poses.shape} and {jnp.shape(scores)}"
        )
    real = padding_mask(mask, image.shape)
    if not len(image):
        return real
    order = sorting.ascending(image, 2**32 - 1)
    starts_image = jnp.diff(image[order], prepend=image[order[:1]]) != 0
    group = jnp.zeros_like(order).at[order].set(jnp.cumsum(starts_image, dtype=jnp.int32))
    areas = nms_areas(poses, None if boxes is None else jnp.asarray(boxes), input_size)
    return suppress(
        group, len(group), poses, as_floats(scores)[0], areas, real, chosen, threshold, soft, max_results
    ).kept


def nms_areas(poses: Array, boxes: Array | None, input_size: tuple[int, int] | None) -> Array:
    if input_size is not None and boxes is None:
        raise InputError("`input_size` (--input_size) gives the crops of the detections' boxes, but they have no boxes")
    crops = None if input_size is None or boxes is None else box_areas(crop_boxes(boxes.astype(float), input_size))
    return measure(poses, crops, None).area


def similarity_between(poses: Array, others: Array, areas: Array, schema: Schema) -> Array:
    """OKS between detections, given the mean of their areas. MMPose rounds it to float32."""
    first, second, size = as_floats(poses, others, areas)
    offsets = first[..., 0] - second[..., 0], first[..., 1] - second[..., 1]
    total = fence(keypoint_similarity(offsets, size, jnp.asarray(np.array(schema.sigmas), size.dtype)).sum(-1))
    return (total / len(schema)).astype(jnp.float32)


def suppresses(similarity: Array, threshold: ArrayLike) -> Array:
    return similarity > jnp.asarray(threshold, jnp.float32)


def suppress(
    group: Array,
    groups: int,
    poses: Array,
    scores: Array,
    areas: Array,
    real: Array,
    schema: Schema,
    threshold: ArrayLike,
    soft: bool,
    turns: int,
) -> Suppression:
    """All images take their turns together, so that none is padded to another's size."""
    count = len(scores)
    row, group = jnp.arange(count, dtype=jnp.int32), jnp.where(real, group, 0)

    def turn(state: tuple[Suppression, Array], _: None) -> tuple[tuple[Suppression, Array], None]:
        (kept, undecided), standing = state
        bids = jnp.where(undecided, standing, -jnp.inf)
        best = jnp.full_like(bids, -jnp.inf, shape=groups).at[group].max(bids, mode="promise_in_bounds")
        firsts = jnp.where(undecided & (bids == take(best, group)), row, count)
        pick = take(jnp.full_like(firsts, count, shape=groups).at[group].min(firsts, mode="promise_in_bounds"), group)
        is_pick, pick = pick == row, jnp.minimum(pick, count - 1)
        similarity = similarity_between(poses, take(poses, pick), (areas + take(areas, pick)) / 2, schema)
        if soft:
            standing *= jnp.exp(-jnp.square(similarity) / jnp.asarray(threshold, jnp.float32))
        else:
            undecided &= ~suppresses(similarity, threshold)
        return (Suppression(kept | is_pick, undecided & ~is_pick), standing), None

    alive = real & (scores == scores) & (areas == areas)
    start = Suppression(jnp.zeros_like(alive), alive), jnp.where(alive, scores, 0)
    return lax.scan(turn, start, length=min(turns, count))[0][0]


def rescored(poses: Array, scores: Array, protocol: Protocol) -> Array:
    return scores if protocol.rescore is None else rescore(poses, scores, protocol.rescore, protocol.rescore_threshold)


def has_confidence(poses: Array) -> Array:
    """xtcocotools drops a detection with no confidence above 0. Those that have no confidences stay."""
    return (poses[..., 2] > 0).any(-1) if poses.shape[-1] == 3 else jnp.ones(poses.shape[:-2], bool)
