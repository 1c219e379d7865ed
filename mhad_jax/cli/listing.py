"""mhad-jax listing --ground_truth=GT.json --output=IMAGES.json

Submitters pass the file to `mhad-jax validate --images`.
"""

from mhad_jax.cli.options import Options
lazy from mhad_jax.leaderboard import write_listing


def define(options: Options) -> None:
    options.text("ground_truth", "A COCO keypoint file.")
    options.text("output", "The JSON file to write.")


def run(options: Options) -> None:
    options.require("ground_truth", "output")
    print(f"Wrote {write_listing(options.ground_truth, options.output):,} images and no labels to {options.output}.")
