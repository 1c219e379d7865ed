"""A table, and its terminal, Markdown, CSV and LaTeX forms. Users' text stays text in each."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from mhad_jax.core.errors import printable

MISSING = "n/a"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"\textsuperscript{2}",
    # After a row's closing \\, a bare [ or * would be read as an option of it.
    **{character: f"{{{character}}}" for character in "[]*"},
}


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells are text, whole numbers, floats shown to `decimals` places, `Estimate`s, or None."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    decimals: int = 3
    caption: str = ""

    def cells(self) -> list[list[str]]:
        """The header and the rows, as shown."""
        return [[self._shown(cell) for cell in row] for row in (self.header, *self.rows)]

    def is_text(self) -> list[bool]:
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header))]

    def to_text(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = list(zip(widths, self.is_text(), strict=True))
        lines = [
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width)
                for cell, (width, left) in zip(row, layout, strict=True)
            )
            for row in cells
        ]
        rule = "  ".join("-" * width for width in widths)
        return "\n".join(line.rstrip() for line in (printable(self.title), lines[0], rule, *lines[1:])) + "\n"

    def to_markdown(self) -> str:
        header, *rows = ([markdown_text(cell) for cell in row] for row in self.cells())
        rule = [":--" if left else "--:" for left in self.is_text()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """A tabular that needs the booktabs package."""
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self.cells()
        )
        columns = "".join("l" if left else "r" for left in self.is_text())
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def to_csv(self) -> str:
        """Numbers in full, with each interval in two columns of its own."""
        split = [any(isinstance(row[i], Estimate) for row in self.rows) for i in range(len(self.header))]
        text = io.StringIO()
        for row in (self.header, *self.rows):
            fields: list[Any] = []
            for cell, has_interval in zip(row, split, strict=True):
                if isinstance(cell, Estimate):
                    fields += [cell.value, *(cell.interval or (None, None))]
                else:
                    fields += [cell, f"{cell} low", f"{cell} high"] if has_interval else [cell]
            csv.writer(text).writerow(map(_not_a_formula, fields))
        return text.getvalue()

    def _shown(self, cell: Any) -> str:
        if isinstance(cell, Estimate):
            bounds = f" ({', '.join(map(self._shown, cell.interval))})" if cell.interval else ""
            return self._shown(cell.value) + bounds
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return MISSING
        if isinstance(cell, float):
            vanishes = 0 < abs(cell) < 10 ** (1 - self.decimals)
            return f"{cell:.2g}" if vanishes or abs(cell) >= 1e9 else f"{cell:.{self.decimals}f}"
        return f"{cell:,}" if isinstance(cell, int) else printable(cell)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))


def terminal_text(heading: str, tables: Iterable[Table], notes: Iterable[str]) -> str:
    remarks = "".join(f"Note: {printable(note)}\n" for note in notes)
    return "\n".join([printable(heading) + "\n", *(table.to_text() for table in tables), *filter(None, [remarks])])


def _not_a_formula(field: Any) -> Any:
    """Spreadsheets run text that starts like a formula."""
    return f"'{field}" if isinstance(field, str) and re.match(r"\s*[=+\-@]|[\t\r]", field) else field
