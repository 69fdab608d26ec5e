"""The output file names, the directories under MANYFIT_HOME, and file locks."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from manyfit.errors import InputError

OUTPUT_FILENAMES = {
    "model": "model.manyfit",
    "report": "report.html",
    "json": "report.json",
    "predictions": "predictions.csv",
}


def get_home_directory(name: str) -> Path:
    """Return the directory `name` under MANYFIT_HOME, creating it with mode 0o700."""
    home = Path(os.environ.get("MANYFIT_HOME") or user_data_path("manyfit")).expanduser()
    directory = home / name
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{directory}: {error.strerror}; set MANYFIT_HOME to a writable directory"
        ) from None
    return directory.absolute()


@contextmanager
def lock_path(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Lock a file or directory with `flock`, and yield the file descriptor.

    A child process may inherit the descriptor. The lock is released when its last holder exits.
    """
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Return whether a running process holds a lock on `path`."""
    try:
        with lock_path(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
