"""The executor that flows pass to the methods: the result cache first, then Dask."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from manyfit.parallel import DataHandle, Executor, MapSpec, raise_if_cancelled
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.handles import Lineage, TaskGroup
from manyfit.tasks.progress import ProgressTracker
from manyfit.tasks.result_cache import DiskResultCache
lazy from manyfit.tasks.dispatch import Batch, Dispatcher


@dataclass
class DaskExecutor(Executor):
    """Runs tasks on a Dask cluster, and caches each result as it arrives.

    The handles from `submit` are lazy: a value is computed when a task or `get` first needs it, so
    a fully cached `map` computes none of its inputs. With `cache_results`, each value also passes
    through this process once, to or from the result cache.
    """

    cluster: Cluster
    result_cache: DiskResultCache
    progress: ProgressTracker = field(default_factory=ProgressTracker)
    fitted_count: int = 0  # members computed by `map`; None is one that missed a time limit
    reused_count: int = 0  # members read from the result cache by `map`
    worker_addresses: set[str | None] = field(default_factory=set)  # that fitted any member

    def map[Result](self, spec: MapSpec[Result], /) -> Iterator[Result]:
        group = TaskGroup(spec, self._fetch_value)
        results = self._read_cached_results(group)
        missing = [index for index in range(len(spec.items)) if index not in results]
        self.reused_count += len(results) * spec.counts_as_members
        self.progress.add_items(spec.name, total=len(spec.items), completed=len(results))
        batches = (Batch(group, tuple(indices)) for indices in spec.split_batches(missing))
        with closing(self._compute_batches(batches)) as computed:
            for index in range(len(spec.items)):
                while index not in results:
                    results.update([next(computed)])
                yield results.pop(index)

    def submit[Result](self, spec: MapSpec[Result], /) -> list[DataHandle[Result]]:
        group = TaskGroup(spec, self._fetch_value)
        return [Lineage(group, index).get_handle() for index in range(len(spec.items))]

    def _read_cached_results(self, group: TaskGroup) -> dict[int, Any]:
        results = {}
        for index in range(len(group.spec.items)) if group.spec.cache_results else ():
            raise_if_cancelled()
            if (result := self.result_cache.get(group.get_cache_key(index))) is not None:
                results[index] = result
        return results

    def _compute_batches(self, batches: Iterable[Batch]) -> Generator[tuple[int, Any]]:
        """Yield the index and the result of each item, except those that stay on the workers."""
        dispatcher = Dispatcher(self.cluster, self.result_cache)
        with closing(dispatcher.run_batches(batches)) as finished:
            for batch, result in finished:
                group, spec = batch.group, batch.group.spec
                results = list(zip(batch.indices, result.values, strict=True)) if result else []
                for index, value in results if spec.cache_results else ():
                    self.result_cache.put(group.get_cache_key(index), value)
                if result and not batch.handle:
                    if spec.counts_as_members:
                        self.fitted_count += sum(value is not None for _, value in results)
                        self.worker_addresses.add(result.worker_address)
                    self.progress.add_items(spec.name, completed=len(results))
                    yield from results

    def _fetch_value(self, lineage: Lineage) -> Any:
        """Transfer one value. Its unused siblings are computed in parallel with it."""
        group = lineage.group
        siblings = [handle for handle in group.handles.values() if handle.future is None]
        transfer = TaskGroup(
            MapSpec(group.spec.name, _get_item, None, [lineage]), self._fetch_value
        )
        self.progress.add_items(group.spec.name, total=1)
        batches = [*map(Batch.from_handle, siblings), Batch(transfer, (0,))]
        ((_, value),) = self._compute_batches(batches)
        return value


def _get_item(shared: None, item: Any) -> Any:
    return item
