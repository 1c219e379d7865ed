"""Reading JSON files quickly, and saying what is wrong with those that cannot be read."""

import codecs
import io
import mmap
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec
from zlib_ng import gzip_ng, zlib_ng

from mhad_jax.core import limits
from mhad_jax.core.errors import InputError, blame, first_few
from mhad_jax.core.files import PathLike
from mhad_jax.io.archives import ZIP_ERRORS, zip_members

_PIECE_BYTES = 2**20
_NOT_FINITE = re.compile(rb"(?:NaN|-?Infinity)(?=\s*[],}])")
_LINE_SUFFIXES = (".jsonl", ".ndjson")
_JSON_SUFFIXES = (".json", *_LINE_SUFFIXES)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


class JsonFile:
    """The text of a .json or .jsonl file, which may be compressed as .gz or be the one file in a .zip."""

    def __init__(self, path: PathLike, *, mapped: bool = True) -> None:
        """Many small files are better not `mapped`, since each map holds a descriptor open."""
        self.path, self._is_mapped, file = path, mapped, Path(path)
        name = file.name.lower()
        if name.removesuffix(".gz").endswith(_PICKLE_SUFFIXES):
            raise InputError(
                f"{path}: pickles are never loaded, since they can run code. Load it where you trust it, and write "
                "its arrays with `pose.Predictions(image_ids, keypoints, scores).save('dt.npz')`"
            )
        if name.endswith(".mat"):
            raise InputError(f"{path}: MATLAB annotations, such as MPII's, are not read; convert them to COCO's JSON")
        if name.endswith(".zip"):
            with blame(path, *ZIP_ERRORS, problem="not a whole zip archive"), zipfile.ZipFile(file) as archive:
                members = zip_members(archive)
                members = {name: x for name, x in members.items() if name.lower().endswith(_JSON_SUFFIXES)} or members
                if len(members) != 1:
                    raise InputError(f"{path}: must hold one file of JSON; it has {first_few(members) or 'none'}")
                ((name, member),) = members.items()
                with archive.open(member) as stream:
                    self.content = self._spooled(_pieces(stream), limits.DECOMPRESSED_BYTES)
        else:
            with blame(path, EOFError, zlib_ng.error, problem="not a whole gzip file"):  # type: ignore[arg-type]
                self.content = self._opened(file, compressed=name.endswith(".gz"))
        self.by_line = PurePosixPath(name.lower().removesuffix(".gz")).suffix in _LINE_SUFFIXES

    def decode(self, document: Any, line: Any = None) -> Any:
        """The file as the type `document`, or JSON Lines as a list of `line`. NaN and infinity are read as null."""
        by_line = self.by_line and line is not None
        decoder = msgspec.json.Decoder(line if by_line else document, strict=False)
        decode = decoder.decode_lines if by_line else decoder.decode
        try:
            try:
                return decode(self.content)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError as error:
                # Python writes NaN, which is not JSON. Looking for it first would slow every clean file.
                if not _NOT_FINITE.search(self._near(error)):
                    raise
                self.content = self._spooled(_with_nulls(self.content), 2 * limits.JSON_BYTES)
                return decode(self.content)
        except RecursionError:
            raise InputError(f"{self.path}: nested more deeply than the limit") from None
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}: {error}") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path}: {self._explain(error)}") from error

    def _opened(self, file: Path, compressed: bool) -> memoryview:
        """Maps the file: reading it would cost as much as parsing it."""
        if file.is_file() and not compressed:
            if file.stat().st_size > limits.JSON_BYTES:
                raise InputError(f"{self.path}: larger than the limit of {limits.in_words(limits.JSON_BYTES)}")
            with file.open("rb") as plain:
                return self._mapped(plain)
        with (gzip_ng.open if compressed else open)(file, "rb") as stream:
            return self._spooled(_pieces(stream), limits.DECOMPRESSED_BYTES)

    def _spooled(self, pieces: Iterable[bytes], limit: int) -> memoryview:
        with tempfile.TemporaryFile() as scratch:
            for piece in pieces:
                scratch.write(piece)
                if scratch.tell() > limit:
                    words = limits.in_words(limit)
                    raise InputError(f"{self.path}: unpacks to more than the limit of {words}; give it as a plain file")
            scratch.flush()
            return self._mapped(scratch)

    def _mapped(self, file: IO[bytes]) -> memoryview:
        if not file.seek(0, io.SEEK_END):
            raise InputError(f"{self.path}: the file is empty")
        file.seek(0)
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self._is_mapped else file.read())
        return content[3:] if content[:3] == codecs.BOM_UTF8 else content

    def _near(self, error: Exception) -> bytes:
        at = int(found[1]) if (found := re.search(r"byte (\d+)", str(error))) else len(self.content)
        return bytes(self.content[max(0, at - 30) : at + 50])

    def _explain(self, error: Exception) -> str:
        start = bytes(self.content[:256])
        if start.lstrip().startswith(b"<"):
            return "holds HTML or XML, not JSON"
        if isinstance(error, UnicodeDecodeError) or re.search(rb"\x00|^[\x1f\x80-\xff]", start):
            return "not text in UTF-8; save it as UTF-8, and end its name in .gz or .zip if it is compressed"
        if "trailing characters" in str(error):
            return f"has more after its first JSON value ({error}); name a JSON Lines file .jsonl"
        return f"not valid JSON, or cut short ({error}, near {self._near(error).decode(errors='replace')!r})"


def _pieces(stream: Any) -> Iterator[bytes]:
    while piece := stream.read(_PIECE_BYTES):
        yield piece


def _with_nulls(content: memoryview) -> Iterator[bytes]:
    """In pieces that end at a comma, so that no word is cut and memory stays small."""
    rest = b""
    for start in range(0, len(content), _PIECE_BYTES):
        text = rest + content[start : start + _PIECE_BYTES]
        end = text.rfind(b",") + 1 or len(text)
        yield _NOT_FINITE.sub(b"null", text[:end])
        rest = text[end:]
    yield _NOT_FINITE.sub(b"null", rest)
