"""Evaluating a bag on a job's test set, which may be larger than memory."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.bagging.aggregation import BaggingFit
from manyfit.bagging.baselines import Baseline
from manyfit.bagging.evaluation import BaggingEvaluation, EvaluatedBlock, evaluate_blocks
from manyfit.bagging.splitting import TrainTestSplit
from manyfit.errors import InputError
from manyfit.inference.frames import build_prediction_frame
from manyfit.inputs.labeled_table import LabeledTable, add_row_numbers
from manyfit.inputs.partitions import PartitionPlan
from manyfit.inputs.reader import Partition
from manyfit.inputs.time_order import get_times
from manyfit.parallel import Executor, MapSpec
from manyfit.splits import apply_splitmix64

_MAX_WARNINGS = 10
_TIME_BLOCK_COUNT = 20

type _BatchResult = tuple[list[EvaluatedBlock], tuple[str, ...]]  # with the warnings


@dataclass(frozen=True)
class TimeBlocks:
    """Consecutive periods of the test set. Nearby errors correlate, so whole ones are resampled."""

    column: str
    edges: NDArray

    def assign_groups(self, table: LabeledTable) -> LabeledTable:
        """Return `table` with a hash of each row's period as its key."""
        blocks = self.edges.searchsorted(get_times(table.X[self.column]))
        return replace(table, keys=apply_splitmix64(blocks.astype(np.uint64)))


def find_time_blocks(split: TrainTestSplit) -> TimeBlocks | None:
    """Return periods with equal numbers of test rows, if a column orders the rows in time."""
    if split.time_column is None:
        return None
    times = get_times(split.test_sample.X[split.time_column])
    if not len(times := times[~np.isnan(times)]):
        return None
    levels = np.arange(1, _TIME_BLOCK_COUNT) / _TIME_BLOCK_COUNT
    return TimeBlocks(split.time_column, np.quantile(times, levels))


@dataclass(frozen=True)
class EvaluatedTestSet:
    """The evaluation of all test rows. Their predictions are spooled to a file."""

    evaluation: BaggingEvaluation
    warnings: tuple[str, ...]
    spool: IO[bytes]

    def iter_predictions(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of predictions.csv."""
        self.spool.seek(0)
        while (frame := pickle.load(self.spool)) is not None:
            yield frame


def evaluate_test_set(
    fit: BaggingFit,
    baselines: Mapping[str, Baseline],
    split: TrainTestSplit,
    executor: Executor,
    spool: IO[bytes],
) -> EvaluatedTestSet:
    """Evaluate `fit` on `split.test`: here, or on the workers if it has several partitions."""
    results: Iterator[_BatchResult]
    time_blocks = find_time_blocks(split)
    if isinstance(test := split.test, LabeledTable):
        test = time_blocks.assign_groups(test) if time_blocks else test
        results = (([block], test.warnings) for block in evaluate_blocks(fit, baselines, test))
    else:
        shared, partitions = (fit, baselines, test, time_blocks), test.table.reader.parts
        if len(partitions) == 1:  # a task would return all its predictions at once
            results = _evaluate_batches(*shared, partitions[0])
        else:
            spec = MapSpec("partition", _evaluate_partition, shared, partitions)
            results = chain.from_iterable(executor.map(spec))
    evaluation, warnings = None, dict[str, None]()
    classes = getattr(fit.bag, "classes_", None)
    spool.seek(0)
    for blocks, new_warnings in results:
        warnings |= dict.fromkeys(new_warnings)
        for block in blocks:
            evaluation = evaluation + block.evaluation if evaluation else block.evaluation
            frame = build_prediction_frame(
                classes,
                block.outputs,
                spread=block.spread,
                identifiers=block.identifiers,
                actual=block.y,
            )
            pickle.dump(frame, spool)
    pickle.dump(None, spool)
    if not evaluation:
        raise InputError(f"{split.train.name}: no row is in the test set; raise --test-size")
    return EvaluatedTestSet(evaluation, tuple(warnings)[:_MAX_WARNINGS], spool)


def _evaluate_partition(
    shared: tuple[BaggingFit, Mapping[str, Baseline], PartitionPlan, TimeBlocks | None],
    partition: Partition,
) -> list[_BatchResult]:
    return list(_evaluate_batches(*shared, partition))


def _evaluate_batches(
    fit: BaggingFit,
    baselines: Mapping[str, Baseline],
    plan: PartitionPlan,
    time_blocks: TimeBlocks | None,
    partition: Partition,
) -> Iterator[_BatchResult]:
    for batch in plan.table.iter_batches([partition]):
        table, uniforms = plan.read_batch(batch)
        test = table.take(np.flatnonzero(uniforms < plan.test_fraction))
        test = add_row_numbers(test) if plan.test_fraction < 1 else test
        test = time_blocks.assign_groups(test) if time_blocks else test
        yield list(evaluate_blocks(fit, baselines, test)), table.warnings
