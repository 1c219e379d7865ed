"""mhad-jax windows --data=DIR --output_dir=NEW_DIR

Writes observed.npy and targets.npy, (N, 15, 20, 3) in metres; labels.npz, with each window's
action, subject, trial and start; and settings.json.
"""

import json

from mhad_jax.cli import motion_data
from mhad_jax.cli.options import Options
from mhad_jax.core.files import new_folder, staged_contents


def define(options: Options) -> None:
    motion_data.define_protocol(options)
    options.text("output_dir", "A new or empty folder to write to.")


def run(options: Options) -> None:
    options.require("data", "output_dir")
    import numpy as np

    with new_folder(options.output_dir) as output, staged_contents(output) as folder:
        windows, settings, notes = motion_data.read_windows(options)
        np.save(folder / "observed.npy", windows.observed)
        np.save(folder / "targets.npy", windows.targets)
        np.savez(folder / "labels.npz", allow_pickle=False, **windows.labels)
        (folder / "settings.json").write_text(
            json.dumps(settings | {"unit": "m", "windows": len(windows), "notes": notes})
        )
    print(f"Wrote {len(windows):,} {options.split} windows, in metres, to {options.output_dir}.", *notes)
