"""The interface between code that has independent tasks and the backend that runs them.

A method describes its tasks as a `MapSpec` and receives an `Executor` to run them: an estimator
passes a `JoblibExecutor`, a flow passes a `DaskExecutor`. Results never depend on the executor.
"""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import Any, Protocol

lazy from joblib import Parallel, delayed
lazy from threadpoolctl import OpenBLASController, ThreadpoolController


class DataHandle[Value](ABC):
    """A reference to a value that stays where it was computed.

    A handle may be a `MapSpec`'s `shared` value or one of its items, or an element of a plain
    tuple or list in those positions, at any depth. The task then receives the value.
    """

    @abstractmethod
    def get(self) -> Value:
        """Return the value, transferring it to this process if necessary."""


@dataclass(frozen=True)
class LocalHandle[Value](DataHandle[Value]):
    """A handle to a value in this process."""

    value: Value

    def get(self) -> Value:
        return self.value


@dataclass(frozen=True)
class MapSpec[Result]:
    """The calls `function(shared, item)`, one for each of `items`.

    `function` must be pure and defined at module level: it may run on another machine.
    """

    name: str  # a noun for one item, such as "member": names Dask tasks, progress and errors
    function: Callable[[Any, Any], Result]
    shared: Any  # sent to each worker once
    items: Sequence[Any]  # small; an item and `shared` form the result cache key
    _: KW_ONLY
    cache_results: bool = False
    counts_as_members: bool = False  # counted in the report's `fitted` and `reused`
    batch_size: int = 1  # items per task
    load_item: Callable[[Any], Any] | None = None  # replaces an item by its data before sending

    def load_items(self, indices: Sequence[int]) -> list[Any]:
        """Return the task arguments for the items at `indices`."""
        items = [self.items[index] for index in indices]
        return [self.load_item(item) for item in items] if self.load_item else items

    def split_batches(self, indices: Sequence[int]) -> list[Sequence[int]]:
        """Split `indices` into one batch for each task."""
        starts = range(0, len(indices), self.batch_size)
        return [indices[start : start + self.batch_size] for start in starts]


class Executor(ABC):
    """Runs the calls of a `MapSpec`."""

    @abstractmethod
    def map[Result](self, spec: MapSpec[Result], /) -> Iterator[Result]:
        """Yield the results in the order of `spec.items`. Closing it skips the remaining items."""

    def submit[Result](self, spec: MapSpec[Result], /) -> list[DataHandle[Result]]:
        """Return a handle to each result, which stays on the worker that computed it."""
        return [LocalHandle(result) for result in self.map(spec)]

    def submit_call[Result](
        self, name: str, function: Callable[..., Result], /, *arguments: Any
    ) -> DataHandle[Result]:
        """Return a handle to `function(*arguments)`. Arguments may be handles."""
        return self.submit(MapSpec(name, _call_function, (function, arguments), [None]))[0]


@dataclass(frozen=True)
class JoblibExecutor(Executor):
    """Runs tasks on threads, or on the backend selected by `joblib.parallel_config`.

    `n_jobs=None` uses every core: the kernels release the GIL, and threads share the data.
    """

    n_jobs: int | None = None

    def map[Result](self, spec: MapSpec[Result], /) -> Iterator[Result]:
        batches = spec.split_batches(range(len(spec.items)))
        is_closed = False
        pending = takewhile(lambda _: not is_closed, batches)
        calls = ((spec.function, spec.shared, spec.load_items(batch)) for batch in pending)
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        if len(batches) < 2 or n_jobs == 1:
            batch_results = (run_batch(*call) for call in calls)
        else:
            parallel = Parallel(n_jobs, prefer="threads", return_as="generator")
            batch_results = parallel(delayed(run_batch)(*call) for call in calls)
        try:
            for results in batch_results:
                yield from results
        except GeneratorExit:  # joblib warns unless the tasks that it has started are consumed
            is_closed = True
            deque(batch_results, maxlen=0)
            raise


class ResultCache(Protocol):
    """The result cache, for results whose key is not a `MapSpec` item."""

    def get(self, key: object) -> Any | None: ...

    def put(self, key: object, value: object) -> None: ...


class JobCancelled(BaseException):
    """The job that this task belongs to was cancelled."""


is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


def raise_if_cancelled() -> None:
    """Raise `JobCancelled` if the job was cancelled. Long tasks call this at least every second."""
    if is_cancelled.get()():
        raise JobCancelled


def run_batch[Result](
    function: Callable[[Any, Any], Result], shared: Any, items: list[Any]
) -> list[Result]:
    """Run one task. Every executor calls this."""
    results = []
    shared = replace_handles(shared, lambda handle: handle.get())
    with limit_blas_threads():
        for item in replace_handles(items, lambda handle: handle.get()):
            raise_if_cancelled()
            results.append(function(shared, item))
    return results


def replace_handles(value: Any, replace: Callable[[DataHandle[Any]], Any]) -> Any:
    """Return `value` with `replace(handle)` for each handle in its nested tuples and lists."""
    if type(value) in (tuple, list):
        return type(value)(replace_handles(item, replace) for item in value)
    return replace(value) if isinstance(value, DataHandle) else value


def _call_function[Result](call: tuple[Callable[..., Result], tuple[Any, ...]], _: None) -> Result:
    function, arguments = call
    return function(*arguments)


class _BlasLimit:
    """The reference count of `limit_blas_threads`, whose limit is process-wide."""

    lock = threading.Lock()
    reference_count = 0
    limiter: Any = None


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # threadpoolctl finds only loaded libraries; numba calls this one
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: tasks fill the cores, and the summation order is then fixed."""
    with _BlasLimit.lock:
        if _BlasLimit.reference_count == 0:
            _BlasLimit.limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
            # Otherwise threadpoolctl would ignore every other thread for as long as this one lives.
            OpenBLASController.clear_controlling_thread()
        _BlasLimit.reference_count += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.reference_count -= 1
            if _BlasLimit.reference_count == 0:
                _BlasLimit.limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()
