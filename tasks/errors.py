"""Errors that are not caused by the input, and the redaction of credentials from any error."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception

from manyfit.errors import InputError
from manyfit.urls import redact_urls

RESUME_HINT = "Finished results are cached: run the same command again to resume."


class ServiceError(RuntimeError):
    """The Dask cluster or the Prefect server is unavailable. A retry may succeed."""


class ExecutionError(RuntimeError):
    """A Dask task raised or repeatedly killed its worker, or the flow run was cancelled."""


# Callers choose the exit status and whether to retry by these types.
_PRESERVED_TYPES = (InputError, ServiceError, ExecutionError, OSError, MemoryError, Exception)


@contextmanager
def redact_exceptions() -> Iterator[None]:
    """Replace an exception whose traceback, causes included, shows the credentials of a URL."""
    try:
        yield
    except Exception as error:
        text = "".join(format_exception(error))
        if redact_urls(text) == text:
            raise
        base = next(base for base in _PRESERVED_TYPES if isinstance(error, base))
        message = f"{type(error).__name__}: {error}" if base is Exception else str(error)
        raise base(redact_urls(message)).with_traceback(error.__traceback__) from None
