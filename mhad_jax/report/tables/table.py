"""A table, and its terminal, Markdown, CSV and LaTeX forms. Users' text stays text in each."""

import csv
import dataclasses
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mhad_jax.core.errors import printable

MISSING, ABSENT = "n/a", "\N{EN DASH}"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    ABSENT: "--",
    "→": r"$\rightarrow$",
    "×": r"$\times$",
    "²": r"\textsuperscript{2}",
    # After a row's closing \\, a bare [ or * would be read as an option of it.
    **{character: f"{{{character}}}" for character in "[]*"},
}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """With `decimals` of its own, it is rounded in CSV too. `placeholder` is shown if there is no value."""

    value: float | None
    interval: tuple[float, float] | None
    is_best: bool = False
    decimals: int | None = None
    placeholder: str | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are text, whole numbers, floats shown to `decimals` places, `Estimate`s, or None.

    `groups` is a second header above the first: titles, each with how many columns it spans.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    decimals: int = 3
    caption: str = ""
    groups: Sequence[tuple[str, int]] = ()

    def cells(self, text: Callable[[str], str] = str, best: str = "{}") -> list[list[str]]:
        """The header and the rows as shown, with `text` to escape them and `best` to mark a value."""

        def shown(cell: Any) -> str:
            if not isinstance(cell, Estimate):
                return text(self._shown(cell))
            value, *bounds = (self._shown(x, cell.decimals) for x in (cell.value, *(cell.interval or ())))
            value = text(cell.placeholder or value)
            return (best.format(value) if cell.is_best else value) + (f" ({', '.join(bounds)})" if bounds else "")

        return [[shown(cell) for cell in row] for row in (self.header, *self.rows)]

    def is_text(self) -> list[bool]:
        return [any(isinstance(row[i], str) and row[i] for row in self.rows) for i in range(len(self.header))]

    def is_best(self, row: int, column: int) -> bool:
        return getattr(self.rows[row][column], "is_best", False)

    def to_text(self) -> str:
        cells = self.cells(best="*{}")
        widths, above = [max(map(len, column)) for column in zip(*cells, strict=True)], []
        for title, start, end in self._spans():
            room = sum(widths[start:end]) + 2 * (end - start - 1)
            widths[start] += max(0, len(title) - room)
            above.append(f" {title} ".center(room, "_") if 0 < len(title) < room - 3 else title.rjust(room))
        layout = list(zip(widths, self.is_text(), strict=True))
        lines = [
            "  ".join(x.ljust(n) if left else x.rjust(n) for x, (n, left) in zip(row, layout, strict=True))
            for row in cells
        ]
        top = [
            printable(self.title),
            *(["  ".join(above)] if above else []),
            lines[0],
            "  ".join("-" * n for n in widths),
        ]
        return "\n".join(line.rstrip() for line in (*top, *lines[1:])) + "\n"

    def to_markdown(self) -> str:
        header, *rows = self._with_one_header().cells(markdown_text, "**{}**")
        rule = [":--" if left else "--:" for left in self.is_text()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """A tabular that needs the booktabs package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.cells(_latex_text, r"\textbf{{{}}}"))
        columns, spans = "".join("l" if left else "r" for left in self.is_text()), self._spans()
        titles = (rf"\multicolumn{{{end - start}}}{{c}}{{{_latex_text(title)}}}" for title, start, end in spans)
        rules = (rf"\cmidrule(lr){{{start + 1}-{end}}}" for title, start, end in spans if title)
        above = [" & ".join(titles) + r" \\", " ".join(rules)] if spans else []
        start = [f"% {printable(self.title)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        return "\n".join([*start, *above, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])

    def to_csv(self) -> str:
        """Each interval has two columns of its own."""
        split = [any(getattr(row[i], "interval", None) for row in self.rows) for i in range(len(self.header))]
        if not self.groups:
            split = [any(isinstance(row[i], Estimate) for row in self.rows) for i in range(len(self.header))]
        text = io.StringIO()
        for row in (self._with_one_header().header, *self.rows):
            fields: list[Any] = []
            for cell, has_interval in zip(row, split, strict=True):
                if isinstance(cell, Estimate):
                    numbers = (cell.value, *(cell.interval or (None, None)))[: 3 if has_interval else 1]
                    first, *rest = (
                        x if x is None or cell.decimals is None else round(x, cell.decimals) for x in numbers
                    )
                    fields += [cell.placeholder or first, *rest]
                else:
                    fields += [cell, f"{cell} low", f"{cell} high"] if has_interval else [cell]
            csv.writer(text).writerow(map(_not_a_formula, fields))
        return text.getvalue()

    def _spans(self) -> list[tuple[str, int, int]]:
        ends = itertools.accumulate(count for _, count in self.groups)
        return [(printable(title), end - count, end) for (title, count), end in zip(self.groups, ends, strict=True)]

    def _with_one_header(self) -> Table:
        titles = [title for title, count in self.groups for _ in range(count)] or [""] * len(self.header)
        header = [f"{title}: {name}" if title else name for title, name in zip(titles, self.header, strict=True)]
        return dataclasses.replace(self, header=header, groups=())

    def _shown(self, cell: Any, decimals: int | None = None) -> str:
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return MISSING
        if isinstance(cell, float):
            vanishes = decimals is None and 0 < abs(cell) < 10 ** (1 - self.decimals)
            return f"{cell:.2g}" if vanishes or abs(cell) >= 1e9 else f"{cell:.{decimals or self.decimals}f}"
        return f"{cell:,}" if isinstance(cell, int) else printable(cell)


def with_unit(title: str, unit: str) -> str:
    return title if unit in ("", "fraction") else f"{title} ({unit})"


def worded(name: str) -> str:
    """A key as a column's title. Capitals of its own are kept."""
    return name.replace("_", " ").capitalize() if name.islower() else name


def _latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))


def terminal_text(heading: str, tables: Iterable[Table], notes: Iterable[str]) -> str:
    remarks = "".join(f"Note: {printable(note)}\n" for note in notes)
    return "\n".join([printable(heading) + "\n", *(table.to_text() for table in tables), *filter(None, [remarks])])


def _not_a_formula(field: Any) -> Any:
    """Spreadsheets run text that starts like a formula."""
    return f"'{field}" if isinstance(field, str) and re.match(r"\s*[=+\-@]|[\t\r]", field) else field
