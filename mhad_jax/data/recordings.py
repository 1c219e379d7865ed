"""A user's own recordings, each one person's continuous motion on UTD-MHAD's skeleton."""

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.data.skeleton import JOINTS
from mhad_jax.data.windows import WINDOW_FRAMES, Recording
from mhad_jax.io.arrays import read_array
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, state_unit
from mhad_jax.motion.inputs.units import prediction_scale


def read_recordings(path: PathLike, *, unit: str | None = None, layout: str | None = None) -> list[Recording]:
    """One recording, (frames, 20, 3) or UTD-MHAD's (20, 3, frames), or several of equal length."""
    array = read_array(path, "d_skel")
    is_like_utd_mhad = array.ndim == 3 and array.shape[:2] == (len(JOINTS), 3)
    given = Sequences.of(array, str(path), layout or ("KDT" if is_like_utd_mhad else None))
    if given.array.shape[1] < WINDOW_FRAMES or given.array.shape[2:] != (len(JOINTS), 3):
        raise InputError(
            f"{path}: needs {WINDOW_FRAMES} or more frames of {len(JOINTS)} x 3; got {given.array.shape[1:]}"
        )
    given.check_finite()
    recordings = [Recording(frames.astype(np.float64) * prediction_scale("m", unit)) for frames in given.array]
    for each in recordings:
        check_metres(each.frames, given.name, state_unit("unit"))
    return recordings
