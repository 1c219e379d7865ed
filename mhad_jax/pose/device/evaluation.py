"""`evaluate` for detections that are on an accelerator: one program, and one transfer back."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mhad_jax.core.parallel.devices import Parcel, accelerators, beside, on_accelerator, own_settings, sent_to
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.core.parallel.tiling import padded, padded_size
from mhad_jax.pose.checks import detections as checks
from mhad_jax.pose.device.scoring import Detections, score_detections
from mhad_jax.pose.host.evaluation import evaluate_on_host
from mhad_jax.pose.inputs import SAMPLED_DETECTIONS, Inputs, Sample
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol
from mhad_jax.pose.result import PoseResult, pose_result, why_no_licc


def evaluate_on_device(inputs: Inputs) -> PoseResult:
    checks.refuse(checks.listing_problems(inputs))
    rows, size = inputs.sampled_rows, padded_size(3 * len(inputs.truth.images), len(inputs.image), growth=2)
    columns = inputs.image, inputs.category, inputs.is_scored, rows
    positions = np.stack([padded(column.astype(np.int32), size) for column in columns])
    labels = dataclasses.replace(inputs.truth.labels(), body_keypoints=inputs.body_keypoints)
    chosen = tuple(np.arange(inputs.given_keypoints.shape[1])[inputs.chosen_keypoints].tolist())
    with own_settings(float64=True):
        poses = inputs.given_keypoints
        poses = poses if on_accelerator(poses) else jax.device_put(poses, accelerators()[0])
        numbers = jax.tree.map(functools.partial(beside, poses), (poses, inputs.scores, inputs.detections.boxes))
        # Padding has a small program of its own, so that a similar number of detections does not compile this one.
        parcel = _program(*sent_to(poses, (labels, positions)), _padded(numbers, size), chosen, _fitted(inputs))
        scored, sample = parcel.fetch()
    if scored.faults["too_crowded"]:
        return evaluate_on_host(inputs)[0]
    if scored.faults["invalid"]:
        checks.refuse(checks.number_problems(inputs.on_host()))
    sample = jax.tree.map(lambda column: column[: len(rows)], sample)
    checks.refuse(checks.sample_problems(inputs, sample))
    least, greatest = scored.confidence_range * [-1, 1]
    reason = why_no_licc(inputs, lambda: least if least == greatest else None)
    return pose_result(inputs, scored.scores, scored.counts, sample, reason, len(poses.devices()))


def _fitted(inputs: Inputs) -> Protocol:
    """A raised limit costs only as many turns as the fullest scene needs, to the next power of two."""
    protocol = inputs.protocol
    if protocol.max_results <= MAX_RESULTS:
        return protocol
    fullest = int(np.bincount(inputs.scene).max(initial=1))
    return dataclasses.replace(protocol, max_results=min(protocol.max_results, 2 ** fullest.bit_length()))


@functools.partial(jax.jit, static_argnames="size")
@on_any_mesh()
def _padded(arrays: Any, size: int) -> Any:
    return jax.tree.map(lambda array: jnp.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)), arrays)


@functools.partial(jax.jit, static_argnames=("chosen", "protocol"))
@on_any_mesh()
def _program(
    labels: Labels, positions: Array, numbers: tuple[Any, ...], chosen: tuple[int, ...], protocol: Protocol
) -> Parcel:
    (poses, scores, boxes), (image, category, real, sampled) = numbers, positions
    sample = jax.tree.map(lambda column: column[sampled[:SAMPLED_DETECTIONS]].astype(float), Sample(poses, boxes))
    poses = poses[:, : len(chosen)] if chosen == tuple(range(len(chosen))) else poses[:, np.array(chosen)]
    detections = Detections(image, category, poses, scores, real != 0, boxes)
    return Parcel.of((score_detections(labels, detections, protocol), sample))
