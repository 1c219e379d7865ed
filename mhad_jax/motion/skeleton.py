"""A skeleton as a value."""

import re
from typing import Literal

import msgspec
import numpy as np

from mhad_jax.core.errors import InputError, first_few

_SHORT_SIDES = r"^[lr](?=[\W_])|(?<=[\W_])[lr]$|^[LR](?=[A-Z][a-z])|^[LR](?=[\W_])|(?<=[\W_])[LR]$"


class Skeleton(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Hashable, so that it can be a static argument of `jit`.

    Attributes:
        joints: Their names. "left" and "right" in them, or a separate L and R, say which mirror each other.
        parents: The next joint on the way to the root, which has -1; or nothing, if they are not known.
        up: The vertical axis, about which training turns a pose.
    """

    joints: tuple[str, ...]
    parents: tuple[int, ...] = ()
    up: Literal["x", "y", "z"] = "y"

    def __post_init__(self) -> None:
        if not self.joints or len(set(self._names)) < len(self.joints):
            raise InputError("`joints` needs a distinct name for each joint")
        if self.parents and not self._is_tree():
            raise InputError(
                f"`parents` needs one for each of the {len(self)} joints, counting from 0, with -1 for the one root "
                "and no loop"
            )

    def __len__(self) -> int:
        return len(self.joints)

    @property
    def root(self) -> int | None:
        return self.parents.index(-1) if self.parents else None

    @property
    def stems(self) -> np.ndarray:
        """Where each joint's bone starts; the root's, at itself. Without `parents`, all start at the first joint."""
        return np.array([j if parent < 0 else parent for j, parent in enumerate(self.parents)] or [0] * len(self))

    @property
    def centre(self) -> int:
        return self.root or 0

    @property
    def chains(self) -> np.ndarray:
        """1 at [j, b] where the bone that ends in joint b lies between the root and joint j."""
        chains, joint, stems = np.zeros((len(self), len(self))), np.arange(len(self)), self.stems
        for _ in self.joints:
            chains[np.arange(len(self)), joint], joint = 1, stems[joint]
        return chains * (np.arange(len(self)) != self.centre)

    @property
    def mirrored(self) -> np.ndarray:
        """Each joint's counterpart on the other side of the body, or itself."""
        names = self._names
        others = (re.sub("left|right", lambda side: "left" if side[0] == "right" else "right", x) for x in names)
        return np.array([names.index(other) if other in names else j for j, other in enumerate(others)])

    @property
    def body_parts(self) -> np.ndarray:
        """For each joint: 0 for the trunk, 1 and 2 for the left and right arm, and 3 for the legs."""
        is_limb = self.mirrored != np.arange(len(self))
        hangs_from_trunk = self.chains @ ~is_limb > 0
        sides = np.array([1 if "left" in name else 2 for name in self._names])
        return np.where(is_limb, np.where(hangs_from_trunk, sides, 3), 0)

    def order_in(self, other: Skeleton) -> np.ndarray:
        """Where each joint is among `other`'s, by name. Both must have the same ones."""
        own, theirs = self._names, other._names
        if unshared := [
            name
            for name, plain in zip(self.joints + other.joints, own + theirs, strict=True)
            if not (plain in own and plain in theirs)
        ]:
            raise InputError(f"the two skeletons do not have the same joints; only one has {first_few(unshared)}")
        return np.array([theirs.index(name) for name in own])

    @property
    def _names(self) -> list[str]:
        """Without differences of case, separators and spelling."""
        spelt = (re.sub(_SHORT_SIDES, lambda side: "left" if side[0] in "lL" else "right", x) for x in self.joints)
        return [re.sub(r"[\W_]", "", name.casefold()).replace("center", "centre") for name in spelt]

    def _is_tree(self) -> bool:
        in_range = all(-1 <= parent < len(self) for parent in self.parents)
        if not (in_range and len(self.parents) == len(self) and self.parents.count(-1) == 1):
            return False
        stems = self.stems
        for _ in range(len(self).bit_length()):
            stems = stems[stems]
        return bool((stems == self.root).all())
