"""Opening stored results."""

import pkgutil

from mhad_jax.core.errors import blame
from mhad_jax.core.files import PathLike
from mhad_jax.core.results import Result, read_result

__all__ = ["load_result", "read_result"]
# By name, so that opening a pose result does not import Flax.
_KINDS = {
    "motion": "motion:MotionResult",
    "pose": "pose:PoseResult",
    "comparison": "core.comparison:Comparison",
    "board": "leaderboard:Board",
    "training": "training.run:TrainingResult",
    "adaptation": "data.people:AdaptationResult",
    "validation": "core.results:Validation",
    "demo": "core.results:Demo",
}


def load_result(path: PathLike) -> Result:
    """Opens a stored result as the type that it was saved from. `read_result` gives a plain dict."""
    stored = read_result(path)
    with blame(path, KeyError, TypeError, ValueError, AttributeError, problem="not a whole result"):
        return pkgutil.resolve_name(f"mhad_jax.{_KINDS[stored['kind']]}").from_dict(stored)
