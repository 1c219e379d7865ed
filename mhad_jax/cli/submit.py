"""mhad-jax submit --server=URL --test_set=NAME --name=NAME FILE
mhad-jax submit --server=URL    (your team's history)

The token is read from MHAD_JAX_TOKEN.
"""

import os
from typing import Any

from mhad_jax.cli import outputs
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError, printable
from mhad_jax.report import Table
lazy from mhad_jax.server.client import Client

_DETAILS = ("method", "backbone", "input_size", "training_set")


def define(options: Options) -> None:
    options.takes_files = True
    options.text("server", "The server's address.")
    options.text("token", "In place of MHAD_JAX_TOKEN. Other users of this machine can see a flag.")
    options.text("test_set", "Which test set the file is for.")
    options.text("name", "What the leaderboard is to call it.")
    for name in _DETAILS:
        options.text(name, "Shown on the leaderboard.")
    options.switch("detach", "Do not wait for the scores.")
    options.switch("allow_http", "Send the token to another machine without TLS.")


def run(options: Options) -> None:
    options.require("server", *(("test_set", "name") if options.files else ()))
    options.forbid(() if options.files else ("test_set", "name", *_DETAILS), "without a file")
    if not (token := options.token or os.environ.get("MHAD_JAX_TOKEN")):
        raise InputError("set MHAD_JAX_TOKEN to your team's token")
    if len(options.files) > 1:
        raise InputError("submit one file at a time")
    client = Client(options.server, token, allow_http=options.allow_http)
    if not options.files:
        history = client.history()
        rows = [
            [*(x[key] for key in ("submitted", "test_set", "name", "status")), _outcome(x)]
            for x in history["submissions"]
        ]
        outputs.show(Table(history["team"], ["Submitted", "Test set", "Name", "Status", "Outcome"], rows).to_text())
        return
    identifier = client.submit(options.files[0], options.test_set, options.name, **options.values(*_DETAILS))
    outputs.show(f"The server has it as {printable(identifier)}.\n")
    if not options.detach:
        if (found := client.wait(identifier))["status"] == "refused":
            raise InputError(
                "it was refused, and used no quota:" + "".join(f"\n  {x}" for x in found["reason"].splitlines())
            )
        outputs.show(printable(_outcome(found)) + "\n")


def _outcome(submission: dict[str, Any]) -> str:
    shares = {"": submission["metrics"], "private ": submission.get("private_metrics")}
    scores = (
        f"{share}{name} {x:.4f}" for share, own in shares.items() for name, x in (own or {}).items() if x is not None
    )
    return submission["reason"] or ", ".join(scores)
