"""A table that fits in memory. Each member is evaluated on the rows that its sample omits."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit.bagging.features.preprocessing import Preprocessor
from manyfit.bagging.sampling import RowSampler, SamplingOptions, derive_seed
from manyfit.bagging.sources.base import (
    LabeledFeatures,
    Labeling,
    MemberSample,
    MemberSampler,
    TableSource,
    TrainingRows,
)


@dataclass(frozen=True)
class InMemorySampler(MemberSampler):
    """Draws samples by row index."""

    rows: LabeledFeatures
    sampler: RowSampler
    is_pairwise: bool

    @property
    def evaluation_rows(self) -> LabeledFeatures:
        return self.rows

    @property
    def row_sampler(self) -> RowSampler:
        return self.sampler

    def draw_sample(self, index: int) -> MemberSample:
        rows, counts = self.rows, self.sampler.count_occurrences(index)
        # Rows are repeated instead of weighted, because some estimators mishandle weights.
        train_indices = np.repeat(np.arange(len(counts)), counts)
        if self.is_pairwise:
            rows = LabeledFeatures(replace(rows.dataset, X=rows.dataset.X[:, train_indices]))
        train = rows.take(train_indices)
        in_bag = rows.take(np.flatnonzero(counts)) if self.sampler.bootstrap else train
        omitted = np.flatnonzero(counts == 0).astype(np.int32)
        return MemberSample(train, in_bag, rows.take(omitted), omitted)

    def get_member_seed(self, index: int) -> int:
        return derive_seed(self.sampler.seed, index)


@dataclass(frozen=True)
class InMemorySource(TableSource):
    """A data frame or an array."""

    training_rows: TrainingRows

    @property
    def rows(self) -> TrainingRows:
        return self.training_rows

    def count_rows(self, rows: LabeledFeatures) -> int:
        weights = rows.dataset.sample_weight
        return len(rows.dataset.y) if weights is None else int(np.count_nonzero(weights))

    def create_sampler(
        self,
        preprocessor: Preprocessor,
        labeling: Labeling,
        rows: LabeledFeatures,
        options: SamplingOptions,
    ) -> InMemorySampler:
        sampler = RowSampler.from_dataset(rows.dataset, options)
        return InMemorySampler(rows, sampler, preprocessor.is_pairwise)
