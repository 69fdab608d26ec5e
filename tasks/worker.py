"""The code that runs on a Dask worker. It needs neither Prefect nor the client's files."""

import ctypes
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from dask.sizeof import sizeof
from distributed import Reschedule, get_worker

from manyfit.parallel import (
    DataHandle,
    JobCancelled,
    LocalHandle,
    is_cancelled,
    replace_handles,
    run_batch,
)
from manyfit.tasks.errors import redact_exceptions

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of mallopt(3)
_MAX_HEAP_ARRAY_BYTES = 2**24


@dataclass(eq=False, repr=False)
class OpaquePayload:
    """A value that Dask transfers whole: it is not searched for futures, unpacked or logged."""

    value: Any


@dataclass(eq=False, repr=False)
class BatchResult:
    """The results of one task, and the address of the worker that computed them."""

    values: list[Any]
    worker_address: str | None = None  # None if they were read from the result cache

    def __sizeof__(self) -> int:
        """Report the size of the arrays inside, by which Dask places tasks and spills data."""
        return _estimate_size(self.values, set())


@dataclass(frozen=True)
class HandlePlaceholder(DataHandle[Any]):
    """Marks the position of a handle in a payload, until `run_task` substitutes its value."""

    name: str

    def get(self) -> Any:
        raise LookupError(f"the value of {self.name} was not passed to the task")


def run_task(
    function: Callable[[Any, Any], Any],
    shared: OpaquePayload,
    items: OpaquePayload,
    dependencies: Mapping[str, BatchResult],
) -> BatchResult:
    """Run one batch. `dependencies` holds the value of each placeholder, by name."""

    def substitute_value(handle: DataHandle[Any]) -> DataHandle[Any]:
        if isinstance(handle, HandlePlaceholder):
            return LocalHandle(dependencies[handle.name].values[0])
        return handle

    _reuse_freed_memory()
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    token = is_cancelled.set(lambda: task is None or task.state == "cancelled")
    try:
        with redact_exceptions():
            arguments = replace_handles((shared.value, items.value), substitute_value)
            return BatchResult(run_batch(function, *arguments), worker.address)
    except JobCancelled:
        raise Reschedule from None  # runs again only if the scheduler has asked for it since
    finally:
        is_cancelled.reset(token)


@cache
def _reuse_freed_memory() -> None:
    """Let this process reuse freed arrays of up to 16 MiB, as glibc does by default.

    Dask's nanny sets MALLOC_TRIM_THRESHOLD_, after which each array above 128 KiB is mapped and
    zeroed by the operating system. That doubles the time of tasks that work in cache-sized strips.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ARRAY_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_HEAP_ARRAY_BYTES)


def _estimate_size(value: Any, visited_ids: set[int]) -> int:
    """Extend Dask's `sizeof` to the attributes of objects, such as the fields of a dataclass."""
    if id(value) in visited_ids:
        return 0
    visited_ids.add(id(value))
    if isinstance(value, list | tuple):
        children = value
    elif isinstance(value, dict):
        children = list(value.values())
    elif hasattr(value, "__dict__") and not (callable(value) or hasattr(value, "shape")):
        children = list(vars(value).values())
    else:
        return int(sizeof(value))
    return sum(_estimate_size(child, visited_ids) for child in children)
