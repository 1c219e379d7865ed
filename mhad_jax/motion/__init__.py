"""Scoring motion predictions: kernels, baselines, an accumulator and `evaluate`."""

from mhad_jax.motion.accumulator import MotionAccumulator
from mhad_jax.motion.comparison import compare
from mhad_jax.motion.evaluation import evaluate
from mhad_jax.motion.kernels.baselines import constant_velocity, zero_velocity
from mhad_jax.motion.kernels.errors import mpjpe, mse, pa_mpjpe
from mhad_jax.motion.kernels.procrustes import align
from mhad_jax.motion.result import MotionResult
from mhad_jax.motion.validation import validate

__all__ = [
    "MotionAccumulator",
    "MotionResult",
    "align",
    "compare",
    "constant_velocity",
    "evaluate",
    "mpjpe",
    "mse",
    "pa_mpjpe",
    "validate",
    "zero_velocity",
]
