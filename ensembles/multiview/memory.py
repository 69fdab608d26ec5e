"""Rejecting a job whose kernel matrices cannot fit in memory, before any is computed."""

from bisect import bisect_left
from pathlib import Path

import psutil

from manyfit.errors import InputError

_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_RESERVED_BYTES = 2**29  # for the interpreter and its libraries
_SCORE_ARRAYS_PER_KERNEL = 10  # fold models and scores, each of shape (items, classes)


def get_memory_limit() -> int:
    """Return the memory of this machine or container, in bytes."""
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMIT_PATHS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def can_store_kernels(item_count: int, descriptor_count: int, class_count: int) -> bool:
    """Return whether a float32 kernel per descriptor and their mean fit in memory."""
    required_bytes = _compute_required_bytes(item_count, descriptor_count, class_count)
    return required_bytes <= get_memory_limit() - _RESERVED_BYTES


def check_kernel_memory(
    item_count: int,
    descriptor_count: int,
    class_count: int,
    source: str = "X",
    alternative: str | None = None,
) -> None:
    """Raise `InputError` unless `can_store_kernels`. The message also suggests `alternative`."""
    if can_store_kernels(item_count, descriptor_count, class_count):
        return
    required_bytes = _compute_required_bytes(item_count, descriptor_count, class_count)
    max_items = bisect_left(
        range(1, item_count),
        True,
        key=lambda count: not can_store_kernels(count, descriptor_count, class_count),
    )
    raise InputError(
        f"{source}: the kernels of {item_count:,} training items need "
        f"{required_bytes / 2**30:,.1f} GiB of memory, and this machine has "
        f"{get_memory_limit() / 2**30:,.1f} GiB; {f'{alternative}, or ' if alternative else ''}"
        f"train on at most {max_items:,} "
        f"items{', or on fewer descriptors' if descriptor_count > 1 else ''}"
    )


def _compute_required_bytes(item_count: int, descriptor_count: int, class_count: int) -> int:
    kernel_count = descriptor_count + (descriptor_count > 1)
    return 4 * kernel_count * item_count * (item_count + _SCORE_ARRAYS_PER_KERNEL * class_count)
