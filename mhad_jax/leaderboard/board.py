"""A benchmark's whole table: a row for each model, and a group of columns for each training and test set."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from mhad_jax.core.comparison import Difference, Entry
from mhad_jax.core.metric import Column
from mhad_jax.core.results import Result

_ROW_DETAILS = ("method", "backbone", "input_size")


@dataclasses.dataclass(frozen=True)
class Group:
    """`columns` are scores, or the submissions' own details."""

    training_set: str
    test_set: str
    columns: list[str]

    @property
    def title(self) -> str:
        return f"{self.training_set} → {self.test_set}" if self.training_set else self.test_set


@dataclasses.dataclass(frozen=True)
class Row:
    """`entries` has one for each group: None where there is no file, and one without metrics where it failed."""

    details: dict[str, str]
    entries: list[Entry | None]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Board(Result):
    """`metrics` has every score as "test set/submission/metric".

    Attributes:
        leading: The details that start each row.
        columns, differences, failures: As in a `Comparison`, by test set.
    """

    kind = "board"
    leading: list[str]
    groups: list[Group]
    rows: list[Row]
    columns: dict[str, dict[str, Column]]
    differences: dict[str, list[Difference]] = dataclasses.field(default_factory=dict)
    failures: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        entries: Sequence[tuple[str, Entry]],
        shown: Mapping[str, list[str]],
        columns: dict[str, dict[str, Column]],
        *,
        baselines: Sequence[tuple[str, Entry]] = (),
        leading: Sequence[str] = (),
        ranked: bool = True,
        **fields: Any,
    ) -> Board:
        """From entries with their test sets, and the columns `shown` for each test set.

        Rows go by the first column if they are `ranked`, and otherwise keep their order.
        """
        places = [(entry.details.get("training_set", ""), test_set) for test_set, entry in entries]
        trainings = dict.fromkeys(training for training, _ in places)
        pairs = [(training, test_set) for training in trainings for test_set in shown if (training, test_set) in places]
        pairs += dict.fromkeys(("", x) for x, _ in baselines if not any(x == test_set for _, test_set in pairs))
        keys = [tuple(x.details.get(name, x.name * (name == "method")) for name in _ROW_DETAILS) for _, x in entries]
        clashing = {key for (key, _), count in collections.Counter(zip(keys, places, strict=True)).items() if count > 1}
        cells: dict[Any, dict[tuple[str, str], Entry]] = collections.defaultdict(dict)
        for key, place, (_, entry) in zip(keys, places, entries, strict=True):
            cells[key, key in clashing and entry.name][place] = entry
        for test_set, entry in baselines:
            cells[entry.name] |= {pair: entry for pair in pairs if pair[1] == test_set}

        described = [name for name in _ROW_DETAILS if any(name in entry.details for _, entry in entries)]
        leading = list(leading or dict.fromkeys(["method" if "method" in described else "name", *described]))
        leading = ["name", *leading] if clashing and "name" not in leading else leading
        rows = [
            Row(
                {name: _detail(name, [*own.values()], "name" if "name" in leading else "method") for name in leading},
                [*map(own.get, pairs)],
            )
            for own in cells.values()
        ]
        groups = [Group(training, test_set, shown[test_set]) for training, test_set in pairs]

        def losses(row: Row) -> list[float]:
            firsts = (next(name for name in each.columns if name in columns[each.test_set]) for each in groups)
            return [
                columns[group.test_set][name].loss(entry.metrics.get(name) if entry else None)
                for group, name, entry in zip(groups, firsts, row.entries, strict=True)
            ]

        everyone = [*entries, *baselines]
        return cls(
            metrics={
                f"{test_set}/{x.name}/{name}": value for test_set, x in everyone for name, value in x.metrics.items()
            },
            units={f"{test_set}/{name}": x.unit for test_set, own in columns.items() for name, x in own.items()},
            leading=leading,
            groups=groups,
            rows=sorted(rows, key=losses) if ranked else rows,
            columns=columns,
            **fields,
        )


def _detail(name: str, entries: list[Entry], for_names: str) -> str:
    values = (entry.details.get(name, entry.name if name == for_names else "") for entry in entries)
    return " / ".join(dict.fromkeys(filter(None, values)))
