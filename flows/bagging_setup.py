"""From the settings of a bagging job to its estimator and its train/test split."""

from dataclasses import fields, replace

from manyfit.bagging.estimators import BaggedClassifier, BaggedRegressor, BaseBagging
from manyfit.bagging.sources.partitioned import PartitionedSource
from manyfit.bagging.splitting import (
    TrainTestSplit,
    create_in_memory_split,
    create_partitioned_split,
)
from manyfit.flows.jobs.bag import DEFAULT_TEST_SIZE, BagJob
from manyfit.inputs.labeled_table import LabeledTable, read_labeled_table
from manyfit.inputs.partitions import LargeTable, open_large_table, profile_table
from manyfit.inputs.schema import ColumnOverrides
from manyfit.inputs.targets import Task
from manyfit.parallel import Executor


def create_estimator(job: BagJob, split: TrainTestSplit) -> BaseBagging:
    """Return the unfitted bag that `job` describes. A refit takes half of a time limit."""
    max_samples = job.rows_per_member
    if max_samples is not None:
        max_samples = float(max_samples) if max_samples <= 1 else int(max_samples)
    return (BaggedClassifier if split.train.task == Task.CLASSIFICATION else BaggedRegressor)(
        n_estimators=job.members,
        recipe=job.recipe,
        time_limit=job.time_limit and job.time_limit / (2 if split.refit_source else 1),
        max_samples=max_samples,
        bootstrap=job.bootstrap,
        weights=job.weights,
        hidden_layer_sizes=job.hidden,
        max_iter=job.epochs,
        scoring=job.scoring,
        class_weight=job.class_weight,
        time=job.time,
        split=job.split,
        random_state=job.seed,
        **{field.name: getattr(job, field.name) for field in fields(ColumnOverrides)},
    )


def split_table(
    job: BagJob, table: tuple[LabeledTable, LabeledTable] | LargeTable, executor: Executor
) -> TrainTestSplit:
    """Return the split of `table`, the result of `job.read_input`. Workers profile a large one."""
    if not isinstance(table, LargeTable):
        return create_in_memory_split(*table, has_test_file=job.test is not None)
    if job.test is None:
        test_size = job.test_size or DEFAULT_TEST_SIZE
        split = create_partitioned_split(profile_table(table, test_size, job.seed, executor), None)
        if split.time_column:
            all_rows = PartitionedSource(profile_table(table, 0, job.seed, executor))
            return replace(split, refit_source=all_rows)
        return split
    profile = profile_table(table, 0, job.seed, executor)
    if large_test := open_large_table(job.test, job.target, encoding=job.encoding):
        plan = replace(
            profile.partition_plan, table=large_test, test_fraction=1, time_quantiles=None
        )
        return create_partitioned_split(profile, plan)
    test = read_labeled_table(
        job.test, job.target, sheet=job.sheet, encoding=job.encoding, like=profile.sample
    )
    return create_partitioned_split(profile, test)
