"""The flags that say which motion windows to score, and how, shared by several commands."""

from typing import Any

from mhad_jax.cli.options import Options
lazy from mhad_jax.data import Split, open_dataset
lazy from mhad_jax.leaderboard.test_sets import MotionTestSet

UNITS = ("m", "cm", "mm")
FLAGS = (
    *("data", "split", "subjects", "skip_last_window", "allow_subset", "targets", "observed", "labels", "unit"),
    *("prediction_unit", "layout", "metrics", "samples", "joints", "mask", "lengths", "horizons", "frame_rate"),
    *("root", "root_relative", "drop_root", "pck_threshold", "multimodal_threshold"),
)


def define_data(options: Options) -> None:
    options.text("data", "A dataset.toml; or UTD-MHAD's Skeleton.zip, its folder, or that folder's parent.")
    options.switch("allow_subset", "Go on without missing or damaged recordings, and say so.")


def define_split(options: Options) -> None:
    define_data(options)
    options.text(
        "split",
        "test, train, validation, or fit (train without validation); or the test subjects' first trials, adaptation, "
        "or their others, held_out.",
        "test",
    )
    options.listing("subjects", "Only these subjects of the split.")
    options.switch("skip_last_window", "Leave out each recording's last window.")


def define_layout(options: Options) -> None:
    options.text("layout", "The axes of your arrays where their shape is ambiguous, such as NTF3 or KDT.")


def define_horizons(options: Options) -> None:
    options.listing(
        "horizons", "Frames, counting from 1, or times such as 80ms. By default 2, 4, 8, 10, 13, 15 and the last."
    )
    options.number("frame_rate", "Frames a second, for horizons in milliseconds.")


def define(options: Options) -> None:
    define_split(options)
    options.text("targets", "In place of --data: true frames, as .npy, .npz or .mat.")
    options.text("observed", "With --targets: the frames before them, for zero velocity.")
    options.text("labels", "With --targets: an .npz of arrays, such as subject and action, to break scores down by.")
    options.choice("unit", UNITS, "With --targets: their unit, to report cm² and mm.")
    options.choice("prediction_unit", UNITS, "The predictions' unit, if it differs.")
    define_layout(options)
    options.listing(
        "metrics",
        "Of mse, mpjpe, pa_mpjpe, root_mpjpe, n_mpjpe, velocity_error, acceleration_error and pck; by default the "
        "first two. For sampled futures: ade, fde, apd, mmade and mmfde; by default the first three.",
    )
    options.integer("samples", "How many futures there are for each window, or are to be drawn from a model.", least=1)
    options.listing("joints", "Score only these joints, counting from 0.")
    options.text("mask", "An array file of shape (N, T) or (N, T, K), true for what counts.")
    options.text("lengths", "An array file of shape (N,): how many leading frames of each sequence count.")
    define_horizons(options)
    options.integer("root", "The root joint, counting from 0, if --data does not say.")
    options.switch("root_relative", "Subtract each pose's root before every metric.")
    options.switch("drop_root", "Leave the root out of every metric.")
    options.number("pck_threshold", "For pck, in millimetres.", 150)
    options.number("multimodal_threshold", "For mmade and mmfde, in metres.", 0.5)


def read_split(options: Options) -> Split:
    return open_dataset(options.data).read(options.split, options.subjects or None, allow_subset=options.allow_subset)


def test_set(options: Options) -> MotionTestSet:
    given: dict[str, Any] = options.values(*FLAGS, "resample_by")
    if options.given("joints"):
        given["joints"] = options.integers("joints")
    return MotionTestSet(**given)
