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
from mhad_jax.pose.inputs import SAMPLED_DETECTIONS, Inputs
from mhad_jax.pose.kernels.detections import box_areas
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.protocol import MAX_RESULTS, Protocol
from mhad_jax.pose.result import PoseResult, pose_result, why_no_licc


def evaluate_on_device(inputs: Inputs) -> PoseResult:
    checks.refuse(checks.listing_problems(inputs))
    count, rows = len(inputs.image), inputs.sampled_rows
    size = padded_size(_program, count)
    with own_settings(float64=True):
        poses = inputs.keypoints
        poses = poses if on_accelerator(poses) else jax.device_put(poses, accelerators()[0])
        # Padding has a small program of its own, so that a similar number of detections does not compile this one.
        numbers = jax.tree.map(functools.partial(beside, poses), (poses, inputs.scores, inputs.detections.boxes))
        positions = np.stack([padded(x.astype(np.int32), size) for x in (inputs.image, inputs.category, rows)])
        labels = dataclasses.replace(_labels(inputs, poses), body_keypoints=inputs.body_keypoints)
        arguments = _padded(numbers, size), *sent_to(poses, (positions, np.int32(count)))
        scored, sample = _program(labels, *arguments, _fitted(inputs)).fetch()
    if scored.faults["invalid"]:
        checks.refuse(checks.number_problems(inputs.on_host()))
    checks.refuse(checks.scale_problems(inputs, sample[: len(rows)]))
    least, greatest = scored.confidence_range * [-1, 1]
    reason = why_no_licc(inputs, lambda: least if least == greatest else None)
    return pose_result(inputs, scored.scores, scored.counts, sample[: len(rows)], reason, len(poses.devices()))


def _labels(inputs: Inputs, poses: Array) -> Labels:
    """Sent once for each ground truth and set of devices."""
    key = getattr(poses.sharding, "mesh", poses.sharding)
    if key not in inputs.truth.prepared:
        inputs.truth.prepared[key] = sent_to(poses, inputs.truth.labels())
    return inputs.truth.prepared[key]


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


@functools.partial(jax.jit, static_argnames="protocol")
@on_any_mesh()
def _program(labels: Labels, numbers: tuple[Any, ...], positions: Array, count: Array, protocol: Protocol) -> Parcel:
    (poses, scores, boxes), (image, category, sampled) = numbers, positions
    poses, real = poses[:, : len(labels.schema)], jnp.arange(len(image)) < count
    detections = Detections(image, category, poses, scores, real, None if boxes is None else box_areas(boxes))
    return Parcel.of(
        (score_detections(labels, detections, protocol), poses[sampled[:SAMPLED_DETECTIONS]].astype(float))
    )
