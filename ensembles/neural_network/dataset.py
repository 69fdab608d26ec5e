"""A validated and encoded training set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class EncodedDataset:
    """Numeric features and targets, with the metadata that training needs.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
        float32 for networks. NaN is a missing value.
    y : ndarray of shape (n_samples,)
        Target values, or class indices from 0.
    category_counts : ndarray of shape (n_features,)
        The number of categories of each feature; 0 for a numeric feature.
    class_count : int
        0 for regression.
    sample_weight : ndarray of shape (n_samples,), optional
    groups : ndarray of shape (n_samples,), optional
        Rows of one group are never split between training and validation.
    further_batches : sequence of callables
        If the rows do not fit in memory, these are only the first batch, and each callable loads
        another one. Every batch is a random sample in random order, of about the same size.
    """

    X: NDArray
    y: NDArray
    category_counts: NDArray
    class_count: int
    sample_weight: NDArray | None = None
    groups: NDArray | None = None
    further_batches: Sequence[Callable[[], EncodedDataset]] = ()

    @property
    def row_weights(self) -> NDArray:
        """`sample_weight`, or ones."""
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight

    @property
    def batch_count(self) -> int:
        """The number of batches, including this one."""
        return 1 + len(self.further_batches)

    def load_batch(self, index: int) -> EncodedDataset:
        """Return batch `index`. Batch 0 is this one."""
        return self.further_batches[index - 1]() if index else self

    def map_further_batches(self, function: Callable[[EncodedDataset], EncodedDataset]) -> Self:
        """Return these rows, with `function` applied to each further batch when it is loaded."""
        loaders = [lambda load=load: function(load()) for load in self.further_batches]
        return replace(self, further_batches=loaders)

    def take(self, indices: NDArray) -> Self:
        """Return the rows at `indices`."""
        return replace(
            self,
            X=self.X.take(indices, axis=0),
            y=self.y[indices],
            sample_weight=None if self.sample_weight is None else self.sample_weight[indices],
            groups=None if self.groups is None else self.groups[indices],
        )
