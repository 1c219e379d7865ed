"""Scoring motion predictions: kernels, baselines, an accumulator and `evaluate`."""

from mhad_jax.motion.accumulator import MotionAccumulator
from mhad_jax.motion.evaluation import evaluate
from mhad_jax.motion.kernels.baselines import constant_velocity, zero_velocity
from mhad_jax.motion.kernels.errors import Metric
from mhad_jax.motion.kernels.procrustes import align
from mhad_jax.motion.metrics import acceleration_error, mpjpe, mse, n_mpjpe, pa_mpjpe, pck, root_mpjpe, velocity_error
from mhad_jax.motion.plan import Options
from mhad_jax.motion.result import MotionResult
from mhad_jax.motion.sampled import ade, apd, fde, mmade, mmfde
from mhad_jax.motion.skeleton import Skeleton
from mhad_jax.motion.task import MotionTask, compare
from mhad_jax.motion.validation import validate

__all__ = [
    "Metric",
    "MotionAccumulator",
    "MotionResult",
    "MotionTask",
    "Options",
    "Skeleton",
    "acceleration_error",
    "ade",
    "align",
    "apd",
    "compare",
    "constant_velocity",
    "evaluate",
    "fde",
    "mmade",
    "mmfde",
    "mpjpe",
    "mse",
    "n_mpjpe",
    "pa_mpjpe",
    "pck",
    "root_mpjpe",
    "validate",
    "velocity_error",
    "zero_velocity",
]
