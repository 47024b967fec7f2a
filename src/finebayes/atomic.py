"""Atomic file replacement: an error or an interrupt leaves the existing file unchanged."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finebayes.errors import FinebayesError


@contextmanager
def replace_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to `path` if the block succeeds.

    Symbolic links are followed and permissions are preserved. A device or a pipe is written directly.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)
            return
        temporary_path.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield temporary_path
            with temporary_path.open("ab") as file:
                os.fsync(file)  # otherwise a power failure can persist the rename without the content
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise FinebayesError(
            f"Cannot write {path}: {error.strerror or error}. Choose a file in a writable directory."
        ) from None


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, atomically."""
    with replace_file(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
