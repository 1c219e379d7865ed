"""Redrawing independent units, for intervals."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from mhad_jax.core.errors import InputError

Samples = dict[str, np.ndarray]
_COUNTS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Every submission sees the same resamples, which is what pairs them."""

    resamples: int = 1000
    seed: int = 0
    confidence: float = 0.95

    def __post_init__(self) -> None:
        if not (self.resamples == 0 or 100 <= self.resamples <= 100_000) or self.seed < 0:
            raise InputError("resamples must be 0 or from 100 to 100,000, and seed must not be negative")
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence is {self.confidence}; it must lie between 0 and 1")

    def counts(self, units: int) -> Iterator[np.ndarray]:
        """How often each unit is drawn, in blocks of shape (some resamples, units)."""
        generator = np.random.default_rng(self.seed)
        block = int(np.clip(_COUNTS_AT_ONCE // units, 1, 50))
        for done in range(0, self.resamples, block):
            draws = generator.integers(units, size=(min(block, self.resamples - done), units))
            yield np.stack([np.bincount(row, minlength=units) for row in draws]).astype(np.int32)

    def interval(self, samples: np.ndarray) -> tuple[float, float] | None:
        """The percentile interval, over the resamples in which the score is defined."""
        known, tail = samples[~np.isnan(samples)], (1 - self.confidence) / 2
        return tuple(np.quantile(known, [tail, 1 - tail]).tolist()) if len(known) else None
