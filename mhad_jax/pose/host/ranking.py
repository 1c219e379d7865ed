"""Measuring the detections, and choosing and ordering those that count."""

import functools

import jax
import numpy as np
from jaxtyping import Array

from mhad_jax.core.ordering import ascending, descending, ranges
from mhad_jax.core.parallel.devices import Placement
from mhad_jax.core.parallel.tiling import Rows, map_rows
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.kernels.detections import Measures, box_areas, measure

_TILE_VALUES = 2**20


def measure_all(inputs: Inputs, placement: Placement) -> Measures:
    boxes = inputs.detections.boxes
    sources = [Rows(inputs.keypoints)] + ([] if boxes is None else [Rows(boxes)])
    kernel = _measure(len(inputs.truth.schema), inputs.body_keypoints)
    return map_rows(kernel, sources, placement, largest=tile_rows(inputs.keypoints))


def tile_rows(keypoints: np.ndarray) -> int:
    return 2 ** ((_TILE_VALUES // (3 * keypoints.shape[1])).bit_length() - 1)


def rank(inputs: Inputs) -> np.ndarray:
    """The best detections of each scene: by category, then score, image and original order."""
    most, by_image = inputs.protocol.max_results, ascending(inputs.image)
    order = by_image[descending(inputs.scores[by_image])]
    if len(inputs.truth.categories) > 1:
        order = order[ascending(inputs.category[order])]
    sizes = np.bincount(inputs.scene)
    crowded = sizes > most
    if not crowded.any():
        return order
    scene = inputs.scene[order]
    at_risk = np.flatnonzero(crowded[scene])
    by_scene = at_risk[ascending(scene[at_risk])]
    sizes = sizes[crowded]
    return np.delete(order, by_scene[ranges(np.cumsum(sizes) - sizes + most, sizes - most)])


@functools.cache
def _measure(scored: int, body_keypoints: int | None) -> jax.stages.Wrapped:
    def measure_tile(keypoints: Array, boxes: Array | None = None) -> Measures:
        return measure(keypoints[:, :scored], None if boxes is None else box_areas(boxes), body_keypoints)

    return jax.jit(measure_tile)
