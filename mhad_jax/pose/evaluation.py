"""`evaluate`: exact AP, AR and LiCC for a model's detections, by the schedule that suits where they are."""

from typing import Unpack

from mhad_jax.core.parallel.devices import Placement, has_float64, on_accelerator
from mhad_jax.core.parallel.distributed import check_same_input
from mhad_jax.pose.device.evaluation import evaluate_on_device
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.host.evaluation import evaluate_on_host
from mhad_jax.pose.inputs import Inputs
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Options, Protocol
from mhad_jax.pose.result import PoseResult


def evaluate(
    truth: GroundTruth,
    found: Predictions,
    *,
    shared_keypoints: bool = False,
    distributed: bool = False,
    **options: Unpack[Options],
) -> PoseResult:
    """Scores detections in float64, on the CPU or the GPU that holds them. Inside `jit`, use `score`.

    Args:
        shared_keypoints: On 25-keypoint truth, score only COCO's 17.
        distributed: Every process of a `jax.distributed` job passes the same input, computes its
            share of the similarities and gets the whole result.
        options: The protocol and the post-processing; see `Options`.

    Raises:
        InputError: The input cannot be scored; the message says why.
    """
    return evaluate_inputs(Inputs.of(truth, found, Protocol.of(**options), shared_keypoints), distributed)


def evaluate_inputs(inputs: Inputs, distributed: bool = False) -> PoseResult:
    truth, found = inputs.truth, inputs.detections
    if distributed:
        check_same_input(len(truth), len(truth.images), *found.keypoints.shape, inputs.protocol.max_results)
    stays = on_accelerator(found.keypoints) and has_float64(found.keypoints)
    if stays or Placement.host().is_accelerated:
        return evaluate_on_device(inputs)
    return evaluate_on_host(inputs, distributed)[0]
