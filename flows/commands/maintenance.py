"""The commands that maintain an installation."""

from typing import Literal

from manyfit.flows.precompilation import KERNEL_GROUPS, compile_in_background
from manyfit.tasks.errors import ExecutionError
from manyfit.tasks.result_cache import DiskResultCache


def cache(action: Literal["show", "clear"] = "show", /) -> None:
    """Show or clear the result cache, which holds fitted members and image descriptors.

    Args:
        action: What to do. Clearing the cache deletes no model or report.
    """
    result_cache = DiskResultCache()
    sizes = [entry.size for entry in result_cache.iter_entries()]
    usage = f"{len(sizes):,} entries, {sum(sizes) / 1e6:,.1f} MB"
    if action == "clear":
        result_cache.evict_entries(0)
        print(f"Cleared {usage} from {result_cache.directory}")
    else:
        capacity = f"{result_cache.capacity / 1e9:g} GB (MANYFIT_STORE_GB)"
        print(f"{result_cache.directory}: {usage}, of at most {capacity}")
        print("`manyfit cache clear` empties it.")


def compile() -> None:
    """Compile every kernel now, instead of on first use."""
    with compile_in_background(KERNEL_GROUPS) as processes:
        for name, process in zip(KERNEL_GROUPS, processes, strict=True):
            print(f"Compiling the kernels for {name}", flush=True)
            output, _ = process.communicate()
            if process.returncode:
                raise ExecutionError(f"the kernels for {name} did not compile:\n{output}")
