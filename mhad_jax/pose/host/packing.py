"""Checking results against the truth and laying them out for the kernels."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.errors import InputError, first_few
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.ids import IdIndex
from mhad_jax.pose.kernels.oks import extent, result_area
from mhad_jax.pose.ordering import ascending, descending, ranges
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.schema import SCHEMA_HELP, load_schema
from mhad_jax.tiling import Placement, Rows, map_rows

_TILE_VALUES = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """Results in their original order. Only the first `len(truth.schema)` keypoints are scored.

    Attributes:
        image, category: Positions in the truth's lists, or -1.
        corners: Each result's extent.
        mismatch: Why the results' keypoints are not the truth's, if they are not.
    """

    truth: GroundTruth
    found: Predictions
    keypoints: np.ndarray
    image: np.ndarray
    category: np.ndarray
    corners: np.ndarray
    areas: np.ndarray
    finite: np.ndarray
    notes: tuple[str, ...]
    mismatch: str | None

    @functools.cached_property
    def scene(self) -> np.ndarray:
        return self.truth.scene_of(self.image, self.category)

    @property
    def scores(self) -> np.ndarray:
        whole = self.found.whole_scores
        return self.found.scores if whole is None or self.found.body_keypoints == len(self.truth.schema) else whole

    @property
    def scored_keypoints(self) -> np.ndarray:
        return self.keypoints[:, : len(self.truth.schema)]


def pack(truth: GroundTruth, found: Predictions, placement: Placement, shared_keypoints: bool = False) -> Packed:
    """Raises the first of `problems`."""
    packed = pack_unchecked(truth, found, placement, shared_keypoints)
    for problem in problems(packed):
        raise InputError(problem)
    return packed


def pack_unchecked(truth: GroundTruth, found: Predictions, placement: Placement, shared_keypoints: bool) -> Packed:
    truth, keypoints, notes, mismatch = _agree_on_keypoints(truth, found, shared_keypoints)
    ids = found.category_ids
    category = np.zeros(len(found), np.int32) if ids is None else truth.categories.find(ids)
    # WholeBody's reference takes a result's extent from its body alone.
    measured = min(len(truth.schema), found.body_keypoints or len(truth.schema))
    sources = [Rows(keypoints)] + ([] if found.boxes is None else [Rows(found.boxes)])
    kernel = _measure(measured, len(truth.schema))
    corners, areas, finite = map_rows(kernel, sources, placement, largest=tile_rows(keypoints))
    image = truth.images.find(found.image_ids)
    return Packed(truth, found, keypoints, image, category, corners, areas, finite, truth.notes + notes, mismatch)


def tile_rows(keypoints: np.ndarray) -> int:
    return 2 ** ((_TILE_VALUES // (3 * keypoints.shape[1])).bit_length() - 1)


def problems(packed: Packed) -> Iterator[str]:
    """Everything that stops the results from being scored."""
    found, truth = packed.found, packed.truth
    if packed.mismatch:
        yield packed.mismatch
    yield from _unknown(found.image_ids, packed.image, truth.images, "images", packed)
    if found.category_ids is not None:
        yield from _unknown(found.category_ids, packed.category, truth.categories, "categories", packed)
    elif len(truth.categories) > 1 and len(found):
        yield f"{found.source}: results need a category_id, since {truth.source} has several categories"
    for finite, part in ((packed.finite, "keypoints or box"), (np.isfinite(packed.scores), "score")):
        if not finite.all():
            records = first_few(np.flatnonzero(~finite))
            yield f"{found.source}: result {records} (counting from 0): NaN or infinity in its {part}"
    # Normalised coordinates may stray a little outside the image. One result settles most cases.
    small = len(found) and all(np.abs(part).max() <= 2 for part in (packed.corners[0], packed.corners))
    if small and packed.corners.any() and truth.is_in_pixels:
        yield (
            f"{found.source}: the coordinates all lie around 0 to 1, but {truth.source} is in pixels; "
            "multiply them by each image's width and height"
        )


def rank(packed: Packed, max_results: int) -> np.ndarray:
    """The best `max_results` of each scene: by category, then score, image and original order."""
    by_image = ascending(packed.image)
    order = by_image[descending(packed.scores[by_image])]
    if len(packed.truth.categories) > 1:
        order = order[ascending(packed.category[order])]
    sizes = np.bincount(packed.scene)
    crowded = sizes > max_results
    if not crowded.any():
        return order
    scene = packed.scene[order]
    at_risk = np.flatnonzero(crowded[scene])
    by_scene = at_risk[ascending(scene[at_risk])]
    sizes = sizes[crowded]
    return np.delete(order, by_scene[ranges(np.cumsum(sizes) - sizes + max_results, sizes - max_results)])


@functools.cache
def _measure(for_area: int, scored: int) -> jax.stages.Wrapped:
    def measure(keypoints: Array, boxes: Array | None = None) -> tuple[Array, Array, Array]:
        corners, finite = extent(keypoints[:, :scored])
        for_size = corners if for_area == scored else extent(keypoints[:, :for_area])[0]
        if boxes is not None:
            finite &= jnp.isfinite(boxes).all(1) | jnp.isnan(boxes).all(1)
        return corners, result_area(for_size.astype(float), boxes), finite

    return jax.jit(measure)


def _agree_on_keypoints(
    truth: GroundTruth, found: Predictions, shared_keypoints: bool
) -> tuple[GroundTruth, np.ndarray, tuple[str, ...], str | None]:
    coco, inclusive = load_schema("coco"), load_schema("inclusive")
    is_inclusive = inclusive.fits(truth.schema.keypoints)
    notes: tuple[str, ...] = ()
    if shared_keypoints and is_inclusive:
        if "shared" not in truth.prepared:
            truth.prepared["shared"] = truth.with_keypoints(range(len(coco)), coco)
        truth = truth.prepared["shared"]
        notes = ("Only the 17 COCO keypoints of the truth are scored.",)
    keypoints = found.keypoints_for(len(truth.schema))
    given, wanted = keypoints.shape[1], len(truth.schema)
    if given == wanted:
        return truth, keypoints, notes, None
    if found.body_keypoints == wanted or (given == len(inclusive) and coco.fits(truth.schema.keypoints)):
        return (
            truth,
            keypoints,
            (*notes, f"The results have {given} keypoints; only the first {wanted} are scored."),
            None,
        )
    mismatch = f"{found.source}: results have {given} keypoints, but the {truth.schema.name} schema has {wanted}"
    remedy = f"to score other keypoints, {SCHEMA_HELP}"
    if is_inclusive and given == len(coco):
        remedy = "set `shared_keypoints` (--shared_keypoints) to score the 17 that they share"
    return truth, keypoints, notes, f"{mismatch}; {remedy}"


def _unknown(ids: np.ndarray, positions: np.ndarray, known: IdIndex, kind: str, packed: Packed) -> Iterator[str]:
    if len(positions) and positions.min() < 0:
        unknown = positions < 0
        yield (
            f"{packed.found.source}: {unknown.sum()} results, first result {unknown.argmax()} (counting from 0), "
            f"are on {kind} that {packed.truth.source} does not list: {first_few(np.unique(ids[unknown]))} "
            f"(it has {first_few(known.ids, 3)})"
        )
