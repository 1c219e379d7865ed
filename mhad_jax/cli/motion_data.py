"""The flags that say which motion windows to score, shared by several commands."""

import dataclasses
from typing import TYPE_CHECKING, Any

from mhad_jax.cli.options import Options
from mhad_jax.core.errors import InputError

if TYPE_CHECKING:
    from mhad_jax.data.windows import Windows

UNITS = ("m", "cm", "mm")
PROTOCOL_FLAGS = ("split", "skip_last_window", "allow_subset")
ARRAY_FLAGS = ("targets", "observed", "labels", "unit")
FLAGS = ("data", *PROTOCOL_FLAGS, *ARRAY_FLAGS, "prediction_unit", "layout", "metrics", "joints")


@dataclasses.dataclass(frozen=True)
class Reference:
    """What predictions are scored against, and the other arguments of `motion.evaluate`."""

    targets: Any
    arguments: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]


def define_data(options: Options) -> None:
    options.text("data", "UTD-MHAD's Skeleton.zip, its folder, or that folder's parent.")
    options.switch("allow_subset", "Go on without missing or damaged recordings, and say so.")


def define_protocol(options: Options) -> None:
    define_data(options)
    options.choice("split", ("test", "validation", "fit", "train"), "Even subjects; 7; 1, 3 and 5; or all odd.", "test")
    options.switch("skip_last_window", "Leave out each recording's last window (16,200 test windows).")


def define_layout(options: Options) -> None:
    options.text("layout", "The axes of your arrays where their shape is ambiguous, such as NTF3 or KDT.")


def define(options: Options) -> None:
    define_protocol(options)
    options.text("targets", "In place of --data: true frames, as .npy, .npz or .mat.")
    options.text("observed", "With --targets: the frames before them, for zero velocity.")
    options.text("labels", "With --targets: an .npz of arrays, such as subject and action, to break scores down by.")
    options.choice("unit", UNITS, "With --targets: their unit, to report cm² and mm.")
    options.choice("prediction_unit", UNITS, "The predictions' unit, if it differs.")
    define_layout(options)
    options.listing("metrics", "Any of mse, mpjpe and pa_mpjpe.", "mse,mpjpe")
    options.listing("joints", "Score only these joints, counting from 0.")


def read_windows(options: Options) -> tuple["Windows", dict[str, Any], list[str]]:
    """The chosen split's windows, with the settings and notes that belong in a result."""
    from mhad_jax.data.utd_mhad import read_split

    split = read_split(options.data, options.split, allow_subset=options.allow_subset)
    settings = {"data": "UTD-MHAD", "split": options.split, "skip_last_window": options.skip_last_window}
    windows = split.windows(skip_last_window=options.skip_last_window)
    return windows, settings | {"subset": bool(split.left_out)}, split.notes


def reference(options: Options) -> Reference:
    import numpy as np

    from mhad_jax.io.arrays import read_npz
    from mhad_jax.motion.inputs.sequences import Sequences

    arguments = {"metrics": options.metrics, "prediction_unit": options.prediction_unit, "layout": options.layout}
    if options.given("data"):
        options.forbid(ARRAY_FLAGS, "with --data")
        windows, settings, notes = read_windows(options)
        labels = {name: windows.labels[name] for name in ("subject", "action")}
        targets = Sequences.of(windows.targets, f"the {options.split} split's windows")
        arguments |= {"observed": Sequences.of(windows.observed, "observed"), "labels": labels, "unit": "m"}
    elif options.given("targets"):
        options.forbid(PROTOCOL_FLAGS, "with --targets")
        targets, settings, notes = Sequences.of(options.targets, "targets", options.layout), {}, []
        labels = read_npz(options.labels) if options.labels else {}
        labels = {name: values for name, values in labels.items() if name not in ("trial", "start")}
        arguments |= {"observed": options.observed, "labels": labels, "unit": options.unit}
    else:
        raise InputError("give --data for UTD-MHAD, or --targets for arrays of your own")
    if joints := options.integers("joints"):
        count = targets.shape[2]
        if max(joints) >= count:
            raise InputError(f"--joints names joint {max(joints)}, but there are {count}, counting from 0")
        arguments["joint_mask"] = np.isin(np.arange(count), joints)
    return Reference(targets, arguments, settings, notes)
