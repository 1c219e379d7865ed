"""Files of a user's own recordings, each one person's continuous motion."""

import numpy as np

from mhad_jax.core.errors import InputError
from mhad_jax.core.files import PathLike
from mhad_jax.data.windows import Recording, Signature
from mhad_jax.io.arrays import read_array
from mhad_jax.motion.inputs.sequences import Sequences
from mhad_jax.motion.inputs.slips import check_metres, check_small_unit
from mhad_jax.motion.inputs.units import prediction_scale


def read_recordings(
    path: PathLike, signature: Signature, *, unit: str | None = None, layout: str | None = None
) -> list[Recording]:
    """One recording, (frames, joints, 3) or UTD-MHAD's (joints, 3, frames), or several of equal length."""
    recordings = read_frames(path, len(signature.skeleton), unit, layout)
    if len(recordings[0]) < sum(signature.frames):
        raise InputError(f"{path}: needs {sum(signature.frames)} or more frames; it has {len(recordings[0])}")
    return list(map(Recording, recordings))


def read_frames(path: PathLike, joints: int, unit: str | None, layout: str | None, one: bool = False) -> np.ndarray:
    """(recordings, frames, joints, 3), in metres."""
    array = read_array(path, "d_skel")
    if one and not array.size:
        return np.empty((1, 0, joints, 3))
    is_like_utd_mhad = array.ndim == 3 and array.shape[:2] == (joints, 3) and array.shape[1:] != (joints, 3)
    given = Sequences.of(array, str(path), layout or ("KDT" if is_like_utd_mhad else None), like=(joints, 3))
    if given.shape[2:] != (joints, 3) or (one and given.shape[0] > 1):
        raise InputError(f"{path}: needs shape (frames, {joints}, 3); got {array.shape}")
    given.check_finite()
    recordings = given.array.astype(np.float64) * prediction_scale("m", unit)
    for _, frame in np.argwhere(~recordings.any((2, 3)))[: 1 if joints > 1 else 0]:
        raise InputError(
            f"{path}: frame {frame} (counting from 0) is all zeros, as a lost one is; cut the recording there"
        )
    remedy = "state their `unit` as cm or mm"
    for each in recordings:
        check_metres(each, given.name, remedy)
    check_small_unit(given.array[0], path, unit)
    return recordings
