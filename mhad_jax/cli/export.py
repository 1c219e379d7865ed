"""mhad-jax export --state=DIR [--latex=table.tex ...] [--backup=NEW_DIR]"""

from pathlib import Path

from mhad_jax import report
from mhad_jax.cli import outputs
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError
lazy from mhad_jax.server.state import State
lazy from mhad_jax.server.views import final_table


def define(options: Options) -> None:
    options.text("state", "The server's folder. It may be running.")
    options.text("backup", "In place of the table: copy the whole state to this new folder.")
    outputs.define(options, "report", "markdown", "csv", "latex")


def run(options: Options) -> None:
    options.require("state")
    state = State(options.state)
    if options.backup:
        options.forbid(("output", "report", "markdown", "csv", "latex"), "with --backup")
        state.back_up(options.backup)
        print(f"{options.backup} can now be used as --state.")
        return
    outputs.check(options, [*Path(options.state).glob("server.*"), *state.uploads.iterdir()])
    board = final_table(state)
    outputs.publish(options, board, outputs.BOARD_HEADING, tables := report.tables_of(board), tables[:1])
    if board.failures:
        raise InputError("the table lacks the submissions that are listed as not scored")
