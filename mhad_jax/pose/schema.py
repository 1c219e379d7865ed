"""Keypoint schemas: which points a pose has, how precisely they are labelled, and which exclude which."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.io.toml_files import convert, read_toml

BUILT_IN = (
    "coco",
    "inclusive",
    "crowdpose",
    "aic",
    "wholebody",
    "halpe26",
    "body25",
    "openpose18",
    "ap10k",
    "posetrack",
)
SCHEMA_HELP = f"give `schema` (--schema): one of {', '.join(BUILT_IN)}, or a TOML file of names and sigmas"
RESIDUAL_ENDS = "residual_ends"
AreaSource = Literal["annotation", "box"]


@dataclasses.dataclass(frozen=True)
class Schema:
    """Hashable, so that it can be a static argument of `jit`. Keypoints are referred to by position.

    Attributes:
        area: Whether a person's area is their annotation's, or 0.53 times that of their box.
        exclusions: For each keypoint, those that cannot exist beside it.
        spellings: For each keypoint, a regular expression for its other names, or "".
        mirror_pairs: Those that change places in a mirror, though "left" and "right" in their names do not say so.
    """

    name: str
    keypoints: tuple[str, ...]
    sigmas: tuple[float, ...]
    area: AreaSource = "annotation"
    groups: tuple[tuple[str, tuple[int, ...]], ...] = ()
    exclusions: tuple[tuple[int, ...], ...] = ()
    bones: tuple[tuple[int, ...], ...] = ()
    spellings: tuple[str, ...] = ()
    mirror_pairs: tuple[tuple[int, ...], ...] = ()

    def __len__(self) -> int:
        return len(self.keypoints)

    @property
    def has_exclusions(self) -> bool:
        return any(self.exclusions)

    @property
    def residual_ends(self) -> tuple[int, ...]:
        return dict(self.groups).get(RESIDUAL_ENDS, ())

    @property
    def exclusion_matrix(self) -> np.ndarray:
        """(K, K), true at [i, j] where j cannot exist beside i."""
        matrix = np.zeros((len(self), len(self)), bool)
        for keypoint, partners in enumerate(self.exclusions):
            matrix[keypoint, list(partners)] = True
        return matrix

    @property
    def mirrored(self) -> np.ndarray:
        """Each keypoint's counterpart on the other side of the body, or itself."""
        names = [_plain(name) for name in self.keypoints]
        flipped = [re.sub("left|right", lambda side: "left" if side[0] == "right" else "right", n) for n in names]
        mirrored = np.array([names.index(name) if name in names else i for i, name in enumerate(flipped)])
        for first, second in self.mirror_pairs:
            mirrored[[first, second]] = second, first
        return mirrored

    def subset(self, keypoints: Sequence[int], name: str) -> Schema:
        """Names and sigmas of some keypoints, with no groups or exclusions."""
        names = tuple(self.keypoints[i] for i in keypoints)
        return Schema(name, names, tuple(self.sigmas[i] for i in keypoints), self.area)

    def fits(self, names: Sequence[str]) -> bool:
        spellings = self.spellings or ("",) * len(self)
        return len(names) == len(self) and all(
            _plain(given) == _plain(own) or (pattern and re.search(pattern, _plain(given)))
            for given, own, pattern in zip(names, self.keypoints, spellings, strict=True)
        )

    def positions_of(self, other: Schema) -> np.ndarray:
        """Where each of `other`'s keypoints is among these, by name; -1 if it is not."""
        own = {_plain(name): position for position, name in enumerate(self.keypoints)}
        return np.array([own.get(_plain(name), -1) for name in other.keypoints])

    def is_reordering_of(self, names: Sequence[str]) -> bool:
        own, given = ([_plain(name) for name in each] for each in (self.keypoints, names))
        return len(own) == len(given) and any(name in own and own[i] != name for i, name in enumerate(given))


class _SchemaFile(msgspec.Struct, forbid_unknown_fields=True):
    keypoints: list[str]
    sigmas: list[float]
    name: str = ""
    area: AreaSource = "annotation"
    groups: dict[str, list[str | int]] = {}
    exclusions: dict[str, list[str | int]] = {}
    bones: list[tuple[str | int, str | int]] = []
    spellings: dict[str, str] = {}
    mirror_pairs: list[tuple[str | int, str | int]] = []


def load_schema(schema: Schema | PathLike) -> Schema:
    """A built-in schema by name, or the user's own from a TOML file."""
    if isinstance(schema, Schema):
        return schema
    if schema in BUILT_IN:
        return _built_in(str(schema))
    if not isinstance(schema, str | os.PathLike):
        raise InputError(f"a schema is a name, a path or a Schema such as truth.schema; got {type(schema).__name__}")
    if not Path(schema).is_file():
        raise InputError(f"there is no schema or file called {str(schema)!r}; {SCHEMA_HELP}")
    return _read(Path(schema))


def schema_for_names(names: Sequence[str], source: object) -> Schema:
    """Goes by names, never by their count: OpenPose also has 25 points, and some animal sets 17."""
    for schema in map(_built_in, BUILT_IN):
        if schema.fits(names):
            return schema
    found = f"the {len(names)} keypoint names ({first_few(names)}) fit no schema" if names else "names no keypoints"
    raise InputError(f"{source}: {found}; {SCHEMA_HELP}")


def keypoint_mismatch(given: int, schema: Schema, own: Schema | None = None) -> str | None:
    """Why detections with `given` keypoints, of their `own` schema if that is known, cannot be scored.

    Without one, 25 are taken for `inclusive`'s, which begin with COCO's 17.
    """
    coco, inclusive = _built_in("coco"), _built_in("inclusive")
    shared = "set `shared_keypoints` (--shared_keypoints) to score the 17 that they share"
    can_share = inclusive.fits(schema.keypoints)
    if own is not None:
        missing = [name for name, at in zip(schema.keypoints, own.positions_of(schema), strict=True) if at < 0]
        if given != len(own):
            return f"detections have {given} keypoints, but their schema, {own.name}, has {len(own)}"
        remedy = f"; {shared}" if can_share and own.positions_of(coco).min() >= 0 else ""
        return f"{own.name} lacks {first_few(missing)} of the {schema.name} schema{remedy}" if missing else None
    if given == len(schema) or (given == len(inclusive) and coco.fits(schema.keypoints)):
        return None
    alike = " or ".join(name for name in BUILT_IN if len(_built_in(name)) == given) or "NAME or FILE"
    remedy = f"name the detections' own schema to match them by name (--prediction_schema={alike})"
    return f"detections have {given} keypoints, but the {schema.name} schema has {len(schema)}; " + (
        shared if can_share and given == len(coco) else remedy
    )


@functools.cache
def _built_in(name: str) -> Schema:
    return _read(Path(__file__).with_name("schemas") / f"{name}.toml")


def _read(path: Path) -> Schema:
    file = convert(read_toml(path), _SchemaFile, path)
    names = file.keypoints
    if not 0 < len(names) <= limits.KEYPOINTS:
        raise InputError(f"{path}: has {len(names)} keypoints; the limit is 1 to {limits.KEYPOINTS}")
    if len(set(names)) != len(names):
        raise InputError(f"{path}: names a keypoint twice: {first_few({n for n in names if names.count(n) > 1})}")
    if len(file.sigmas) != len(names) or not all(0 < sigma < math.inf for sigma in file.sigmas):
        raise InputError(f"{path}: needs one positive sigma for each of its {len(names)} keypoints")

    def positions(keypoints: Iterable[str | int]) -> tuple[int, ...]:
        for keypoint in keypoints:
            if keypoint not in names and keypoint not in range(len(names)):
                raise InputError(f"{path}: {keypoint!r} is not one of its keypoints")
        return tuple(names.index(each) if isinstance(each, str) else each for each in keypoints)

    groups = {name: positions(dict.fromkeys(members)) for name, members in file.groups.items()}
    exclusions: list[tuple[int, ...]] = [()] * len(names)
    for name, partners in file.exclusions.items():
        (keypoint,) = positions([name])
        exclusions[keypoint] = positions(partners)
        if keypoint in exclusions[keypoint]:
            raise InputError(f"{path}: {name!r} excludes itself")
    spellings = [""] * len(names)
    for name, pattern in file.spellings.items():
        with blame(path, re.error, problem=f"the spelling of {name!r} is not a regular expression"):
            re.compile(pattern)
        for keypoint in groups.get(name) or positions([name]):
            spellings[keypoint] = pattern
    return Schema(
        name=file.name or path.stem,
        keypoints=tuple(names),
        sigmas=tuple(file.sigmas),
        area=file.area,
        groups=tuple((name, members) for name, members in groups.items() if members),
        exclusions=tuple(exclusions),
        bones=tuple(map(positions, file.bones)),
        spellings=tuple(spellings),
        mirror_pairs=tuple(map(positions, file.mirror_pairs)),
    )


def _plain(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.casefold())
    return "headtop" if plain == "tophead" else plain  # CrowdPose's name for it.
