"""What the command, the leaderboard and the server need of a test set."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from mhad_jax.core.bootstrap import Bootstrap, Samples
from mhad_jax.core.metric import Column
from mhad_jax.core.results import Result, Validation


class Units(NamedTuple):
    """What may be treated as independent: each image's or window's unit, from 0, and what a unit is called."""

    of_row: np.ndarray
    name: str

    @property
    def size(self) -> int:
        return int(self.of_row.max()) + 1


@dataclasses.dataclass(frozen=True, eq=False)
class Scorecard:
    """What a leaderboard keeps of a result: its scores by column, and their values on each resample."""

    scores: dict[str, float | None]
    samples: Samples
    settings: dict[str, Any]
    notes: list[str]
    devices: int


class Task[Scored: Result](abc.ABC):
    """A test set with its settings. A submission is a path, or what `evaluate` takes."""

    @property
    @abc.abstractmethod
    def columns(self) -> dict[str, Column]:
        """Every score that a submission gets, by name. The first one ranks them."""

    @property
    def usual_columns(self) -> list[str]:
        """Those that a leaderboard shows unless it is told otherwise."""
        return list(self.columns)

    @property
    @abc.abstractmethod
    def units(self) -> Units | None:
        """What a bootstrap redraws; None if that is not known."""

    @property
    def can_resample(self) -> bool:
        return self.units is not None and self.units.size > 1

    @property
    def baselines(self) -> dict[str, Any]:
        """Submissions that stand beside all others, by name."""
        return {}

    def examples(self) -> list[Any]:
        """Stand-ins for submissions, which make a server compile what real ones will need."""
        return list(self.baselines.values())

    @abc.abstractmethod
    def read(self, submission: Any) -> Any:
        """The submission, opened, for the other methods to share. What is open already stays as it is."""

    @abc.abstractmethod
    def validate(self, submission: Any) -> Validation:
        """Every problem that can be seen without the labels. Nothing in it depends on them."""

    @abc.abstractmethod
    def score(self, submission: Any, *, blind: bool = False) -> Scored:
        """Raises `InputError` if it cannot be scored. If `blind`, no guard compares it with the labels."""

    @abc.abstractmethod
    def scores(self, result: Scored) -> dict[str, float | None]:
        """A value for each of `columns`."""

    @abc.abstractmethod
    def resample(self, result: Scored, bootstrap: Bootstrap) -> Samples:
        """Some or all of those on each resample of `units`, of which there are at least two."""

    @abc.abstractmethod
    def interval_note(self) -> str:
        """What the intervals mean, or why there can be none."""

    @abc.abstractmethod
    def sources(self) -> tuple[list[Any], Units]:
        """A lasting name for each image or window; and the videos or people that a private share must keep whole."""

    @abc.abstractmethod
    def part(self, rows: np.ndarray) -> Self:
        """Takes the same submissions, but scores only the images or windows in a mask."""

    def scorecard(self, result: Scored, bootstrap: Bootstrap) -> Scorecard:
        samples = self.resample(result, bootstrap) if bootstrap.resamples and self.can_resample else {}
        return Scorecard(self.scores(result), samples, result.settings, result.notes, result.devices)
