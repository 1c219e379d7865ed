"""What to fix first: the AP that a model would gain without each kind of error."""

import dataclasses

import numpy as np

from mhad_jax.core.parallel.devices import Placement
from mhad_jax.pose.analysis.localisation import KINDS, Placings
from mhad_jax.pose.host import curves
from mhad_jax.pose.host.pairing import Matches, find_matches
from mhad_jax.pose.kernels.lanes import in_main_lane
from mhad_jax.pose.predictions import Predictions


def error_costs(matches: Matches, placings: Placings, placement: Placement) -> dict[str, float]:
    """Each kind is mended alone, so the gains do not add up to 1 - AP. Empty if there is nobody to find."""
    if not len(matches.people):
        return {}
    inputs, truth = matches.inputs, matches.truth
    everyone, every_detection = np.ones(len(truth), bool), np.ones(len(inputs.image), bool)
    mended = {}

    poses = inputs.scored_keypoints[..., :2].astype(np.float64)
    for code, kind in enumerate(KINDS[1:], 1):
        pair, keypoint = np.nonzero((placings.kind == code) & placings.labelled)
        where = placings.detection[pair], keypoint
        before, poses[where] = poses[where], truth.keypoints[placings.person[pair], keypoint, :2]
        moved = Predictions(inputs.image, poses, inputs.scores, inputs.detections.boxes)
        mended[kind] = find_matches(dataclasses.replace(inputs, detections=moved), placement)
        poses[where] = before

    # A near miss is an error of place, so neither its detection nor its person is removed.
    is_on_someone = ~every_detection
    is_on_someone[placings.detection] = is_on_someone[matches.order[matches.place[in_main_lane(matches.won)]]] = True
    mended["false_positives"] = matches.only(is_on_someone, everyone)
    mended["missed_people"] = matches.only(every_detection, np.isin(np.arange(len(truth)), placings.person))

    quality = np.zeros(len(inputs.image))
    found = np.flatnonzero(in_main_lane(matches.true_positive))
    quality[matches.order[matches.place[found]]] = matches.oks[found]
    counting = np.isin(np.arange(len(inputs.image)), matches.order)
    mended["ranking"] = find_matches(dataclasses.replace(inputs, new_scores=quality, is_scored=counting), placement)
    ap = curves.score(matches)[0]["ap"]
    gains = {kind: float(curves.score(each)[0]["ap"] - ap) for kind, each in mended.items()}
    return {kind: float(1 - ap) if np.isnan(gain) else gain for kind, gain in gains.items()}  # NaN: all were missed.
