"""What `pose.evaluate` returns."""

import dataclasses
from typing import Any

import numpy as np

from mhad_jax.pose.host.pairing import Matches
from mhad_jax.results import NOT_STORED, Result


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PoseResult(Result):
    """Scores run from 0 to 1. Arrays are NaN where there is nobody to find.

    Attributes:
        precision: (thresholds, 101 recall levels, categories, area ranges).
        recall: (thresholds, categories, area ranges).
        counts: Images, people to be found, results, and pairs of labels that exclude each other.
        analysis: What `pose.analyse` found, if the command was asked for it.
        matches: Who was paired with whom, for `analyse` and `compare`. Not stored.
    """

    kind = "pose"
    precision: np.ndarray = dataclasses.field(repr=False)
    recall: np.ndarray = dataclasses.field(repr=False)
    counts: dict[str, int]
    analysis: Any = None
    matches: Matches = dataclasses.field(metadata=NOT_STORED, repr=False)
