"""Measuring the detections, and choosing and ordering those that count."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.ordering import ascending, descending, ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows, padded_size
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels.detections import box_areas, measure
from mhad_jax.pose.kernels.lanes import area_lanes
from mhad_jax.pose.protocol import Protocol

_TILE_VALUES = 2**20


class Measured(NamedTuple):
    """For each detection: its extent, the lanes whose area range holds it, and whether it is finite."""

    corners: Any
    inside: Any
    finite: Any


def measure_all(inputs: Inputs, placement: Placement) -> Measured:
    boxes = inputs.detections.boxes
    sources = [Rows(inputs.keypoints), Rows(np.empty((len(inputs.image), 0)) if boxes is None else boxes)]
    settings = len(inputs.truth.schema), inputs.body_keypoints, inputs.protocol.matching
    return map_rows(_measure, sources, placement, settings, tile=detections_per_tile(inputs))


def detections_per_tile(inputs: Inputs) -> int:
    return min(padded_size(8 * len(inputs.truth.images)), _largest_tile(inputs))


def pairs_per_tile(inputs: Inputs) -> int:
    """For kernels that take a detection's keypoints and a person's."""
    return min(padded_size(4 * len(inputs.truth)), _largest_tile(inputs) // 4)


def _largest_tile(inputs: Inputs) -> int:
    return 2 ** ((_TILE_VALUES // (3 * inputs.keypoints.shape[1])).bit_length() - 1)


def rank(inputs: Inputs) -> np.ndarray:
    """The best detections of each scene: by category, then score, image and original order."""
    most, by_image, scenes = inputs.protocol.max_results, ascending(inputs.image), inputs.scene
    if not inputs.is_scored.all():
        by_image, scenes = by_image[inputs.is_scored[by_image]], scenes[inputs.is_scored]
    order = by_image[descending(inputs.scores[by_image])]
    if len(inputs.truth.categories) > 1:
        order = order[ascending(inputs.category[order])]
    sizes = np.bincount(scenes)
    crowded = sizes > most
    if not crowded.any():
        return order
    scene = inputs.scene[order]
    at_risk = np.flatnonzero(crowded.take(scene))
    by_scene = at_risk[ascending(scene[at_risk])]
    sizes = sizes[crowded]
    return np.delete(order, by_scene[ranges(np.cumsum(sizes) - sizes + most, sizes - most)])


@functools.partial(jax.jit, static_argnames="settings")
def _measure(keypoints: Array, boxes: Array, settings: tuple[int, int | None, Protocol]) -> Measured:
    scored, body_keypoints, protocol = settings
    corners, area, finite = measure(keypoints[:, :scored], box_areas(boxes) if boxes.size else None, body_keypoints)
    return Measured(corners, area_lanes(area, protocol), finite)
