"""Rescoring and NMS on the host, before the matching."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.ordering import ascending, descending, ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows, padded, padded_size
from mhad_jax.pose.host.ranking import detections_per_tile, pairs_per_tile
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels import nms
from mhad_jax.pose.protocol import Protocol
from mhad_jax.pose.schema import Schema

_PAIRS_AT_ONCE, _ROWS_AT_ONCE = 2**17, 2**12


def processed(inputs: Inputs, corners: np.ndarray, placement: Placement) -> Inputs:
    """With new scores, and without the detections that are suppressed or dropped."""
    protocol, boxes = inputs.protocol, inputs.detections.boxes
    if (protocol.rescore, protocol.nms, protocol.rules) == (None, None, "pycocotools") or not len(inputs.image):
        return dataclasses.replace(inputs, protocol=protocol.matching, ignored=protocol.ignored(inputs.truth))
    rows = [Rows(inputs.keypoints), Rows(inputs.scores), Rows(np.empty((len(corners), 0)) if boxes is None else boxes)]
    settings = len(inputs.truth.schema), protocol
    scores, areas, has_confidence = map_rows(_describe, rows, placement, settings, tile=detections_per_tile(inputs))
    kept = inputs.is_scored
    if protocol.nms == "oks":
        kept = _survivors(inputs, scores, areas, corners, placement)
    elif protocol.nms == "soft_oks":
        kept = _soft_survivors(inputs, scores, areas)
    kept = kept & has_confidence if protocol.rules == "xtcocotools" else kept
    changes = {"is_scored": kept, "new_scores": scores, "ignored": protocol.ignored(inputs.truth)}
    return dataclasses.replace(inputs, protocol=protocol.matching, **changes)


def _survivors(
    inputs: Inputs, scores: np.ndarray, areas: np.ndarray, corners: np.ndarray, placement: Placement
) -> np.ndarray:
    """Hard NMS over the few pairs that could overlap enough."""
    order = np.flatnonzero(inputs.is_scored)
    order = order[descending(scores[order])]
    order = order[ascending(inputs.image[order])]
    better, worse = (order[x] for x in _close_pairs(inputs, inputs.image[order], areas[order], corners[order]))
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


def _close_pairs(inputs: Inputs, image: np.ndarray, areas: np.ndarray, corners: np.ndarray) -> tuple[Any, Any]:
    """Positions of the pairs in one image whose extents are near enough for one keypoint to reach the threshold."""
    threshold, sigma = inputs.protocol.nms_threshold, max(inputs.truth.schema.sigmas)
    # The radius for the mean of two areas is at most the sum of these.
    margin = 2 * sigma * np.sqrt(-(np.log(threshold) - 1e-5) * (np.abs(areas) + 1e-9))
    left, top, right, bottom = (corners[:, i] + (margin if i > 1 else -margin) for i in range(4))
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
    size = padded_size(_ROWS_AT_ONCE, sizes.max())
    while len(rows):
        end = len(rows) if len(rows) <= size else inputs.image[rows[:size]].searchsorted(inputs.image[rows[size]])
        some, rows = rows[:end], rows[end:]
        group = np.unique(inputs.image[some], return_inverse=True)[1].astype(np.int32)
        columns = group, inputs.scored_keypoints[some], scores[some], areas[some], np.ones(end, bool)
        chosen = _soft(*(padded(x, size) for x in columns), inputs.truth.schema, inputs.protocol.nms_threshold, turns)
        kept[some] = np.asarray(chosen)[:end]
    return kept


@functools.partial(jax.jit, static_argnames="settings")
def _describe(keypoints: Array, scores: Array, boxes: Array, settings: tuple[int, Protocol]) -> tuple[Array, ...]:
    poses, protocol = keypoints[:, : settings[0]], settings[1]
    areas = nms.nms_areas(poses, boxes if boxes.size else None, protocol.input_size if protocol.nms else None)
    return nms.rescored(poses, scores, protocol), areas, nms.has_confidence(poses)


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
