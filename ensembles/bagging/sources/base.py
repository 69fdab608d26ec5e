"""The interface between a bag and the table that it is fitted on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from manyfit.bagging.features.preprocessing import FeatureTable, Preprocessor
from manyfit.bagging.sampling import RowSampler, SamplingOptions
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.time_order import SplitChoice
from manyfit.neural_network.dataset import EncodedDataset


@dataclass(frozen=True)
class TrainingRows:
    """The arguments of a bag's `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    file_schema: TableSchema | None = None  # what the reader inferred, if X came from a file
    split: SplitChoice | None = None  # the job's; otherwise the estimator chooses


@dataclass(frozen=True)
class Labeling:
    """How labels become class indices and row weights. Both fields are None for regression."""

    classes: NDArray | None = None
    class_weights: NDArray | None = None

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def weight_rows(self, y: NDArray, sample_weight: NDArray | None) -> NDArray | None:
        """Return `sample_weight` times the weight of each row's class index in `y`."""
        if self.class_weights is None:
            return sample_weight
        return self.class_weights[y] * (1 if sample_weight is None else sample_weight)


@dataclass(frozen=True)
class LabeledFeatures:
    """Preprocessed rows and their targets."""

    dataset: EncodedDataset
    text: Any = None  # as in `FeatureTable`

    @classmethod
    def from_features(
        cls,
        preprocessor: Preprocessor,
        features: FeatureTable,
        y: NDArray,
        class_count: int,
        sample_weight: NDArray | None,
        groups: NDArray,
    ) -> Self:
        """Combine the output of `preprocessor` with targets that are values or class indices."""
        counts = preprocessor.category_counts
        counts = np.zeros(features.dense.shape[1], np.int64) if counts is None else counts
        dataset = EncodedDataset(features.dense, y, counts, class_count, sample_weight, groups)
        return cls(dataset, features.text)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts`."""

        def concatenate_field(name: str) -> Any:
            arrays = [getattr(part.dataset, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        fields = {name: concatenate_field(name) for name in ("X", "y", "sample_weight", "groups")}
        blocks = [part.text for part in parts if part.text is not None]
        text = sparse.vstack(blocks, format="csr") if blocks else None
        return cls(replace(parts[0].dataset, **fields), text)

    @property
    def features(self) -> FeatureTable:
        return FeatureTable(self.dataset.X, self.text)

    def take(self, rows: NDArray) -> Self:
        """Return the rows at the indices `rows`."""
        text = None if self.text is None else self.text[rows]
        return replace(self, dataset=self.dataset.take(rows), text=text)


@dataclass(frozen=True)
class MemberSample:
    """The rows of one sample."""

    train: LabeledFeatures  # with repetitions, if it is a bootstrap sample
    in_bag: LabeledFeatures  # the rows on which the training error is measured
    out_of_bag: LabeledFeatures
    out_of_bag_indices: NDArray  # into the sampler's `evaluation_rows`
    further_batches: Sequence[Callable[[], LabeledFeatures]] = ()  # if `train` is only the first


class MemberSampler(ABC):
    """Draws samples. It is sent to the workers, and is part of each member's cache key."""

    @property
    @abstractmethod
    def evaluation_rows(self) -> LabeledFeatures:
        """The rows that members can have out of bag."""

    @property
    def row_sampler(self) -> RowSampler | None:
        """What a fitted bag needs to reproduce its samples, if they can be indexed."""
        return None

    def prepare_rows(self) -> float:
        """Read the table, once in each process, and return the seconds that took."""
        return 0.0

    @abstractmethod
    def draw_sample(self, index: int) -> MemberSample:
        """Return sample `index`."""

    @abstractmethod
    def get_member_seed(self, index: int) -> int:
        """Return the seed of member `index`."""


class TableSource(ABC):
    """A table to fit a bag on."""

    @property
    @abstractmethod
    def rows(self) -> TrainingRows:
        """The rows on which preprocessing is fitted: all of them, or a sample."""

    @abstractmethod
    def count_rows(self, rows: LabeledFeatures) -> int:
        """Return how many rows members can train on, given the preprocessed `rows`."""

    @abstractmethod
    def create_sampler(
        self,
        preprocessor: Preprocessor,
        labeling: Labeling,
        rows: LabeledFeatures,
        options: SamplingOptions,
    ) -> MemberSampler:
        """Return the sampler, given the preprocessed `rows`."""
