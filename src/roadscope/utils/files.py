"""Path helpers, atomic writes and directory locks."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from roadscope.errors import RoadscopeError

PathLike = str | os.PathLike[str]
GENERATED_MARKER_FILE = ".made-by-roadscope"
_HASH_BLOCK_BYTES = 2**16


def to_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it against other runs, or raise if it is already locked."""
    from filelock import FileLock, Timeout  # slow to import, because it imports asyncio

    if directory.exists() and not directory.is_dir():
        raise RoadscopeError(f"The output must be a directory, but {directory} is a file.")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".roadscope.lock", timeout=0):
            yield
    except Timeout:
        raise RoadscopeError(f"Another roadscope run is writing to {directory}.") from None


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary sibling of `path`, which replaces `path` if the block succeeds.

    With `durable`, the file is flushed to disk first. That is slow, but survives a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{path.name}")
    temporary_path.unlink(missing_ok=True)
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str, durable: bool = True) -> None:
    """Write `text` to `path` atomically, in UTF-8.

    Characters that cannot be encoded are replaced, because `text` may contain a file name whose
    bytes are not valid UTF-8.
    """
    with write_atomically(path, durable) as temporary_path:
        temporary_path.write_text(text, "utf-8", "replace", newline="\n")


def check_no_overwrite(directory: Path, names: Sequence[str]) -> None:
    """Raise if one of `names` exists in `directory`. Pass only names that no previous run wrote."""
    for name in names:
        if (directory / name).exists():
            raise RoadscopeError(
                f"{directory / name} is not from an earlier run here, and would be overwritten. "
                "Move it, or choose another output directory."
            )


def check_file_size(path: Path, limit_mb: int) -> Path:
    """Return `path`, or raise if the file exceeds `limit_mb` and could exhaust the memory."""
    if path.stat().st_size > limit_mb * 10**6:
        raise RoadscopeError(f"{path} is over the limit of {limit_mb:,} MB for this type of file.")
    return path


def create_generated_directory(directory: Path) -> Path:
    """Create and return `directory`, with a marker file that excludes it from input discovery."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / GENERATED_MARKER_FILE).exists() and any(directory.iterdir()):
        raise RoadscopeError(
            f"{directory} contains files that roadscope did not make. "
            "Choose another output directory."
        )
    (directory / GENERATED_MARKER_FILE).touch()
    return directory


def compute_content_hash(path: Path) -> str:
    """Return a hash that identifies the file at `path` after it is moved or renamed.

    It covers only the size and three blocks, so that a video of several gigabytes is not read.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for offset in (0, size // 2, max(0, size - _HASH_BLOCK_BYTES)):
            file.seek(offset)
            digest.update(file.read(_HASH_BLOCK_BYTES))
    return digest.hexdigest()[:24]
