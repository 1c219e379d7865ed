"""Which axis of a motion array is which. A shape is taken at its word only if it has one reading."""

import math
from typing import Any, NamedTuple

from mhad_jax.core.errors import InputError

LAYOUT_HELP = (
    "give `layout` (--layout): a letter for each axis from N (sequences), S (samples), T (frames), K (joints) and "
    "D (coordinates), with F2 or F3 for joints flattened with their 2 or 3 coordinates, as in NTF3 or KDT"
)
_COORDINATES = (2, 3)


class Axes(NamedTuple):
    """`layout` has a letter for each axis; transposing by `order` and reshaping gives (N, T, K, D), the `shape`.

    With `samples`, it gives (N, S, T, K, D).
    """

    layout: str
    order: tuple[int, ...]
    shape: tuple[int, ...]
    samples: int | None = None

    def arrange(self, array: Any) -> Any:
        return array.transpose(self.order).reshape(self.shape[0], *filter(None, [self.samples]), *self.shape[1:])


def stated_axes(shape: tuple[int, ...], layout: str, name: str) -> Axes:
    letters = layout.upper()
    flattened = next((count for count in _COORDINATES if f"F{count}" in letters), None)
    letters = letters.replace(f"F{flattened}", "K")
    known = set(letters) <= set("NSTK" if flattened else "NSTKD") and {"T", "K"} <= set(letters)
    fits = len(set(letters)) == len(letters) == len(shape)
    if not (known and fits) or shape[letters.index("K")] % (flattened or 1):
        raise InputError(f"{name}: layout {layout!r} does not fit shape {shape}; {LAYOUT_HELP}")
    size = {"N": 1, "D": flattened or 1} | dict(zip(letters, shape, strict=True))
    order = tuple(letters.index(letter) for letter in "NSTKD" if letter in letters)
    return Axes(layout.upper(), order, (size["N"], size["T"], size["K"] // (flattened or 1), size["D"]), size.get("S"))


def evident_axes(
    shape: tuple[int, ...], frame: tuple[int, ...] | None, name: str, may_be_sampled: bool = False
) -> Axes:
    """`frame` is the (K, D) of the targets, if these are not the targets."""
    layout = _evident_layout(shape, frame)
    # With as many samples as sequences, either could come first.
    if not layout and may_be_sampled and frame and len(shape) in (4, 5) and (shape[0] != shape[1] or shape[0] == 1):
        rest = _evident_layout(shape[1:], frame)
        layout = (rest and rest.startswith("N") and f"NS{rest[1:]}") or None
    if layout:
        return stated_axes(shape, layout, name)
    raise InputError(f"{name}: the layout of shape {shape} is ambiguous; {LAYOUT_HELP}")


def _evident_layout(shape: tuple[int, ...], frame: tuple[int, ...] | None) -> str | None:
    if len(shape) in (3, 4) and shape[-1] in _COORDINATES:
        return "NTKD"[-len(shape) :]
    if len(shape) not in (2, 3):
        return None
    leading = "NT"[1 - len(shape) :]
    if frame and frame[1] in _COORDINATES and math.prod(frame) == shape[-1]:
        return f"{leading}F{frame[1]}"
    if shape[-2] in _COORDINATES:  # These may be the coordinates, with the frames behind them.
        return None
    # UTD-MHAD's 20 joints, with three coordinates or one.
    return f"{leading}F3" if shape[-1] == 60 else "TK" if shape[1:] == (20,) else None
