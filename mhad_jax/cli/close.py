"""mhad-jax close --state=DIR [--test_set=NAME]

This cannot be undone, since it shows the private scores to everyone.
"""

from mhad_jax.cli import outputs
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import first_few
lazy from mhad_jax.server.state import State


def define(options: Options) -> None:
    options.text("state", "The server's folder. It may be running.")
    options.text("test_set", "Close only this one.")


def run(options: Options) -> None:
    options.require("state")
    outputs.show(f"Closed {first_few(State(options.state).close(options.test_set), 100)}.\n")
