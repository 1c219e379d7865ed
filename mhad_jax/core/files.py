"""Writing outputs so that a fault never leaves half a file or destroys an input."""

import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mhad_jax.core.errors import InputError, blame

PathLike = str | os.PathLike[str]


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuses, before any work starts, outputs that cannot or must not be written."""
    sources = [Path(path) for path in inputs if path and Path(path).exists()]
    taken = set()
    for output in (Path(path) for path in outputs if path):
        if output.resolve() in taken:
            raise InputError(f"{output} is named for two outputs; give each its own file")
        taken.add(output.resolve())
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output} is also an input; choose another output file")
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a regular file; name a file to write")
        check_writable(output.resolve().parent)


def check_writable(folder: Path) -> None:
    with blame(f"cannot write in the output folder {folder}"):
        tempfile.TemporaryFile(dir=folder).close()


def check_new_folder(folder: Path) -> None:
    """Refuses a folder to be created if it holds anything, or if its parent cannot be written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder; choose a new one")
    check_writable(folder.resolve().parent)


@contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """Yields a hidden path to fill with a file or folder, which becomes `path` if nothing goes wrong."""
    target = Path(path).resolve()
    remove_leftovers(target.parent, glob.escape(target.name))
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        _remove(scratch)


def write_texts(texts: Mapping[PathLike, str]) -> None:
    """Writes every file in full before any of them takes its name."""
    with ExitStack() as stack:
        for path, text in texts.items():
            stack.enter_context(staged(path)).write_text(text, encoding="utf-8", newline="")


def remove_leftovers(folder: Path, pattern: str = "*") -> None:
    """Clears what `staged` was filling when its process was killed."""
    for leftover in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.partial"):
        _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
