"""mhad-jax token --state=DIR --team=NAME             (prints a new token, and nothing else)
mhad-jax token --state=DIR --team=NAME --revoke    (ends all of that team's tokens)
mhad-jax token --state=DIR                         (lists the teams)
"""

from mhad_jax.cli import outputs
from mhad_jax.cli.options import Options
from mhad_jax.report import Table
lazy from mhad_jax.server.state import State


def define(options: Options) -> None:
    options.text("state", "The server's folder. It may be running.")
    options.text("team", "The team's name, as the leaderboard will show it.")
    options.switch("revoke", "End the team's tokens. Its submissions stay.")


def run(options: Options) -> None:
    options.require("state", *["team"] * options.revoke)
    state = State(options.state, create=bool(options.team) and not options.revoke)
    if options.revoke:
        print(f"Tokens revoked: {state.revoke_tokens(options.team)}")
    elif options.team:
        print(state.make_token(options.team))
    else:
        outputs.show(Table("Teams", ["Team", "Valid tokens", "Submissions"], state.teams()).to_text())
