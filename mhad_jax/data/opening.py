"""From what `--data` names to a `Dataset`."""

import dataclasses
from pathlib import Path

from mhad_jax.core.files import PathLike
from mhad_jax.data.dataset import Dataset
from mhad_jax.data.described import read_description
from mhad_jax.data.utd_mhad import UTD_MHAD


def open_dataset(data: Dataset | PathLike) -> Dataset:
    """Takes a TOML description, or the folder of a `dataset.toml`; or else UTD-MHAD's archive, folder or parent."""
    if isinstance(data, Dataset):
        return data
    path = Path(data)
    if (path / "dataset.toml").is_file():
        path /= "dataset.toml"
    return read_description(path) if path.suffix.lower() == ".toml" else dataclasses.replace(UTD_MHAD, location=path)
