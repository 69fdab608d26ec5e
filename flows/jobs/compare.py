"""The settings of `manyfit compare`."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field
lazy from joblib import cpu_count

from manyfit.comparison.methods import METHODS, filter_methods
from manyfit.errors import InputError, suggest_choice
from manyfit.flows.jobs.collection import CollectionJob, NameList
lazy from manyfit.comparison.data import CollectionSplit
lazy from manyfit.multiview.memory import can_store_kernels, check_kernel_memory

DEFAULT_REPEATS = 5


def _validate_methods(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in METHODS:
            raise ValueError(f'no method "{name}"; {suggest_choice(name, METHODS)}')
    return tuple(name for name in METHODS if name in names)


class CompareJob(CollectionJob):
    """Compare methods of combining descriptors, and save the one that cross-validation selects."""

    command_name: ClassVar[str] = "compare"
    flow_name: ClassVar[str] = "compare"

    methods: Annotated[NameList, AfterValidator(_validate_methods)] = tuple(METHODS)
    """Methods to compare, such as knn,mkl,boost. If the distance matrices do not fit in memory,
    all but boost and boost-discrete are skipped."""
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Number of random splits, each with its own sample of --classes. Default: 5. A test directory
    is one split, unless --classes samples from it."""

    def read_input(self) -> list[CollectionSplit]:
        """Return the splits. The first is the split of `boost` with the same seed."""
        data, test = self.read_collections()
        is_split_fixed = test is not None and not self.classes
        if is_split_fixed and (self.repeats or 1) > 1:
            raise InputError(
                f"--repeats {self.repeats}: a test directory defines one split; omit --repeats, or "
                "split at random with --test-size or --train-per-class"
            )
        split_count = 1 if is_split_fixed else self.repeats or DEFAULT_REPEATS
        seeds = [(self.seed + index) % 2**32 for index in range(split_count)]
        splits = [self.draw_split(data, test, seed) for seed in seeds]
        self.validate_split(*splits[0].take_collections())
        # One split is in memory at a time, and each running trial holds two more copies of it.
        trial_count = 0 if self.cluster else min(cpu_count(), len(self.methods))
        matrix_count = len(data.descriptor_names) * (1 + 2 * trial_count)
        item_count = max(len(split.train_indices) for split in splits)
        if not filter_methods(self.methods, stores_distances=False):
            alternative = "add boost to --methods"
            check_kernel_memory(item_count, matrix_count, 0, str(self.data), alternative)
        stores_distances = can_store_kernels(item_count, matrix_count, 0)
        return [replace(split, stores_distances=stores_distances) for split in splits]
