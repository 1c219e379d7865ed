"""Known slips that would explain a score near 0. A model that none of them explains is bad, and keeps its score."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

from mhad_jax.core.errors import InputError, first_few
from mhad_jax.core.ordering import ranges
from mhad_jax.core.parallel.devices import on_host
from mhad_jax.core.parallel.tiling import padded
from mhad_jax.io.image_names import find_by_name
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.inputs import Inputs, Sample
from mhad_jax.pose.kernels.oks import oks
from mhad_jax.pose.schema import BUILT_IN, load_schema

NEAR_ZERO = 0.03
# A pose can land on one or two labels by chance, but hardly on five.
_ENOUGH_LABELS, _ENOUGH_HITS, _MOST_PAIRS, _PAIRS_AT_ONCE = 5, 3, 2**14, 512


def slip_problems(inputs: Inputs, sample: Sample) -> Iterator[str]:
    truth, source = inputs.truth, inputs.detections.source
    used = np.unique(inputs.category[inputs.is_scored])
    if len(used) and len(truth) and not np.isin(used, truth.category).any():
        yield (
            f"{source}: every detection has the category_id {first_few(truth.categories.ids[used])}, but the people of "
            f"{truth.source} are in {first_few(truth.categories.ids[np.unique(truth.category)])}"
        )
    image, category = inputs.image[inputs.sampled_rows], inputs.category[inputs.sampled_rows]
    row, person = _pairs(truth, image)
    same_category = category[row] == truth.category[person]

    def hits(poses: np.ndarray, pairs: np.ndarray = same_category, known: np.ndarray | None = None) -> int:
        return _hits(truth, poses, row[pairs], person[pairs], known)

    given = sample.keypoints[:, inputs.chosen_keypoints, :2]
    if not len(row) or (as_given := hits(given)) > len(image) / 2:
        return
    enough = min(_ENOUGH_HITS, len(image)) + 4 * as_given
    anywhere = hits(given, np.ones(len(row), bool)) if len(truth.categories) > 1 else as_given
    with contextlib.suppress(InputError):
        by_name = find_by_name(truth.image_fields.get("file_name"), inputs.detections.image_ids[inputs.sampled_rows])
        if by_name is not None and _hits(truth, given, *_pairs(truth, by_name)) >= enough + 4 * (anywhere - as_given):
            yield f"{source}: the poses fit the images whose file names are their ids; give each a `file_name`"
    if hits(given[..., ::-1]) >= enough:
        yield f"{source}: x and y look swapped, since the poses fit {truth.source} that way and not as they are"
    count, width = sample.keypoints.shape[1:]
    flat = sample.keypoints.reshape(-1, count * width)
    arrangements = {
        "all its x values and then all its y values": flat.reshape(-1, width, count).swapaxes(1, 2)[..., :2],
        "all its x, y pairs and then all its confidences": flat[:, : 2 * count].reshape(-1, count, 2),
        "a confidence before each x and y": sample.keypoints[..., -2:],
    }
    for arrangement, poses in arrangements.items():
        if hits(poses[:, inputs.chosen_keypoints]) >= enough:
            yield f"{source}: each pose looks like {arrangement}; give x, y and confidence point by point"
    if len(truth.categories) > 1 and not as_given:
        # A model that only confuses categories has no such pattern.
        shifted = max(hits(given, category[row] + shift == truth.category[person]) for shift in (-1, 1))
        if shifted >= max(2 * _ENOUGH_HITS, 0.95 * anywhere):
            yield f"{source}: the poses fit people of the next category in {truth.source}; is category_id off by one?"
    for other in map(load_schema, BUILT_IN):
        at = other.positions_of(truth.schema)
        fits = len(other) == count and (at >= 0).sum() >= _ENOUGH_LABELS
        if fits and hits(sample.keypoints[:, at, :2], known=at >= 0) >= enough:
            yield (
                f"{source}: the keypoints look to be in {other.name}'s order, and score nothing as they are; "
                f"name the detections' schema (--prediction_schema={other.name})"
            )


def _pairs(truth: GroundTruth, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sampled detection with each well-labelled person of its image."""
    people = np.flatnonzero(~truth.ignored & (truth.label_counts >= min(_ENOUGH_LABELS, len(truth.schema))))
    people = people[np.argsort(truth.image[people], kind="stable")]
    starts, ends = (truth.image[people].searchsorted(image, side) for side in ("left", "right"))
    row, person = np.repeat(np.arange(len(image)), ends - starts), people[ranges(starts, ends - starts)]
    return row[:_MOST_PAIRS], person[:_MOST_PAIRS]


def _hits(
    truth: GroundTruth, poses: np.ndarray, row: np.ndarray, person: np.ndarray, known: np.ndarray | None = None
) -> int:
    """How many of the poses lie on someone, going by the `known` keypoints."""
    if not len(row):
        return 0
    labels = truth.keypoints[person] * (1 if known is None else known[:, None])
    return len(np.unique(row[_similarities(poses[row], labels, truth.areas[person], truth.schema.sigmas) >= 0.5]))


def _similarities(poses: np.ndarray, labels: np.ndarray, areas: np.ndarray, sigmas: tuple[float, ...]) -> np.ndarray:
    with on_host():
        parts = [
            oks(*(padded(x[i : i + _PAIRS_AT_ONCE], _PAIRS_AT_ONCE) for x in (poses, labels, areas)), np.array(sigmas))
            for i in range(0, len(poses), _PAIRS_AT_ONCE)
        ]
    return np.concatenate(jax.device_get(parts))[: len(poses)]
