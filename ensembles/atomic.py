"""Atomic file replacement: readers never see a partial file, even after a crash or a full disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def write_atomically(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path in the directory of `path`, and rename it on success.

    With `durable`, the content is flushed to disk before the rename.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex[:8]}.{path.name}")  # keeps the suffix
    try:
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # a failed write, as on a full disk, has none
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
