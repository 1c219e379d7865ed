"""JSON arrays of numbers, converted in bulk with no Python float for each. null is read as NaN."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import simdjson

from mhad_jax.core.alignment import aligned_empty

# No coordinate has these values. Finding the first after every row shows that all rows have one length.
_ROW_END, _NULL = -1.2345e307, -1.2346e307
_ROW_END_TEXT = b",%a," % _ROW_END
_BLOCK_BYTES = 2**18


def number_rows(rows: Sequence[Any], width: int, lists: Collection[int] = (1,)) -> np.ndarray | None:
    """(len(rows), width), or None if some row is not `width` numbers in one of `lists` numbers of lists.

    Nested lists are flattened. The table is in float32 if that holds every value exactly, as it does whole pixels.
    """
    table = aligned_empty((len(rows), width), np.float32)
    parser = simdjson.Parser()
    step = max(1, _BLOCK_BYTES // (16 * width + 16))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        text = _ROW_END_TEXT.join([b"[0", *block, b"0]"])
        values = _numbers(parser, text)
        if values is None or len(values) != len(block) * (width + 1) + 3:
            return None
        values = values[2:-1].reshape(len(block), width + 1)
        if (values[:, -1] != _ROW_END).any():
            return None
        is_even = count_lists(text) - 1 in (len(block) * min(lists), len(block) * max(lists))
        if not (is_even or all(count_lists(row) in lists for row in block)):
            return None
        with np.errstate(over="ignore"):
            if table.dtype == np.float32 and (values[:, :-1].astype(np.float32) != values[:, :-1]).any():
                table, narrow = aligned_empty(table.shape, np.float64), table
                table[:start] = narrow[:start]
        table[start : start + step] = values[:, :-1]
    return table


def count_numbers(row: Any) -> int | None:
    """How many numbers a JSON array holds, or None if it holds anything else."""
    values = _numbers(simdjson.Parser(), b"[%b]" % row)
    return None if values is None else len(values)


def count_lists(text: Any) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")))


def _numbers(parser: simdjson.Parser, text: bytes) -> np.ndarray | None:
    if (values := _plain_numbers(parser, text)) is not None:
        return values
    # `json.dump(default=str)` writes float32 numbers in quotes.
    values = _plain_numbers(
        parser, text.replace(b'"', b"").replace(b"null", b"%a" % _NULL).replace(b"nan", b"%a" % _NULL)
    )
    return None if values is None else np.where(values == _NULL, np.nan, values)


def _plain_numbers(parser: simdjson.Parser, text: bytes) -> np.ndarray | None:
    try:
        return np.frombuffer(parser.parse(text).as_buffer(of_type="d"))  # type: ignore[union-attr, call-overload]
    except TypeError, ValueError, RuntimeError:
        return None
