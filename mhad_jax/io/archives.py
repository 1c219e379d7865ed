"""Zip archives, as people really make them."""

import zipfile
import zlib
from pathlib import PurePosixPath

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def zip_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """An archive's files by name, without the hidden ones that macOS adds."""
    files = (member for member in archive.infolist() if not member.is_dir())
    return {member.filename: member for member in files if not PurePosixPath(member.filename).name.startswith(".")}
