"""Saving and loading `model.manyfit`. docs/model-file.md specifies the format."""

import json
from collections.abc import Collection, Iterable
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from manyfit.atomic import write_atomically
from manyfit.errors import InputError
from manyfit.serialization.codec import ALIGNMENT, TreeDecoder, TreeEncoder
from manyfit.serialization.migrations import FORMAT_VERSION
from manyfit.serialization.registry import instantiate_records
from manyfit.version import __version__

MANIFEST, TREE, ARRAYS = "manifest.json", "model.json", "arrays.bin"
MAX_BYTES = {MANIFEST: 2**16, TREE: 2**29, ARRAYS: 2**34}
MAX_COMPRESSION_RATIO = 100  # rejects a ZIP bomb before it is decompressed
READ_CHUNK_BYTES = 2**22


def save(model: object, path: str | PathLike[str]) -> None:
    """Write a model to a file, atomically and without pickle.

    Parameters
    ----------
    model : estimator
        A manyfit estimator, or a scikit-learn estimator that may contain manyfit estimators.
    path : str or path-like
        The file to write. An existing file is replaced only once the new one is complete.

    Raises
    ------
    InputError
        If `model` contains code, such as a user-defined distance function.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from manyfit import KernelSVC, load, save
    >>> with TemporaryDirectory() as directory:
    ...     save(KernelSVC(C=10), f"{directory}/model.manyfit")
    ...     load(f"{directory}/model.manyfit").C
    10
    """
    encoder = TreeEncoder()
    tree = json.dumps(encoder.encode_value(model), separators=(",", ":")).encode()
    _check_size(TREE, len(tree))
    _check_size(ARRAYS, encoder.byte_count)
    with write_atomically(Path(path)) as temporary_path, ZipFile(temporary_path, "w") as archive:
        checksums = {
            TREE: _write_entry(archive, TREE, [tree]),
            ARRAYS: _write_entry(archive, ARRAYS, encoder.chunks),
        }
        manifest = {"format_version": FORMAT_VERSION, "manyfit": __version__, "sha256": checksums}
        _write_entry(archive, MANIFEST, [json.dumps(manifest, indent=2).encode()])


def load(path: str | PathLike[str], *, trusted: Collection[str] = ()) -> Any:
    """Read a model that `save` or a job wrote, in any release. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.
    trusted : collection of str, default=()
        Qualified names of the third-party classes and functions that the model may use, in
        addition to scikit-learn's estimators. The error message lists the missing names.

    Returns
    -------
    model : estimator
        The saved model.

    Raises
    ------
    InputError
        If the file is missing, corrupt or in a newer format, contains an untrusted type, or has a
        third-party estimator whose predictions differ under the installed libraries.

    See Also
    --------
    save : Writes the file, and has an example.
    """
    path = Path(path)
    if not path.is_file():
        hint = "; pass the model.manyfit inside this directory" if path.is_dir() else ""
        raise InputError(f"{path}: no such model file{hint}")
    try:
        with ZipFile(path) as archive:
            manifest = _read_manifest(archive)
            checksums = manifest["sha256"]
            tree, arrays = (_read_entry(archive, name, checksums[name]) for name in (TREE, ARRAYS))
        decoder = TreeDecoder(arrays, manifest["format_version"], trusted)
        return instantiate_records(decoder.decode_node(json.loads(tree.tobytes())), {})
    except (InputError, PermissionError) as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # zipfile, json and NumPy raise many types for a corrupt file
        raise InputError(
            f"{path}: not a manyfit model, or truncated or altered ({error}); "
            "restore it from a copy, or train again"
        ) from None


def _write_entry(archive: ZipFile, name: str, chunks: Iterable[bytes | memoryview]) -> str:
    checksum = sha256()
    with archive.open(ZipInfo(name), "w", force_zip64=name == ARRAYS) as entry:
        for chunk in chunks:
            entry.write(chunk)
            checksum.update(chunk)
    return checksum.hexdigest()


def _read_manifest(archive: ZipFile) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(_read_entry(archive, MANIFEST).tobytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"written in format version {manifest['format_version']} by a newer manyfit; "
            f"this one reads up to version {FORMAT_VERSION}, so upgrade manyfit"
        )
    if manifest["format_version"] < 1:
        raise ValueError("unknown format version")
    return manifest


def _read_entry(archive: ZipFile, name: str, checksum: str | None = None) -> NDArray[np.uint8]:
    entry = archive.getinfo(name)
    _check_size(name, entry.file_size)
    archive_size = Path(str(archive.filename)).stat().st_size
    if entry.file_size > 2**20 + MAX_COMPRESSION_RATIO * archive_size:
        raise ValueError(f"{name} exceeds the maximum compression ratio")
    buffer = np.empty(entry.file_size + ALIGNMENT, np.uint8)
    data = buffer[-buffer.ctypes.data % ALIGNMENT :][: entry.file_size]
    with archive.open(entry) as stream:
        for offset in range(0, len(data), READ_CHUNK_BYTES):
            chunk = np.frombuffer(stream.read(READ_CHUNK_BYTES), np.uint8)
            data[offset : offset + READ_CHUNK_BYTES] = chunk
    if name != MANIFEST and sha256(data.data).hexdigest() != checksum:
        raise ValueError(f"the checksum of {name} does not match")
    return data


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES[name]:
        raise InputError(f"{name} has {size:,} bytes, over the limit of {MAX_BYTES[name]:,}")
