"""Writing outputs so that a fault never leaves half a file or destroys an input."""

import errno
import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

lazy import filelock

from mhad_jax.core.errors import InputError, blame

PathLike = str | os.PathLike[str]
_LOCK = ".lock"


class Stamp(NamedTuple):
    """What a file was like when it was opened. A mapped file that is saved again changes under its reader."""

    path: PathLike
    state: tuple[int, int, int] | None

    @classmethod
    def of(cls, path: PathLike) -> Stamp:
        with suppress(OSError, ValueError):
            if S_ISREG((status := Path(path).stat()).st_mode):
                return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns))
        return cls(path, None)

    def check(self) -> None:
        """Another file that has taken the name leaves the mapped one as it was."""
        now = Stamp.of(self.path).state
        if self.state and now and now[0] == self.state[0] and now != self.state:
            raise InputError(f"{self.path} was changed while it was being read; run again once it is saved")


@contextmanager
def unchanged(path: PathLike) -> Iterator[None]:
    """A change to the file is the cause of whatever went wrong in the block."""
    stamp = Stamp.of(path)
    try:
        yield
    finally:
        stamp.check()


def file_name(source: PathLike) -> str:
    """What a result calls an input. Results are passed on, so its folders are left out."""
    return Path(source).name or real_path(source).name


def real_path(path: PathLike) -> Path:
    """With links followed; a loop of them is an error."""
    with blame(path), suppress(FileNotFoundError):
        Path(path).stat()
    return Path(os.path.realpath(path))


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuses, before any work starts, outputs that cannot or must not be written."""
    sources = [Path(path) for path in inputs if path and os.path.exists(path)]  # noqa: PTH110
    taken = set()
    for output in (Path(path) for path in outputs if path):
        if real_path(output) in taken:
            raise InputError(f"{output} is named for two outputs; give each its own file")
        taken.add(real_path(output))
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"{output} is also an input; choose another output file")
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a regular file; name a file to write")
        check_writable(real_path(output).parent)


def check_writable(folder: Path) -> None:
    with blame(f"cannot write in the output folder {folder}"):
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def new_folder(folder: PathLike) -> Iterator[Path]:
    """Claims a new or empty folder, to be filled in place: it may be a mount point or the current folder."""
    path = real_path(folder)
    with blame(f"cannot use the folder {folder}"):
        created = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / _LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another run is writing to {folder}") from None
    try:
        remove_leftovers(path)
        if any(entry.name not in (_LOCK, "lost+found") for entry in path.iterdir()):
            raise InputError(f"{folder} exists and is not an empty folder; choose a new one")
        yield path
    finally:
        (path / _LOCK).unlink(missing_ok=True)
        lock.release()
        if created and not any(path.iterdir()):
            path.rmdir()


@contextmanager
def staged_contents(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder inside `folder`, whose files move out of it if nothing goes wrong."""
    scratch = folder / f".contents.{os.getpid()}-{uuid.uuid4().hex[:8]}.partial"
    try:
        scratch.mkdir()
        yield scratch
        for entry in list(scratch.iterdir()):
            entry.replace(folder / entry.name)
    except OSError as error:
        raise OSError(error.errno, f"cannot write in {folder}: {error.strerror or error}") from error
    finally:
        _remove(scratch)


@contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """Yields a hidden path to fill with a file or folder, which becomes `path` if nothing goes wrong."""
    target = real_path(path)
    remove_leftovers(target.parent, glob.escape(target.name))
    scratch = target.with_name(f".{target.name}.{os.getpid()}-{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
        _move(scratch, target)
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
    for leftover in folder.glob(f".{pattern}.*-{'[0-9a-f]' * 8}.partial"):
        process = leftover.suffixes[-2][1:].partition("-")[0]
        if process.isdecimal() and not _is_running(int(process)):
            _remove(leftover)


def _is_running(process: int) -> bool:
    if os.name != "posix":  # Elsewhere, signal 0 would end it.
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _move(scratch: Path, target: Path) -> None:
    try:
        scratch.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY or not scratch.is_file():
            raise
        shutil.copyfile(scratch, target)  # A file that is a mount point cannot be replaced.


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
