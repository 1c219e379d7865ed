"""Rescoring and NMS on the host, before the matching."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.ordering import ascending, descending, ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows, padded, padded_size
from mhad_jax.pose.host.ranking import detections_per_tile, pairs_per_tile
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels import nms
from mhad_jax.pose.kernels.oks import extent
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import Schema

_PAIRS_AT_ONCE, _ROWS_AT_ONCE = 2**17, 2**12


def processed(inputs: Inputs, placement: Placement) -> Inputs:
    """With new scores, and without the detections that are suppressed or dropped."""
    protocol, boxes = inputs.protocol, inputs.detections.boxes
    if (protocol.rescore, protocol.nms, protocol.rules) == (None, None, "pycocotools") or not len(inputs.image):
        return dataclasses.replace(inputs, protocol=protocol.matching, ignored=protocol.ignored(inputs.truth))
    boxes = np.empty((len(inputs.image), 0)) if boxes is None else boxes
    rows, settings = [Rows(inputs.keypoints), Rows(inputs.scores), Rows(boxes)], (inputs.truth.schema, protocol)
    scores, areas, corners, is_sure = map_rows(_describe, rows, placement, settings, tile=detections_per_tile(inputs))
    kept = inputs.is_scored
    if protocol.nms == "oks":
        kept = _survivors(inputs, scores, areas, corners, placement)
    elif protocol.nms == "soft_oks":
        kept = _soft_survivors(inputs, scores, areas)
    kept = kept & is_sure if protocol.rules == "xtcocotools" else kept
    changes = {"is_scored": kept, "new_scores": scores, "ignored": protocol.ignored(inputs.truth)}
    return dataclasses.replace(inputs, protocol=protocol.matching, **changes)


def _survivors(
    inputs: Inputs, scores: np.ndarray, areas: np.ndarray, corners: np.ndarray, placement: Placement
) -> np.ndarray:
    """Hard NMS over the few pairs that could overlap enough."""
    order = np.flatnonzero(inputs.is_scored)
    order = order[descending(scores[order])]
    order = order[ascending(inputs.image[order])]
    better, worse = (order[x] for x in _close_pairs(inputs.image[order], corners[order]))
    rows = [Rows(inputs.keypoints, better), Rows(inputs.keypoints, worse), Rows((areas[better] + areas[worse]) / 2)]
    settings = inputs.truth.schema, inputs.protocol.nms_threshold
    overlap = map_rows(_overlap, rows, placement, settings, tile=pairs_per_tile(inputs))
    better, worse = better[overlap], worse[overlap]

    # Whoever has no better rival left is kept, and suppresses the rest. Each round settles an image's best.
    kept = inputs.is_scored.copy()
    while len(better):
        is_safe = ~np.isin(better, worse, kind="table")
        kept[worse[is_safe]] = False
        open_pairs = kept[better] & kept[worse]
        better, worse = better[open_pairs], worse[open_pairs]
    return kept


def _close_pairs(image: np.ndarray, corners: np.ndarray) -> tuple[Any, Any]:
    """Positions of the pairs in one image whose rectangles meet."""
    left, top, right, bottom = np.ascontiguousarray(corners.T)
    later = image.searchsorted(image, side="right") - np.arange(1, len(image) + 1)
    cuts = np.cumsum(later).searchsorted(np.arange(_PAIRS_AT_ONCE, later.sum(), _PAIRS_AT_ONCE))
    firsts, seconds = [], []
    for start, end in zip([0, *cuts], [*cuts, len(image)], strict=True):
        own, counts = np.arange(start, end, dtype=np.int32), later[start:end]
        first, second = np.repeat(own, counts), ranges(own + 1, counts)
        for low, high in ((left, right), (top, bottom)):
            near = np.flatnonzero((low.take(first) <= high.take(second)) & (low.take(second) <= high.take(first)))
            first, second = first[near], second[near]
        firsts.append(first)
        seconds.append(second)
    return np.concatenate(firsts), np.concatenate(seconds)


def _soft_survivors(inputs: Inputs, scores: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Soft NMS changes nothing but who is kept, so only images with too many detections need it."""
    turns, kept = inputs.protocol.soft_nms_turns, inputs.is_scored.copy()
    sizes = np.bincount(inputs.image[kept], minlength=len(inputs.truth.images))
    rows = np.flatnonzero(kept & (sizes > turns)[inputs.image])
    rows = rows[ascending(inputs.image[rows])]
    size = padded_size(_ROWS_AT_ONCE, int(sizes.max()))
    while len(rows):
        end = len(rows) if len(rows) <= size else inputs.image[rows[:size]].searchsorted(inputs.image[rows[size]])
        some, rows = rows[:end], rows[end:]
        group = np.unique(inputs.image[some], return_inverse=True)[1].astype(np.int32)
        columns = group, inputs.scored_keypoints[some], scores[some], areas[some], np.ones(end, bool)
        chosen = _soft(*(padded(x, size) for x in columns), inputs.truth.schema, inputs.protocol.nms_threshold, turns)
        kept[some] = np.asarray(chosen)[:end]
    return kept


@functools.partial(jax.jit, static_argnames="settings")
def _describe(keypoints: Array, scores: Array, boxes: Array, settings: tuple[Schema, Protocol]) -> tuple[Array, ...]:
    schema, protocol = settings
    poses = keypoints[:, : len(schema)]
    areas = nms.nms_areas(poses, boxes if boxes.size else None, protocol.input_size if protocol.nms else None)
    corners = _reach(poses, areas, schema, protocol.nms_threshold)
    return nms.rescored(poses, scores, protocol), areas, corners, nms.has_confidence(poses)


def _reach(poses: Array, areas: Array, schema: Schema, threshold: float) -> Array:
    """Rectangles that meet for any two poses whose OKS is above the threshold.

    All their keypoints together then lose less than `allowance`, so of the few with the smallest sigmas one is close.
    """
    allowance = len(schema) * (1 - threshold + 1e-6)
    few = np.argsort(schema.sigmas)[: math.ceil(2 * allowance)]
    sigma, least_similarity = schema.sigmas[few[-1]], max(1 - allowance / len(few), 1e-300)
    # The radius for the mean of two areas is at most the sum of these.
    margin = 2 * sigma * jnp.sqrt(-math.log(least_similarity) * (jnp.abs(areas) + 1e-9))
    return extent(poses[:, few])[0] + margin[:, None] * np.array([[-1, -1, 1, 1]])


@functools.partial(jax.jit, static_argnames="settings")
def _overlap(first: Array, second: Array, areas: Array, settings: tuple[Schema, float]) -> Array:
    schema, threshold = settings
    similarity = nms.similarity_between(second[:, : len(schema)], first[:, : len(schema)], areas, schema)
    return nms.suppresses(similarity, threshold)


@functools.partial(jax.jit, static_argnames=("schema", "turns"))
def _soft(
    group: Array, poses: Array, scores: Array, areas: Array, real: Array, schema: Schema, threshold: float, turns: int
) -> Array:
    return nms.suppress(group, len(group), poses, scores, areas, real, schema, threshold, True, turns).kept
