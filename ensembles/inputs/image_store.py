"""The decoded images of a job, addressed by content."""

import hashlib
import os
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from joblib import parallel_config
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.images import raise_for_unreadable
from manyfit.inputs.intensity import IntensityRange, IntensityScale, measure_intensity_range
from manyfit.inputs.pixels import MAX_SIDE, Pixels, convert_raster, decode_raster
from manyfit.parallel import JoblibExecutor, MapSpec, ResultCache

_SMALL_FILE_BYTES = 100_000  # a smaller file is decoded faster than it is looked up in the cache


@dataclass(frozen=True)
class _UnscaledImage:
    """A high-bit-depth image, which is decoded again when its scale has been learned."""

    path: Path
    file_digest: str
    intensity_range: IntensityRange


@dataclass(frozen=True, slots=True)
class _Extent:
    """The location of an image in the store's file."""

    offset: int
    length: int
    shape: tuple[int, ...] | None  # of raw pixels; None for the bytes of an image file


class ImageStore:
    """Images by the digest of their pixels, each as a small file's bytes or as downsampled pixels.

    They are kept in one temporary file. Memory use is therefore constant, a large photograph
    is decoded once, and a file that changes during a job cannot enter the result cache under its
    old digest.

    Parameters
    ----------
    result_cache : ResultCache, optional
        Keeps the decoded pixels of large files for later runs.
    """

    def __init__(self, result_cache: ResultCache | None = None) -> None:
        self._result_cache = result_cache
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by the finalizer)
        self._extents: dict[str, _Extent] = {}
        self._unscaled_images: dict[str, _UnscaledImage] = {}
        self._scaled_digests: dict[tuple[str, IntensityScale], str] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, digest: str) -> bytes | Pixels:
        """Return the image of a digest from `apply_scale`."""
        extent = self._extents[digest]
        with self._lock:
            self._file.seek(extent.offset)
            content = self._file.read(extent.length)
        return np.frombuffer(content, np.uint8).reshape(extent.shape) if extent.shape else content

    def add_files(self, directory: Path, files: Sequence[str]) -> list[str]:
        """Read `files`, which are relative to `directory`, and return their digests."""
        results = _map_in_threads(self._add_file, directory, files)
        pairs = zip(files, results, strict=True)
        errors = [(file, result) for file, result in pairs if isinstance(result, InputError)]
        raise_for_unreadable(directory, errors)
        return results

    def get_intensity_ranges(self, digests: Iterable[str]) -> list[IntensityRange]:
        """Return the range of each high-bit-depth image among `digests`."""
        images = filter(None, map(self._unscaled_images.get, digests))
        return [image.intensity_range for image in images]

    def apply_scale(self, digests: Sequence[str], scale: IntensityScale) -> list[str]:
        """Convert the high-bit-depth images among `digests`. Return the 8-bit images' digests."""
        pending = [
            digest
            for digest in dict.fromkeys(digests)
            if digest in self._unscaled_images and (digest, scale) not in self._scaled_digests
        ]
        scaled_digests = _map_in_threads(self._add_scaled_image, scale, pending)
        for digest, scaled_digest in zip(pending, scaled_digests, strict=True):
            self._scaled_digests[digest, scale] = scaled_digest
        return [self._scaled_digests.get((digest, scale), digest) for digest in digests]

    def _add_file(self, directory: Path, file: str) -> str | InputError:
        try:
            with (directory / file).open("rb") as stream:
                return self._add_stream(stream, directory / file)
        except OSError as error:
            return InputError(error.strerror)
        except InputError as error:
            return InputError(str(error))  # drops the traceback, which references the pixels

    def _add_stream(self, stream: BinaryIO, path: Path) -> str:
        content = stream.read(_SMALL_FILE_BYTES)
        is_small = len(content) < _SMALL_FILE_BYTES
        file_digest = hash_file(stream := BytesIO(content) if is_small else stream)
        key = None if is_small else (_inspect_image, file_digest)
        digest, decoded = self._compute_cached(key, lambda: _inspect_image(stream))
        if isinstance(decoded, IntensityRange):
            self._unscaled_images[digest] = _UnscaledImage(path, file_digest, decoded)
        else:
            is_original = is_small and max(decoded.shape) != MAX_SIDE
            self._append_image(digest, content if is_original else decoded)
        return digest

    def _add_scaled_image(self, scale: IntensityScale, digest: str) -> str:
        image = self._unscaled_images[digest]

        def decode_pixels() -> Pixels:
            stream = BytesIO(read_unchanged_file(image.path, image.file_digest))
            return convert_raster(decode_raster(stream, full_depth=not scale.is_format_1), scale)

        pixels = self._compute_cached(
            (convert_raster, image.file_digest, repr(scale)), decode_pixels
        )
        self._append_image(scaled_digest := hash_pixels(pixels), pixels)
        return scaled_digest

    def _compute_cached[Value](self, key: object | None, compute: Callable[[], Value]) -> Value:
        if key is None or self._result_cache is None:
            return compute()
        if (value := self._result_cache.get(key)) is None:
            self._result_cache.put(key, value := compute())
        return value

    def _append_image(self, digest: str, image: bytes | Pixels) -> None:
        content, shape = (
            (image, None) if isinstance(image, bytes) else (image.tobytes(), image.shape)
        )
        with self._lock:
            self._extents[digest] = _Extent(self._file.seek(0, os.SEEK_END), len(content), shape)
            self._file.write(content)


def hash_pixels(pixels: NDArray) -> str:
    """Return a digest that is equal for copies of an image, whatever their format and metadata."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.ravel().data)
    return digest.hexdigest()


def hash_file(stream: Any) -> str:
    """Return the SHA-256 digest of a binary file."""
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()


def read_unchanged_file(path: Path, file_digest: str) -> bytes:
    """Return the content of `path`, which must still have the `hash_file` digest `file_digest`."""
    content = path.read_bytes() if path.is_file() else b""
    if hash_file(BytesIO(content)) != file_digest:
        raise InputError(f"{path}: the file changed while the job was running; run the job again")
    return content


def _inspect_image(stream: BinaryIO) -> tuple[str, Pixels | IntensityRange]:
    """Return an image's digest, with its pixels if it is 8-bit and its range otherwise."""
    raster = decode_raster(stream)
    return hash_pixels(raster), measure_intensity_range(raster) or raster


def _map_in_threads(function: Callable[[Any, Any], Any], shared: Any, items: Any) -> list[Any]:
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow warns about metadata and large images
        parallel_config("threading"),  # only this process has the files and the store
    ):
        return list(JoblibExecutor().map(MapSpec("images", function, shared, items, batch_size=16)))
