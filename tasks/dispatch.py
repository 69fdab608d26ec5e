"""Running Dask tasks and their dependencies to completion while workers join and leave."""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, Self
from uuid import uuid4

lazy from distributed import Future, KilledWorker

from manyfit.errors import InputError
from manyfit.parallel import ResultCache, raise_if_cancelled
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.errors import RESUME_HINT, ExecutionError, ServiceError
from manyfit.tasks.handles import DaskHandle, TaskGroup, extract_handles
from manyfit.tasks.worker import BatchResult, OpaquePayload, run_task

# Enough tasks in flight to hide the round trip and to leave some for a worker that joins, but
# fewer when each task carries its own data.
TASKS_PER_THREAD, TASKS_WITH_DATA_PER_THREAD = 8, 3
# A worker's death loses every task on it. So a task that was lost twice runs in isolation, and
# only its losses after that show that it is the cause.
LOSSES_BEFORE_ISOLATION, MAX_LOSSES = 2, 4
POLL_INTERVAL_SECONDS = 0.25
STALL_TIMEOUT_SECONDS = 5  # a worker that is paused for less is probably spilling to disk
SCATTER_ATTEMPTS = 3


@dataclass(frozen=True)
class Batch:
    """The items of `group` that one Dask task computes."""

    group: TaskGroup
    indices: tuple[int, ...]
    handle: DaskHandle | None = field(default=None, compare=False)  # if the result stays remote

    @classmethod
    def from_handle(cls, handle: DaskHandle) -> Self:
        return cls(handle.lineage.group, (handle.lineage.index,), handle)

    @property
    def label(self) -> str:
        """The name of the batch in error messages, such as "member 3"."""
        suffix = f" to {self.indices[-1]}" if len(self.indices) > 1 else ""
        return f"{self.group.spec.name} {self.indices[0]}{suffix}"

    @cached_property
    def dependencies(self) -> dict[str, DaskHandle]:
        """The handles among the arguments. The batch keeps them alive until it is finished."""
        spec = self.group.spec
        return extract_handles((spec.shared, [spec.items[index] for index in self.indices]))[1]


class Dispatcher:
    """Submits batches after the handles that they depend on, and resubmits whatever is lost."""

    def __init__(self, cluster: Cluster, result_cache: ResultCache) -> None:
        self._cluster, self._client = cluster, cluster.connect()
        self._result_cache = result_cache
        self._queued = deque[Batch]()
        self._running: dict[Future, Batch] = {}  # in the order of submission
        self._done = SimpleQueue[Future]()
        self._loss_counts = Counter[tuple[TaskGroup, tuple[int, ...]]]()
        self._shared_futures: dict[TaskGroup, Future] = {}
        self._stall_times: dict[str, float] = {}  # when each stalled worker was first seen
        self._pool, self._poll_time = cluster.wait_for_workers(self._client), time.monotonic()

    def run_batches(self, batches: Iterable[Batch]) -> Generator[tuple[Batch, BatchResult | None]]:
        """Yield each batch as it finishes, with its result unless that stays on the worker.

        Closing the generator cancels the unfinished tasks.
        """
        self._queued.extend(batches)
        try:
            while self._queued or self._running:
                raise_if_cancelled()
                self._submit_queued()
                yield from self._collect_done()
                if time.monotonic() > self._poll_time + POLL_INTERVAL_SECONDS:
                    # Collecting a result frees memory, for which a paused worker may be waiting.
                    self._poll_workers(should_return=lambda: not self._done.empty())
        except ServiceError as error:
            lost = [Batch(*key).label for key, _ in self._loss_counts.most_common(3)]
            cause = f" Workers were lost while they held {', '.join(lost)}." if lost else ""
            raise ServiceError(f"{error}{cause} {RESUME_HINT}") from None
        finally:
            self._cancel_futures(self._running)
            # A traceback refers to this object, and would keep the data on the workers.
            for collection in (self._queued, self._running, self._shared_futures):
                collection.clear()

    def _submit_queued(self) -> None:
        while self._queued:
            batch = self._queued[0]
            if batch.handle and batch.handle.is_submitted(self._client):
                self._queued.popleft()
            elif not self._has_capacity(batch):
                return
            elif batch.handle and self._restore_from_cache(batch.handle):
                self._queued.popleft()
            elif missing := [
                Batch.from_handle(handle)
                for handle in batch.dependencies.values()
                if not handle.is_submitted(self._client)
            ]:
                self._queued.extendleft(reversed(missing))
            else:
                self._submit_batch(self._queued.popleft())

    def _has_capacity(self, batch: Batch) -> bool:
        if not self._running:
            return True
        if self._loss_counts and any(map(self._is_isolated, [batch, *self._running.values()])):
            return False
        has_data = batch.group.spec.load_item is not None
        tasks_per_thread = TASKS_WITH_DATA_PER_THREAD if has_data else TASKS_PER_THREAD
        return len(self._running) < tasks_per_thread * self._pool.thread_count

    def _is_isolated(self, batch: Batch) -> bool:
        return self._loss_counts[batch.group, batch.indices] >= LOSSES_BEFORE_ISOLATION

    def _restore_from_cache(self, handle: DaskHandle) -> bool:
        group, index = handle.lineage.group, handle.lineage.index
        if not group.spec.cache_results:
            return False
        if (value := self._result_cache.get(group.get_cache_key(index))) is None:
            return False
        handle.future = self._scatter_value(BatchResult([value]))
        return True

    def _submit_batch(self, batch: Batch) -> None:
        group, spec = batch.group, batch.group.spec
        shared = self._shared_futures.get(group)
        if shared is None or shared.status != "finished":
            # Sent once. Workers copy it from each other, and it is lost with its last holder.
            payload = OpaquePayload(extract_handles(spec.shared)[0])
            shared = self._shared_futures[group] = self._scatter_value(payload)
        future = self._client.submit(
            run_task,
            spec.function,
            shared,
            OpaquePayload(extract_handles(spec.load_items(batch.indices))[0]),
            {name: handle.future for name, handle in batch.dependencies.items()},
            key=f"{spec.name.replace(' ', '_')}-{batch.indices[0]}-{uuid4().hex}",
            resources=self._cluster.required_resources,
            fifo_timeout=0,  # run in the order of submission, in which results are consumed
        )
        self._running[future] = batch
        if batch.handle:
            batch.handle.future = future
        future.add_done_callback(self._done.put)

    def _scatter_value(self, value: Any) -> Future:
        for _ in range(SCATTER_ATTEMPTS):
            self._poll_workers()
            try:
                return self._client.scatter(
                    value, workers=self._pool.addresses, hash=False, timeout=1
                )
            except OSError as error:  # the worker has exited since the poll
                message = f"cannot send data to the Dask workers: {error}."
        raise ServiceError(message)

    def _poll_workers(self, should_return: Callable[[], bool] = lambda: False) -> None:
        """Update the worker pool, and cancel the tasks that Dask would never start."""
        self._pool = self._cluster.wait_for_workers(self._client, should_return)
        self._poll_time = now = time.monotonic()
        self._stall_times = {
            address: self._stall_times.get(address, now) for address in self._pool.stalled_addresses
        }
        timed_out_addresses = [
            address
            for address, start_time in self._stall_times.items()
            if now > start_time + STALL_TIMEOUT_SECONDS
        ]
        if self._pool.is_replaced:  # Dask does not reschedule when a worker gains a resource
            self._cancel_futures(self._running)
        elif timed_out_addresses and self._pool.addresses:
            assignments = self._client.processing(timed_out_addresses)
            keys = {key for worker_keys in assignments.values() for key in worker_keys}
            self._cancel_futures(future for future in self._running if future.key in keys)

    def _cancel_futures(self, futures: Iterable[Future]) -> None:
        unfinished = [future for future in futures if not future.done()]
        if unfinished and self._client.status == "running":
            self._client.cancel(unfinished)

    def _collect_done(self) -> Iterator[tuple[Batch, BatchResult | None]]:
        done = set()
        if self._running:
            with suppress(Empty):
                done.add(self._done.get(timeout=POLL_INTERVAL_SECONDS))
        done.update(self._done.get() for _ in range(self._done.qsize()))
        # Results come before errors, so that they are cached. A dependency comes before the tasks
        # that inherit its error, so that the error names it.
        futures = [future for future in self._running if future in done]
        for future in sorted(futures, key=lambda future: future.status != "finished"):
            batch = self._running.pop(future)
            try:
                result = _fetch_result(future, batch)
            except CancelledError:  # the shared data or a dependency was lost
                self._requeue_batch(batch, loss_count=1)
            except KilledWorker:  # Dask has already tried it on several workers
                self._requeue_batch(batch, loss_count=LOSSES_BEFORE_ISOLATION)
            except InputError, ServiceError:
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".rstrip(".")
                raise ExecutionError(f"{batch.label} failed: {cause}. {RESUME_HINT}") from error
            else:
                yield batch, result

    def _requeue_batch(self, batch: Batch, loss_count: int) -> None:
        self._loss_counts[batch.group, batch.indices] += loss_count
        if self._loss_counts[batch.group, batch.indices] >= MAX_LOSSES:
            raise ExecutionError(
                f"{batch.label} keeps killing its worker, which may lack memory. {RESUME_HINT}"
            )
        if batch.handle:
            batch.handle.future = None
        self._queued.appendleft(batch)


def _fetch_result(future: Future, batch: Batch) -> BatchResult | None:
    """Return the result of a done task, or None if it stays on the worker. Raise its error."""
    if future.status in ("lost", "pending"):  # lost since the callback; `result` would block
        raise CancelledError
    if future.status == "finished" and batch.handle and not batch.group.spec.cache_results:
        return None
    result: BatchResult = future.result()
    return result
