"""Stable sorts on the host. NumPy sorts packed integer keys ten times faster than it argsorts."""

import numpy as np


def ascending(keys: np.ndarray) -> np.ndarray:
    """The stable order of non-negative integer keys below 2³¹."""
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    return _order_by_high_bits(keys.astype(np.int64) << 32)


def descending(values: np.ndarray) -> np.ndarray:
    """The stable order of finite floats, greatest first."""
    negated = 0.0 - values.astype(np.float64, copy=False)  # Unlike a minus sign, this leaves no -0.0.
    bits = negated.view(np.int64)
    order = _order_by_high_bits(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))
    nearly_sorted = negated[order]
    if (nearly_sorted[1:] < nearly_sorted[:-1]).any():  # Some differ only in the bits given to positions.
        return order[np.argsort(nearly_sorted, kind="stable")]
    return order


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    offsets = (starts - (np.cumsum(lengths) - lengths)).astype(np.int32)
    joined = np.repeat(offsets, lengths)
    joined += np.arange(len(joined), dtype=np.int32)
    return joined


def _order_by_high_bits(keys: np.ndarray) -> np.ndarray:
    position_bits = (1 << len(keys).bit_length()) - 1
    keys &= ~position_bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= position_bits
    return keys
