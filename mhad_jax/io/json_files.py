"""Reading JSON files quickly, and saying what is wrong with those that cannot be read."""

import codecs
import gc
import json
import math
import mmap
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import simdjson
from zlib_ng import gzip_ng, zlib_ng

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.core.parallel.tiling import aligned_empty

# No coordinate has this value, so finding it after every row shows that all rows have one length.
_ROW_END = -1.2345e307
_ROW_END_TEXT = b",%a," % _ROW_END
_BLOCK_BYTES = 2**18
_EXPLAINED_BYTES = 2**27


def read_json(path: PathLike, document: Any, line: Any = None, *, nan_as_null: bool = False) -> Any:
    """Decodes a .json file as the type `document`, or a .jsonl file as a list of `line`; either may be .gz."""
    name = Path(path).name.lower()
    by_line = line is not None and name.removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    content = _content(Path(path), compressed=name.endswith(".gz"))
    if nan_as_null:
        content = memoryview(re.sub(rb"(NaN|-?Infinity)(?=\s*[],}])", b"null", content))
    try:
        with _collector_paused():
            decoder = msgspec.json.Decoder(line if by_line else document, strict=False)
            return decoder.decode_lines(content) if by_line else decoder.decode(content)
    except RecursionError:
        raise InputError(f"{path}: nested more deeply than the limit") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {_explain(content, by_line, error)}") from error


def number_rows(rows: Sequence[Any], width: int) -> np.ndarray | None:
    """(len(rows), width) from JSON arrays, without a Python float for each number. Nested arrays are flattened.

    None if some row is not `width` numbers.
    """
    table = aligned_empty((len(rows), width), np.float64)
    parser = simdjson.Parser()
    step = max(1, _BLOCK_BYTES // (16 * width + 16))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        values = _numbers(parser, _ROW_END_TEXT.join([b"[0", *block, b"0]"]))
        if values is None or len(values) != len(block) * (width + 1) + 3:
            return None
        values = values[2:-1].reshape(len(block), width + 1)
        if (values[:, -1] != _ROW_END).any():
            return None
        table[start : start + step] = values[:, :-1]
    return table


def count_numbers(row: Any) -> int | None:
    """How many numbers a JSON array holds, or None if it holds anything else."""
    values = _numbers(simdjson.Parser(), b"[%b]" % row)
    return None if values is None else len(values)


def _numbers(parser: simdjson.Parser, text: bytes) -> np.ndarray | None:
    text = text.replace(b'"', b"")  # `json.dump(default=str)` writes float32 numbers in quotes.
    try:
        return np.frombuffer(parser.parse(text).as_buffer(of_type="d"))  # type: ignore[union-attr, call-overload]
    except (TypeError, ValueError, RuntimeError):
        return None


def _content(path: Path, compressed: bool) -> memoryview:
    """Maps the file: reading it would cost as much as parsing it."""
    with blame(path, EOFError, zlib_ng.error, problem="not a whole gzip file"):  # type: ignore[arg-type]
        if path.is_file() and not compressed:
            if path.stat().st_size > limits.JSON_BYTES:
                raise InputError(f"{path}: larger than the limit of {limits.in_words(limits.JSON_BYTES)}")
            with path.open("rb") as file:
                return _mapped(file, path)
        with (gzip_ng.open if compressed else open)(path, "rb") as stream, tempfile.TemporaryFile() as scratch:
            while piece := stream.read(2**20):
                scratch.write(piece)
                if scratch.tell() > limits.DECOMPRESSED_BYTES:
                    limit = limits.in_words(limits.DECOMPRESSED_BYTES)
                    raise InputError(f"{path}: unpacks to more than the limit of {limit}; give it as a plain file")
            scratch.flush()
            return _mapped(scratch, path)


def _mapped(file: IO[bytes], path: Path) -> memoryview:
    if not file.seek(0, 2):
        raise InputError(f"{path}: the file is empty")
    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return content[3:] if content[:3] == codecs.BOM_UTF8 else content


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoding makes many objects and no cycles; the collector would only walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _explain(content: memoryview, by_line: bool, error: Exception) -> str:
    """The fast parser rejects NaN and names no record, so a slow one looks again, only to word the error."""
    if bytes(content[:256]).lstrip().startswith(b"<"):
        return "holds HTML or XML, not JSON"
    if len(content) > _EXPLAINED_BYTES:
        return f"not valid JSON, which also rules out NaN and infinity ({error})"
    try:
        text = bytes(content).decode()
        document = [json.loads(each) for each in text.split("\n") if each.strip()] if by_line else json.loads(text)
        places = list(_not_finite(document, "$"))
    except UnicodeDecodeError:
        return "not text in UTF-8; save it as UTF-8, and end its name in .gz if it is compressed"
    except (ValueError, RecursionError) as slow_error:
        if "Extra data" in str(slow_error):
            return f"has more after its first JSON value ({slow_error}); name a JSON Lines file .jsonl"
        return f"not valid JSON, or cut short ({_located(slow_error, by_line)})"
    return f"NaN or infinity at {first_few(places)}" if places else f"not valid JSON ({error})"


def _located(error: Exception, by_line: bool) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    place = "on one line" if by_line else f"at line {error.lineno}, column {error.colno}"
    return f"{error.msg} {place}, near {error.doc[max(0, error.pos - 20) : error.pos + 20]!r}"


def _not_finite(value: Any, place: str) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        nested = isinstance(item, dict | list)
        if nested or (isinstance(item, float) and not math.isfinite(item)):
            inner = f"{place}.{key}" if isinstance(key, str) else f"{place}[{key}]"
            yield from _not_finite(item, inner) if nested else [inner]
