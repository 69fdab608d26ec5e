"""A table that does not fit in memory.

Each worker process reads it once, and shuffles the preprocessed training rows into buckets on its
own disk, so the row order does not matter. A sample is a sequence of batches, one from each of some
buckets. Members are evaluated on validation rows that no sample can contain.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from manyfit.bagging.features.preprocessing import Preprocessor
from manyfit.bagging.process_cache import ProcessCache
from manyfit.bagging.sampling import SamplingOptions, assign_groups, derive_seed
from manyfit.bagging.sources.base import (
    LabeledFeatures,
    Labeling,
    MemberSample,
    MemberSampler,
    TableSource,
    TrainingRows,
)
from manyfit.bagging.sources.shuffle import ShuffledRows
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.inputs.partitions import PartitionPlan, TableProfile
from manyfit.metrics import encode_labels
from manyfit.splits import apply_splitmix64

MAX_BUCKET_ROWS, MAX_BUCKET_VALUES = 500_000, 2**23


@dataclass(frozen=True)
class PartitionSampler(MemberSampler):
    """Draws samples from the partitions. It is pickled without any training rows."""

    partition_plan: PartitionPlan
    preprocessor: Preprocessor
    labeling: Labeling
    validation: LabeledFeatures
    options: SamplingOptions
    train_row_count: int
    cache: ProcessCache[tuple[ShuffledRows, float]] = field(
        default_factory=partial(ProcessCache, 1)
    )

    @property
    def evaluation_rows(self) -> LabeledFeatures:
        return self.validation

    @property
    def bucket_count(self) -> int:
        """The number of buckets. It does not depend on the worker, and so neither do samples."""
        feature_count = max(self.validation.dataset.X.shape[1], 1)
        max_rows = min(MAX_BUCKET_ROWS, MAX_BUCKET_VALUES // feature_count)
        return math.ceil(self.train_row_count / max_rows)

    def prepare_rows(self) -> float:
        return self.cache.get_or_compute(None, self._shuffle_rows)[1]

    def draw_sample(self, index: int) -> MemberSample:
        batch_count = math.ceil(self.options.size * self.bucket_count / self.train_row_count)
        random = np.random.default_rng([self.partition_plan.seed, index, 1])
        buckets = np.resize(random.permutation(self.bucket_count), batch_count)
        size = math.ceil(self.options.size / batch_count)
        load_first, *loaders = (
            partial(self._load_batch, int(bucket), size, int(random.integers(2**62)))
            for bucket in buckets
        )
        train, indices = load_first(), np.arange(len(self.validation.dataset.y), dtype=np.int32)
        dataset, has_groups = train.dataset, bool(self.partition_plan.table.group)
        groups = assign_groups([dataset.X], dataset.y, dataset.groups if has_groups else None)
        train = replace(train, dataset=replace(dataset, groups=groups))
        return MemberSample(train, train, self.validation, indices, loaders)

    def get_member_seed(self, index: int) -> int:
        return derive_seed(self.options.seed, index)

    def _load_batch(self, bucket: int, size: int, seed: int) -> LabeledFeatures:
        rows = self.cache.get_or_compute(None, self._shuffle_rows)[0].read_bucket(bucket)
        random, row_count = np.random.default_rng(seed), len(rows.dataset.y)
        if self.options.bootstrap:
            return rows.take(random.integers(row_count, size=size))
        return rows.take(random.permutation(row_count)[:size])

    def _shuffle_rows(self) -> tuple[ShuffledRows, float]:
        start_time, count = time.time(), self.bucket_count
        buffer_rows, seed = self.train_row_count // count, self.partition_plan.seed
        rows = ShuffledRows(self._iter_training_rows(), count, buffer_rows, seed)
        return rows, time.time() - start_time

    def _iter_training_rows(self) -> Iterator[LabeledFeatures]:
        plan = self.partition_plan
        for batch in plan.table.iter_batches(plan.table.reader.parts):
            table, split_values = plan.read_batch(batch)
            table = table.take(np.flatnonzero(split_values >= plan.train_threshold))
            rows = _preprocess_rows(self.preprocessor, self.labeling, table)
            yield rows.take(np.flatnonzero(rows.dataset.row_weights))


@dataclass(frozen=True)
class PartitionedSource(TableSource):
    """A table of which only a profile is in memory."""

    profile: TableProfile

    @property
    def rows(self) -> TrainingRows:
        sample = self.profile.sample
        return TrainingRows(
            sample.X,
            sample.y,
            sample.sample_weight,
            sample.groups,
            sample.schema,
            sample.options.split,
        )

    def count_rows(self, rows: LabeledFeatures) -> int:
        return self.profile.train_row_count

    def create_sampler(
        self,
        preprocessor: Preprocessor,
        labeling: Labeling,
        rows: LabeledFeatures,
        options: SamplingOptions,
    ) -> PartitionSampler:
        profile = self.profile
        validation = _preprocess_rows(preprocessor, labeling, profile.validation)
        return PartitionSampler(
            profile.partition_plan,
            preprocessor,
            labeling,
            validation,
            options,
            profile.train_row_count,
        )


def _preprocess_rows(
    preprocessor: Preprocessor, labeling: Labeling, table: LabeledTable
) -> LabeledFeatures:
    """Preprocess `table`, with its row hashes as groups. Rows of unknown classes are dropped."""
    y = table.y
    if labeling.classes is not None:
        y = encode_labels(y, labeling.classes)
        table, y = table.take(np.flatnonzero(y >= 0)), y[y >= 0]
    features = preprocessor.transform(table.X)
    weights = labeling.weight_rows(y, table.sample_weight)
    # The keys themselves decided the split, so folds that hash them again would be uneven.
    groups = apply_splitmix64(table.keys)
    return LabeledFeatures.from_features(
        preprocessor, features, y, labeling.class_count, weights, groups
    )
