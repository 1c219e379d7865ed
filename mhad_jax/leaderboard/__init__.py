"""Many submissions on many test sets, from one manifest. Importing this does not start JAX."""

from mhad_jax.leaderboard.board import Board
from mhad_jax.leaderboard.listing import write_listing
from mhad_jax.leaderboard.manifest import Manifest, read_manifest
from mhad_jax.leaderboard.scoring import score_manifest

__all__ = ["Board", "Manifest", "read_manifest", "score_manifest", "write_listing"]
