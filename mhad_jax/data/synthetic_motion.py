"""Synthetic skeleton motion for the demo, tests and benchmarks. It is not human movement."""

from collections.abc import Iterable

import numpy as np

from mhad_jax.data.utd_mhad import UTD_MHAD
from mhad_jax.data.windows import Recording

_ARM = [(0.18, 0.42, 0), (0.24, 0.16, 0), (0.26, -0.08, 0), (0.27, -0.16, 0)]
_LEG = [(0.09, -0.07, 0), (0.11, -0.5, 0), (0.12, -0.88, 0), (0.12, -0.93, -0.08)]
_TRUNK = [(0, 0.7, 0), (0, 0.5, 0), (0, 0.1, 0), (0, 0, 0)]
_STANDING = np.array(_TRUNK + [(side * x, y, z) for limb in (_ARM, _LEG) for side in (-1, 1) for x, y, z in limb])
_CAMERA_OFFSET = np.array([0, -0.2, 2.8])


def synthetic_recordings(
    subjects: Iterable[int] = (2, 4), actions: int = 4, trials: int = 4, frames: int = 50, seed: int = 0
) -> list[Recording]:
    """Stick figures whose bones swing. An action sets the swing; a subject has their own build, pace and style."""
    recordings, chains = [], UTD_MHAD.signature.skeleton.chains
    for action in range(1, actions + 1):
        shared = np.random.default_rng([seed, action])
        swing, phase = shared.normal(0, 0.05, (20, 3)), shared.uniform(0, 2 * np.pi, (20, 1))
        for subject in subjects:
            person = np.random.default_rng([seed, 0, subject])
            build, pace, style = (person.uniform(0.9, 1.1), person.uniform(0.16, 0.24), person.normal(0, 0.02, (20, 3)))
            for trial in range(1, trials + 1):
                take = np.random.default_rng([seed, action, subject, trial])
                time = pace * (np.arange(frames) + take.uniform(0, 30))
                moves = np.sin(time[:, None, None] + phase) * (swing + style)
                poses = build * _STANDING + _CAMERA_OFFSET + chains @ moves
                recordings.append(Recording(poses + take.normal(0, 0.002, poses.shape), action, subject, trial))
    return recordings
