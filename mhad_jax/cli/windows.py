"""mhad-jax windows --data=DATA --output_dir=NEW_DIR

Writes observed.npy and targets.npy, (N, frames, joints, 3) in the data's unit; labels.npz, with
each window's action, subject, trial and start; and settings.json.
"""

import json

lazy import numpy as np

from mhad_jax.cli import motion_data
from mhad_jax.cli.options import Options
from mhad_jax.core.errors import printable
from mhad_jax.core.files import new_folder, staged_contents


def define(options: Options) -> None:
    motion_data.define_split(options)
    options.text("output_dir", "A new or empty folder to write to.")


def run(options: Options) -> None:
    options.require("data", "output_dir")
    with new_folder(options.output_dir) as output, staged_contents(output) as folder:
        split = motion_data.read_split(options)
        windows, unit = split.windows(skip_last_window=options.skip_last_window), split.dataset.unit
        np.save(folder / "observed.npy", windows.observed)
        np.save(folder / "targets.npy", windows.targets)
        np.savez(folder / "labels.npz", allow_pickle=False, **windows.labels)
        settings = split.settings(options.skip_last_window) | {
            "unit": unit,
            "windows": len(windows),
            "notes": split.notes,
        }
        (folder / "settings.json").write_text(json.dumps(settings))
    print(
        f"Wrote {len(windows):,} {options.split} windows, in {unit}, to {options.output_dir}.",
        *map(printable, split.notes),
    )
