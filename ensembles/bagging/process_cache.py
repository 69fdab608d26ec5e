"""A cache inside a value that is sent to workers: each process fills its own copy."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future


class ProcessCache[Value]:
    """The latest `capacity` values. It is pickled, and so hashed, as empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._futures: dict[Hashable, Future[Value]] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value of `key`. Concurrent callers wait for one call of `compute`."""
        pending = Future[Value]()
        with self._lock:
            future = self._futures.setdefault(key, pending)
            if len(self._futures) > self._capacity:
                del self._futures[next(iter(self._futures))]
        if future is pending:
            try:
                future.set_result(compute())
            except BaseException as error:
                self._futures.pop(key, None)
                future.set_exception(error)
        return future.result()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return ProcessCache, (self._capacity,)
