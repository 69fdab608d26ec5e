"""Handles to results that stay on Dask workers, and the lineage from which they are recomputed.

A `DaskHandle` owns a future, so the worker's memory is released with the last reference to the
handle. A `Lineage` owns none: it describes how to compute the value, and refers to its inputs by
their lineages. A result therefore does not keep its inputs on the workers.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Never
from uuid import uuid4
from weakref import WeakValueDictionary

from manyfit.parallel import DataHandle, MapSpec, replace_handles
from manyfit.tasks.cache_keys import compute_cache_key
lazy from manyfit.tasks.worker import HandlePlaceholder

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import in an annotation
    from distributed import Client, Future


class TaskGroup:
    """A `MapSpec` whose handles are replaced by their lineages."""

    def __init__(self, spec: MapSpec[Any], fetch_value: Callable[[Lineage], Any]) -> None:
        shared, items = replace_handles((spec.shared, list(spec.items)), _get_lineage)
        self.spec = replace(spec, shared=shared, items=items)
        self.fetch_value = fetch_value
        self.name = uuid4().hex
        self.handles = WeakValueDictionary[int, DaskHandle]()  # by item index

    def get_cache_key(self, index: int) -> tuple[str, Any]:
        """Return the result cache key of the item at `index`."""
        return self._shared_key, replace_handles(self.spec.items[index], _get_cache_key)

    @cached_property
    def _shared_key(self) -> str:
        shared = replace_handles(self.spec.shared, _get_cache_key)
        # A method stands for its code here; the item alone identifies the data that it loads.
        loader = getattr(self.spec.load_item, "__func__", None)
        return compute_cache_key((self.spec.function, shared, loader))


@dataclass(frozen=True)
class Lineage(DataHandle[Any]):
    """The call that computes one value: the item at `index` of `group`."""

    group: TaskGroup
    index: int

    def get(self) -> Any:
        return self.group.fetch_value(self)

    def get_handle(self) -> DaskHandle:
        """Return the existing handle to the value, or else a new one without a future."""
        return self.group.handles.setdefault(self.index, DaskHandle(self))

    @cached_property
    def cache_key(self) -> str:
        """The hash of the function and its inputs, which stands for the value in other keys."""
        return compute_cache_key(self.group.get_cache_key(self.index))


@dataclass(eq=False)
class DaskHandle(DataHandle[Any]):
    """A value on a worker. It is computed on first use, and again if it is lost."""

    lineage: Lineage
    future: Future | None = field(default=None, repr=False)

    def get(self) -> Any:
        return self.lineage.get()

    def is_submitted(self, client: Client) -> bool:
        """Return whether the cluster of `client` has the value or is computing it."""
        if self.future is None or self.future.client is not client:
            return False
        return self.future.status not in ("cancelled", "error")

    def __reduce__(self) -> Never:
        raise TypeError(
            "a DataHandle cannot be pickled: pass it as `shared`, as an item, or inside a plain "
            "tuple or list in one of those positions"
        )


def extract_handles(value: Any) -> tuple[Any, dict[str, DaskHandle]]:
    """Return `value` with a placeholder for each remote handle, and the handles by their names."""
    handles = {}

    def make_placeholder(handle: DataHandle[Any]) -> DataHandle[Any]:
        if not isinstance(lineage := _get_lineage(handle), Lineage):
            return handle
        name = f"{lineage.group.name}/{lineage.index}"
        handles[name] = lineage.get_handle()
        return HandlePlaceholder(name)

    return replace_handles(value, make_placeholder), handles


def _get_lineage(handle: DataHandle[Any]) -> DataHandle[Any]:
    return handle.lineage if isinstance(handle, DaskHandle) else handle


def _get_cache_key(handle: DataHandle[Any]) -> Any:
    return ("lineage", handle.cache_key) if isinstance(handle, Lineage) else handle.get()
