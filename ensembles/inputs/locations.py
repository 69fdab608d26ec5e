"""Reading files by path or URL, without exposing the credentials in a URL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import PurePosixPath
from socket import gethostname
from typing import IO, Any
from urllib.parse import unquote, urlsplit

lazy from fsspec.core import url_to_fs

from manyfit.errors import InputError
from manyfit.urls import redact_urls

type TableLocation = str | os.PathLike[str]

MAX_DOWNLOAD_BYTES = 2**26  # a larger HTTP resource is read by range requests
WORKER_ACCESS_ADVICE = (
    f" on {gethostname()}; every worker must be able to read a large table, "
    "so put it on a shared disk, or as Parquet at a URL"
)


def is_url(location: TableLocation) -> bool:
    """Return whether `location` is an fsspec URL."""
    return "://" in os.fspath(location)


def is_http_url(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location.startswith(("http://", "https://"))


def get_suffix(location: str) -> str:
    """Return the lower-case suffix of the file name, without a URL's query string."""
    return PurePosixPath(redact_urls(location)).suffix.lower()


def get_filesystem(location: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of `location`, and the path in it."""
    # A signature is valid only if the query string is sent exactly as given.
    options = {"encoded": "?" in location} if is_http_url(location) else {}
    return url_to_fs(location, **options)


def open_binary(location: str) -> IO[bytes]:
    """Open `location` for random access. A small HTTP resource needs no range support."""
    filesystem, path = get_filesystem(location)
    if is_http_url(location) and (filesystem.size(path) or 0) <= MAX_DOWNLOAD_BYTES:
        return BytesIO(filesystem.cat_file(path))
    return filesystem.open(path, "rb")


@contextmanager
def translate_read_errors(location: str, format_name: str, advice: str = "") -> Iterator[None]:
    """Convert a library's failure to read `location` into an `InputError` without credentials.

    `advice` is appended if the file does not exist.
    """
    try:
        yield
    except InputError, MemoryError, Warning:
        raise
    except Exception as error:  # each filesystem and parser has its own exception types
        problem = f"cannot be read as {format_name} ({_redact_error(error, location)})"
        if isinstance(error, FileNotFoundError):
            cause = f" ({_redact_error(error.__cause__, location)})" if error.__cause__ else ""
            problem = f"no such file or directory{cause}{advice}"
        translated = InputError(f"{redact_urls(location)}: {problem}")
        try:
            raise translated from None
        finally:
            translated.__context__ = None  # the original error quotes the whole URL


def _redact_error(error: BaseException, location: str) -> str:
    text = redact_urls(str(error).strip() or type(error).__name__)
    if is_url(location):  # a library may quote these without the scheme
        url = urlsplit(location.rpartition("::")[2])
        for secret in filter(None, (url.query, unquote(url.query), url.password)):
            text = text.replace(secret, "")
    return text[:200]
