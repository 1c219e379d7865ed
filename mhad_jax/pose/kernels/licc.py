"""Limb-specific confidence consistency (LiCC): does a model know which limbs a person has?

A labelled keypoint passes when its confidence is strictly above that of every keypoint that
cannot exist beside it. Every keypoint of a person whom the model missed fails.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Real, Shaped

from mhad_jax.core.errors import InputError
from mhad_jax.core.numerics import as_floats, ratio, reduce_together
from mhad_jax.core.parallel.meshes import on_any_mesh
from mhad_jax.io.arrays import takes_any_array
from mhad_jax.pose.schema import Schema, load_schema

FIGURES = ("licc", "licc_intact_baseline", "licc_residual_ends", "licc_matched", "licc_all_keypoints", "licc_tie_share")


class Outcomes(NamedTuple):
    """For each keypoint: how it fares against its most confident excluded partner, and which that is."""

    wins: Bool[Array, "*batch K"]
    ties: Bool[Array, "*batch K"]
    rival: Int[Array, "*batch K"]


def confidences_of(poses: Real[Array, "*batch K C"]) -> Real[Array, "*batch K"]:
    """Poses without any get a constant one, which makes LiCC NaN."""
    return poses[..., 2] if poses.shape[-1] == 3 else jnp.zeros_like(poses[..., 0])


def outcomes(confidences: Real[Array, "*batch K"], schema: Schema) -> Outcomes:
    """A keypoint with no partner is its own rival."""
    (values,) = as_floats(confidences)
    partners = [each or (i,) for i, each in enumerate(schema.exclusions or ((),) * len(schema))]
    columns = [np.array([each[n % len(each)] for each in partners], np.int32) for n in range(max(map(len, partners)))]
    best, rival = values[..., columns[0]], jnp.broadcast_to(columns[0], values.shape)
    for column in columns[1:]:
        rival = jnp.where(values[..., column] > best, jnp.broadcast_to(column, values.shape), rival)
        best = jnp.maximum(best, values[..., column])
    return Outcomes(values > best, values == best, rival)


class Tally(NamedTuple):
    """Counts of labelled keypoints. Arrays of tallies have these on their last axis, in this order.

    Attributes:
        passed, tied: Of those compared, the ones above their strongest partner, and level with it.
        compared: Those that have a partner, on a person who was matched.
        due: Those that have a partner, matched or not.
        partnerless: Those without one, on a person who was matched.
        passed_if_intact: Those compared that would pass if residual ends were always the least confident.
        ends_passed, ends_due: `passed` and `due`, of residual ends alone.
    """

    passed: Any
    tied: Any
    compared: Any
    due: Any
    partnerless: Any
    labelled: Any
    passed_if_intact: Any
    ends_passed: Any
    ends_due: Any


def tally(
    confidences: Real[Array, "*batch K"],
    labelled: Bool[Array, "*batch K"],
    matched: Bool[Array, "*batch"],
    schema: Schema,
) -> Int[Array, "*batch tally"]:
    """Each person's `Tally`."""
    has_partner = jnp.broadcast_to(schema.exclusion_matrix.any(1), labelled.shape)
    found = labelled & matched[..., None]
    compared = found & has_partner
    wins, ties, _ = outcomes(confidences, schema)
    is_end = np.isin(np.arange(len(schema)), schema.residual_ends)
    intact_wins = ~is_end & ~(schema.exclusion_matrix & ~is_end).any(1)
    ends, intact = (jnp.broadcast_to(each, labelled.shape) for each in (is_end, intact_wins))
    passed, due = compared & wins, labelled & has_partner
    flags = Tally(
        passed,
        compared & ties,
        compared,
        due,
        found & ~has_partner,
        labelled,
        compared & intact,
        passed & ends,
        due & ends,
    )
    counts = [flag.astype(jnp.int32) for flag in flags]
    return jnp.stack(reduce_together(counts, [0] * len(counts), [jnp.add] * len(counts)), -1)


@jax.jit
@on_any_mesh()
def figures(counts: Real[Array, "*batch tally"], scorable: Bool[ArrayLike, "*#batch"] = True) -> dict[str, Array]:
    """The LiCC figures, from summed tallies. NaN where not `scorable`."""
    total = Tally(*jnp.moveaxis(counts.astype(float), -1, 0))
    values = {
        "licc": ratio(total.passed, total.due),
        "licc_matched": ratio(total.passed, total.compared),
        "licc_all_keypoints": ratio(total.passed + total.partnerless, total.labelled),
        "licc_tie_share": ratio(total.tied, total.compared),
        "licc_intact_baseline": ratio(total.passed_if_intact, total.due),
        "licc_residual_ends": ratio(total.ends_passed, total.ends_due),
    }
    return {name: jnp.where(scorable, value, jnp.nan) for name, value in values.items()}


def confidence_range(confidences: Array, real: Array) -> Array:
    """Minus the least and the greatest confidence of the `real` poses, so that ranges merge by maximum.

    Both are infinite if any is not finite: on a CPU, a maximum may pass over NaN.
    """
    (values,) = as_floats(confidences)
    sides = (jnp.where(jnp.isfinite(values), side, jnp.inf) for side in (-values, values))
    return jnp.stack([jnp.max(side, where=real[..., None], initial=-jnp.inf) for side in sides])


def is_scorable(limits: Array, schema: Schema) -> Array:
    """False for a constant confidence, which is a flag and says nothing about limbs; and for one that is not finite."""
    least, greatest = -limits[..., 0], limits[..., 1]
    return (least != greatest) & (greatest < jnp.inf) & schema.has_exclusions


def paired_tally(
    confidences: ArrayLike, visibility: ArrayLike, schema: Schema, matched: ArrayLike | None, real: Array | bool
) -> tuple[Array, Array]:
    """Summed tallies and the confidence range of people who are already paired with detections."""
    values, labelled = jnp.asarray(confidences), jnp.asarray(visibility) > 0
    if values.shape != labelled.shape or values.shape[-1:] != (len(schema),):
        raise InputError(
            f"confidences and visibility need one shape, (..., {len(schema)}) for the {schema.name} schema; "
            f"got {values.shape} and {labelled.shape}"
        )
    real = jnp.broadcast_to(real, values.shape[:-1])
    found = real if matched is None else real & jnp.asarray(matched, bool)
    counts = tally(values, labelled & real[..., None], found, schema)
    return counts.reshape(-1, counts.shape[-1]).sum(0), confidence_range(values, found)


@takes_any_array
@functools.partial(jax.jit, static_argnames="schema")
@on_any_mesh()
def licc(
    confidences: Real[ArrayLike, "*batch K"],
    visibility: Shaped[ArrayLike, "*batch K"],
    schema: Schema | str = "inclusive",
    matched: Shaped[ArrayLike, "*batch"] | None = None,
) -> dict[str, Array]:
    """The share of labelled keypoints whose confidence is strictly above that of all that cannot exist beside them.

    It is pooled over paired people, and comes with the other `FIGURES`, such as the score of a model that always
    assumes intact limbs. `matched` is false for people whom the model missed. The figures are NaN for a schema
    with no exclusions and for confidences that are constant or not finite.

    >>> visibility, confidences = np.zeros((2, 25))
    >>> visibility[[7, 19]] = 2  # The left arm ends below the elbow,
    >>> confidences[[7, 19, 9]] = 0.9, 0.4, 0.6  # but the model is surer of a wrist.
    >>> licc(confidences, visibility)["licc"].item()
    0.5
    """
    chosen = load_schema(schema)
    counts, limits = paired_tally(confidences, visibility, chosen, matched, True)
    return figures(counts, is_scorable(limits, chosen))
