"""A multipart form, streamed to disk."""

import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from python_multipart.multipart import MultipartParser, parse_options_header

from mhad_jax.core.errors import printable
from mhad_jax.core.limits import in_words
from mhad_jax.leaderboard.manifest import DETAILS
from mhad_jax.server.state import LONGEST_TEXT, RefusalError

FIELDS = ("test_set", "name", *DETAILS)
FORM_BYTES = 2**16
# Left free, so that the database can always record a score.
_RESERVED_BYTES = 2**25
_SUFFIXES = (
    ".jsonl.gz",
    ".ndjson.gz",
    ".jsonl",
    ".ndjson",
    ".json",
    ".gz",
    ".zip",
    ".npz",
    ".npy",
    ".mat",
    ".pkl",
    ".pt",
)


class Upload:
    """`feed` it the body, `finish` it, and `discard` it unless it is accepted. A team never chooses a path."""

    def __init__(self, folder: Path, content_type: str, limit: int, on_test_set: Callable[[str], Any]) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise RefusalError(400, "send multipart/form-data with `test_set`, `name` and `file`")
        self.fields: dict[str, str] = {}
        self._limit, self._on_test_set, self._received = limit, on_test_set, 0
        self._headers: list[list[bytes]] = []
        self._part, self._text, self._is_whole = "", b"", False
        self._file_name: str | None = None
        self.path = folder / f"{secrets.token_hex(16)}.partial"
        callbacks: Any = {
            "on_part_begin": self._headers.clear,
            "on_header_begin": lambda: self._headers.append([b"", b""]),
            "on_header_field": lambda data, start, end: self._add_to_header(0, data[start:end]),
            "on_header_value": lambda data, start, end: self._add_to_header(1, data[start:end]),
            "on_headers_finished": self._begin_part,
            "on_part_data": lambda data, start, end: self._add(data[start:end]),
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "_is_whole", True),
        }
        self._parser = MultipartParser(options[b"boundary"], callbacks)
        self._file = self.path.open("xb", buffering=0)

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        if self._received > self._file.tell() + len(chunk) + FORM_BYTES:
            raise RefusalError(400, "the form has too much besides its file")
        if shutil.disk_usage(self.path.parent).free < _RESERVED_BYTES + len(chunk):
            raise full_disk()
        self._parser.write(chunk)

    def finish(self, usual_suffix: Callable[[str], str]) -> None:
        """Gives the file its lasting name, on disk for certain. Its suffix chooses its reader."""
        if not self._is_whole:
            raise RefusalError(400, "the form was cut short")
        missing = [name for name in ("test_set", "name") if not self.fields.get(name)] + ["file"] * (
            self._file_name is None
        )
        if missing:
            raise RefusalError(400, f"the form needs {' and '.join(f'`{name}`' for name in missing)}")
        usual = usual_suffix(self.fields["test_set"])
        suffix = next((each for each in _SUFFIXES if (self._file_name or "").lower().endswith(each)), usual)
        os.fsync(self._file.fileno())
        self._file.close()
        self.path = self.path.rename(self.path.with_suffix(suffix))
        if os.name == "posix":
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def _add_to_header(self, place: int, data: bytes) -> None:
        self._headers[-1][place] += data

    def _begin_part(self) -> None:
        disposition = next((value for name, value in self._headers if name.lower() == b"content-disposition"), b"")
        options = parse_options_header(disposition)[1]
        self._part, self._text = options.get(b"name", b"").decode(errors="replace"), b""
        if self._part not in (*FIELDS, "file"):
            raise RefusalError(400, f"the form's fields are {', '.join(FIELDS)} and file; not {self._part[:40]!r}")
        if self._part in self.fields or (self._part == "file" and self._file_name is not None):
            raise RefusalError(400, f"the form has `{self._part}` twice")
        if self._part == "file":
            self._file_name = options.get(b"filename", b"").decode(errors="replace")

    def _add(self, data: bytes) -> None:
        if self._part != "file":
            self._text += data
        elif self._file.tell() + len(data) > self._limit:
            raise too_large(self._limit)
        elif self._file.write(data) != len(data):
            raise full_disk()

    def _end_part(self) -> None:
        if self._part == "file":
            return
        self.fields[self._part] = text = printable(self._text.decode()).strip()
        if len(text) > LONGEST_TEXT:
            raise RefusalError(400, f"`{self._part}` is longer than the limit of {LONGEST_TEXT} characters")
        if self._part == "test_set":
            self._on_test_set(text)


def too_large(limit: int) -> RefusalError:
    return RefusalError(413, f"the file is larger than the limit of {in_words(limit)}; a .npz or .gz is smaller")


def full_disk() -> RefusalError:
    return RefusalError(507, "the server's disk is full; nothing was stored and no quota was used")
