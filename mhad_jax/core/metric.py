"""A metric as a value, and the columns of a leaderboard."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

Meaning = Literal["", "up_to_frame", "at_frame"]


@dataclasses.dataclass(frozen=True)
class Metric:
    """Hashable, so that it can be a static argument of `jit`.

    Attributes:
        kernel: What computes it; None for a figure that is read off a larger computation, as AP is.
        unit: What it is reported in.
        axes: Which of T (frames) and K (joints) the kernel's values have.
        title: Its name in tables; by default `name`.
    """

    name: str
    kernel: Callable[..., Any] | None = None
    unit: str = "fraction"
    higher_is_better: bool = False
    axes: Literal["TK", "T", ""] = ""
    title: str = ""


@dataclasses.dataclass(frozen=True)
class Column:
    """A metric as a leaderboard has it: whole, or at a horizon. No score is `best` in a column that is not `ranked`."""

    metric: str
    title: str
    unit: str
    higher_is_better: bool
    meaning: Meaning = ""
    frame: int | None = None
    ranked: bool = True

    def loss(self, value: float | None) -> float:
        """Sorts the best first, and an undefined score last."""
        return float("inf") if value is None else -value if self.higher_is_better else value
