"""UTD-MHAD's joints, bones and actions. The joint order is not the Kinect SDK's."""

import numpy as np

JOINTS = (
    "head",
    "shoulder centre",
    "spine",
    "hip centre",
    *(f"{side} {part}" for side in ("left", "right") for part in ("shoulder", "elbow", "wrist", "hand")),
    *(f"{side} {part}" for side in ("left", "right") for part in ("hip", "knee", "ankle", "foot")),
)
HIP_CENTRE = 3
# The next joint on the way to the hip centre, which is its own parent.
PARENTS = (1, 2, 3, 3, 1, 4, 5, 6, 1, 8, 9, 10, 3, 12, 13, 14, 3, 16, 17, 18)
MIRRORED = (0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15)
# 1 at [j, b] where the bone that ends in joint b lies between the hip centre and joint j.
CHAINS = sum(np.linalg.matrix_power(np.eye(20)[list(PARENTS)], steps) for steps in range(20)) * (
    np.arange(20) != HIP_CENTRE
)

ACTIONS = dict(
    enumerate(
        (
            "swipe left",
            "swipe right",
            "wave",
            "clap",
            "throw",
            "cross arms",
            "basketball shot",
            "draw X",
            "circle clockwise",
            "circle counter-clockwise",
            "triangle",
            "bowling",
            "boxing",
            "baseball swing",
            "tennis forehand",
            "arm curl",
            "tennis serve",
            "push",
            "knock",
            "catch",
            "pick up and throw",
            "jog",
            "walk",
            "sit to stand",
            "stand to sit",
            "lunge",
            "squat",
        ),
        start=1,
    )
)
