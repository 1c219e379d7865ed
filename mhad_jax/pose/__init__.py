"""Scoring 2D poses: OKS AP and AR, LiCC, their kernels, accumulators and `evaluate`."""

from mhad_jax.pose.analysis.breakdown import analyse
from mhad_jax.pose.analysis.findings import Analysis
from mhad_jax.pose.cocoeval import COCOeval
from mhad_jax.pose.device.batches import TruthBatch, prediction_batch, truth_batches
from mhad_jax.pose.device.detection_accumulator import DetectionAccumulator
from mhad_jax.pose.device.licc_accumulator import LiccAccumulator
from mhad_jax.pose.device.paired_accumulator import PairedAccumulator
from mhad_jax.pose.device.pose_accumulator import PoseAccumulator
from mhad_jax.pose.device.scoring import score
from mhad_jax.pose.evaluation import evaluate
from mhad_jax.pose.evaluator import Evaluator
from mhad_jax.pose.formats.coco_truth import read_ground_truth
from mhad_jax.pose.formats.reading import read_predictions
from mhad_jax.pose.formats.validation import validate
from mhad_jax.pose.ground_truth import GroundTruth
from mhad_jax.pose.kernels.crops import crop_boxes, crop_to_image
from mhad_jax.pose.kernels.decoding import decode_heatmaps, decode_simcc, flip_average, flip_average_simcc
from mhad_jax.pose.kernels.licc import licc
from mhad_jax.pose.kernels.matching import greedy_match
from mhad_jax.pose.kernels.nms import oks_nms, rescore
from mhad_jax.pose.kernels.oks import oks, oks_matrix
from mhad_jax.pose.kernels.paired import auc, epe, nme, pck, pckh
from mhad_jax.pose.kernels.precision import precision_recall
from mhad_jax.pose.labels import Labels
from mhad_jax.pose.predictions import Predictions
from mhad_jax.pose.protocol import Options
from mhad_jax.pose.result import PoseResult
from mhad_jax.pose.schema import Schema, load_schema
from mhad_jax.pose.task import PoseTask, compare

__all__ = [
    "Analysis",
    "COCOeval",
    "DetectionAccumulator",
    "Evaluator",
    "GroundTruth",
    "Labels",
    "LiccAccumulator",
    "Options",
    "PairedAccumulator",
    "PoseAccumulator",
    "PoseResult",
    "PoseTask",
    "Predictions",
    "Schema",
    "TruthBatch",
    "analyse",
    "auc",
    "compare",
    "crop_boxes",
    "crop_to_image",
    "decode_heatmaps",
    "decode_simcc",
    "epe",
    "evaluate",
    "flip_average",
    "flip_average_simcc",
    "greedy_match",
    "licc",
    "load_schema",
    "nme",
    "oks",
    "oks_matrix",
    "oks_nms",
    "pck",
    "pckh",
    "precision_recall",
    "prediction_batch",
    "read_ground_truth",
    "read_predictions",
    "rescore",
    "score",
    "truth_batches",
    "validate",
]
