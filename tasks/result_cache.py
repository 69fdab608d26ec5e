"""The result cache: finished results on the client's disk, keyed by their inputs and code."""

import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from manyfit.atomic import write_atomically
from manyfit.errors import InputError
from manyfit.tasks.cache_keys import compute_cache_key
from manyfit.tasks.paths import get_home_directory

DEFAULT_CAPACITY_GIGABYTES = 10
# Eviction frees a tenth of the capacity, so that the directory is rarely scanned.
_FILL_FRACTION_AFTER_EVICTION = 0.9
_CHECKSUM_BYTES = 32


class CacheEntry(NamedTuple):
    """One file of the result cache."""

    last_used: float  # POSIX timestamp
    size: int  # bytes
    path: Path


def _read_capacity() -> int:
    text = os.environ.get("MANYFIT_STORE_GB", DEFAULT_CAPACITY_GIGABYTES)
    try:
        return int(float(text) * 1e9)
    except ValueError, OverflowError:
        raise InputError(f'MANYFIT_STORE_GB is "{text}"; set it to a number of gigabytes') from None


@dataclass
class DiskResultCache:
    """A least-recently-used cache with one checksummed file for each result.

    A key is any picklable value, and should contain the function that computes the result: see
    `compute_cache_key`. Entries are pickles, as Dask's messages are, so only the owner can open the
    directory.
    """

    fresh: bool = False  # if True, every lookup misses, but results are still written
    directory: Path = field(default_factory=lambda: get_home_directory("store"))
    capacity: int = field(default_factory=_read_capacity)  # bytes
    _free_bytes: int = 0  # may be written before the directory is scanned again

    def get(self, key: object) -> Any | None:
        """Return the result, or None if it is missing or corrupt."""
        if self.fresh:
            return None
        path = self.directory / compute_cache_key(key)
        try:
            data = memoryview(path.read_bytes())
            os.utime(path)
        except OSError:
            return None
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _compute_checksum(path, body):
            return None
        try:
            return pickle.loads(body)
        except AttributeError, ImportError:  # it holds a class that has since been moved
            return None

    def put(self, key: object, value: object) -> None:
        """Write a result if it fits. A failed write is ignored, as the job does not need it."""
        path = self.directory / compute_cache_key(key)
        body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        size = _CHECKSUM_BYTES + len(body)
        if size > self.capacity:
            return
        if size > self._free_bytes:
            limit = int(_FILL_FRACTION_AFTER_EVICTION * self.capacity) - size
            self._free_bytes = self.capacity - self.evict_entries(limit)
        self._free_bytes -= size
        with (
            suppress(OSError),
            write_atomically(path, durable=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            file.writelines([_compute_checksum(path, body), body])

    def iter_entries(self) -> Iterator[CacheEntry]:
        """Yield the entries in arbitrary order."""
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):  # another command may have evicted it
                status = path.stat()
                yield CacheEntry(status.st_mtime, status.st_size, path)

    def evict_entries(self, limit: int) -> int:
        """Delete the least recently used entries down to `limit` bytes. Return the bytes left."""
        entries = sorted(self.iter_entries(), reverse=True)
        total_bytes = sum(entry.size for entry in entries)
        while entries and total_bytes > limit:
            entry = entries.pop()
            entry.path.unlink(missing_ok=True)
            total_bytes -= entry.size
        return total_bytes


def _compute_checksum(path: Path, body: bytes | memoryview) -> bytes:
    digest = sha256(path.name.encode())
    digest.update(body)
    return digest.digest()
