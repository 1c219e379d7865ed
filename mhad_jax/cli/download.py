"""mhad-jax download --data=DIR

UTD-MHAD is by Chen, Jafari and Kehtarnavaz (ICIP 2015), who ask that you cite them.
"""

from mhad_jax.cli.options import Options
lazy from mhad_jax.data.download import OFFICIAL_URL, download


def define(options: Options) -> None:
    options.text("data", "The folder in which to put Skeleton/.")
    options.text("url", "Another copy of Skeleton.zip. Every recording is checked against its known SHA-256.")


def run(options: Options) -> None:
    options.require("data")
    folder = download(options.data, options.url or OFFICIAL_URL, progress=True)
    print(f"{folder} holds all recordings, verified. Please cite Chen, Jafari and Kehtarnavaz, ICIP 2015.")
