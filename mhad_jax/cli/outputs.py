"""Where a command's result goes: the terminal, and the files that were asked for."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

from mhad_jax import report
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError, printable
from mhad_jax.core.files import PathLike, check_outputs, real_path, write_texts
from mhad_jax.report.tables.table import Table, markdown_text, terminal_text
lazy from mhad_jax.core.results import Result
lazy from mhad_jax.data import open_dataset

BOARD_HEADING = "Fractions are in per cent, and * marks the best of a column."
_MEANINGS = {
    "output": "Write the result to this JSON file.",
    "report": "Write a self-contained HTML report to this file.",
    "markdown": "Write the tables to this Markdown file.",
    "csv": "Write the table to this CSV file.",
    "latex": "Write the tables to this LaTeX file.",
}
INPUT_FILES = (
    "ground_truth",
    "predictions",
    "targets",
    "observed",
    "labels",
    "schema",
    "config",
    "manifest",
    "images",
    "prediction_schema",
    "held_out",
    "mask",
    "lengths",
)
INPUT_FOLDERS = ("data", "checkpoint", "photographs")


def define(options: Options, *others: str) -> None:
    for name in ("output", *others):
        options.text(name, _MEANINGS[name])


def check(options: Options, more_inputs: Iterable[PathLike] = (), submissions: Iterable[PathLike] = ()) -> None:
    """Refuses outputs that could not be written, or that would replace an input or be taken for one."""
    outputs = [Path(getattr(options, name)) for name in _MEANINGS if options.given(name)]
    given = [getattr(options, name) for name in (*INPUT_FILES, *INPUT_FOLDERS) if options.given(name)]
    inputs = [path for each in given for path in (each if isinstance(each, list) else [each])]
    if options.given("workdir") and not (workdir := real_path(options.workdir)).exists():
        outputs = [output for output in outputs if real_path(output).parent != workdir]  # The command makes it.
    for description in (
        Path(each) / "dataset.toml" if Path(each).is_dir() else Path(each) for each in options.values("data").values()
    ):
        if description.suffix == ".toml" and description.is_file() and any(map(Path.exists, outputs)):
            inputs += open_dataset(description).files()
    check_outputs(outputs, [*inputs, *options.files, *options.flag_files, *more_inputs])
    for folder in (*options.values("predictions").values(), *options.files, *submissions):
        for output in outputs:
            if ".json" in map(str.lower, output.suffixes) and real_path(folder) in real_path(output).parents:
                raise InputError(f"{output} is among the detections in {folder}; choose another output file")
    for output in filter(Path.exists, outputs):
        is_data = output.name == "checkpoint.json" or output.suffix in (".mat", ".zip", ".jpg", ".png")
        if is_data and any(real_path(folder) in real_path(output).parents for folder in inputs):
            raise InputError(f"{output} is also an input; choose another output file")


def publish(
    options: Options,
    result: Result,
    heading: str,
    tables: Sequence[Table],
    for_papers: Sequence[Table] = (),
    **renderers: Callable[[], str],
) -> None:
    """Writes each requested file, all or none, and then prints the tables. By default those are `for_papers` too."""
    written = for_papers or tables
    renderers = {
        "output": result.to_json,
        "report": lambda: report.html(result),
        "markdown": lambda: (
            "\n".join(f"**{markdown_text(x.title)}**\n\n" * (len(written) > 1) + x.to_markdown() for x in written)
            + "".join(f"\nNote: {markdown_text(note)}\n" for note in result.notes)
        ),
        "latex": lambda: (
            "\n".join(x.to_latex() for x in written) + "".join(f"% Note: {printable(x)}\n" for x in result.notes)
        ),
        "csv": lambda: written[0].to_csv(),
        **renderers,
    }
    write_texts({getattr(options, name): render() for name, render in renderers.items() if options.given(name)})
    show(terminal_text(heading, tables, result.notes))


def show(text: str, stream: TextIO | None = None) -> None:
    """A reader that has seen enough, such as `head`, changes neither the work nor the exit status."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
