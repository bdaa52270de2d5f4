"""Files decoded once into the user's cache, and read from there until their source changes."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from convloom.errors import ConvloomError
from convloom.files import cache_folder, replacing

# Part of every entry's name: raise it when decoding gives other bytes than before.
VERSION = 1

Blocks = Iterable[bytes | memoryview]


def stamp(path: Path) -> str:
    """Text that changes whenever the file does, even if its modification time is put back."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def cached_file(source: Path, state: str, decode: Callable[[], Blocks]) -> Path:
    """The file of `decode()`'s bytes. A source keeps one entry: that of its latest state."""
    folder = cache_folder("decoded")
    family = _digest(str(source.resolve()))
    path = folder / f"{family}-{_digest(f'{VERSION} {state}')}.bin"
    if path.exists():
        return path
    try:
        with replacing(path) as temporary, temporary.open("wb") as file:
            file.writelines(decode())
    except OSError as error:
        raise ConvloomError(
            f"cannot decode {source} into {folder}: {error.strerror or error}; "
            "make room there, or set CONVLOOM_CACHE to a folder that you can write"
        ) from error
    for other in folder.glob(f"{family}-*.bin"):
        if other != path:
            other.unlink(missing_ok=True)
    return path


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:20]
