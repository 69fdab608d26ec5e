"""A bag as a function of its input columns, each of which may be several encoded features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.bagging.member_pool import MemberPool, combine_outputs
from manyfit.errors import InputError
from manyfit.inputs.column import ColumnKind

_BLOCK_VALUES = 2**21  # rows x (features + member outputs) that are held at once


@dataclass(frozen=True)
class ColumnLayout:
    """The input column of each feature of a `FeatureTable`."""

    names: list[str]
    feature_columns: NDArray[np.intp]  # per dense feature: an index into `names`
    term_columns: NDArray[np.intp]  # per text term

    @classmethod
    def from_bag(cls, bag: Any) -> Self:
        """Return the layout of `bag.preprocess_table`."""
        if bag.columns_ is None:
            raise InputError(
                "explanations need a bag that encodes the columns itself, but its estimator "
                "takes the raw table or a precomputed kernel"
            )
        columns, feature_columns = bag.columns_.used_columns, bag.columns_.feature_columns
        if bag.one_hot_encoding_:
            feature_columns = feature_columns[bag.one_hot_encoding_.output_features[0]]
        term_columns = np.empty(0, np.intp)
        if bag.text_vectorizer_:
            text_columns = np.flatnonzero([column.kind == ColumnKind.TEXT for column in columns])
            block_sizes = np.array([*map(len, bag.text_vectorizer_.vocabularies)])
            term_counts = block_sizes.reshape(len(text_columns), -1).sum(axis=1)
            term_columns = np.repeat(text_columns, term_counts)
        return cls([column.name for column in columns], feature_columns, term_columns)

    def merge_rows(self, mask: NDArray, first: FeatureTable, second: FeatureTable) -> FeatureTable:
        """Take a column from `first` where `mask` (rows, columns) is set, else from `second`."""
        dense = np.where(mask.take(self.feature_columns, axis=1), first.dense, second.dense)
        if first.text is None or second.text is None:
            return FeatureTable(dense)
        text = self._select_terms(first.text, mask) + self._select_terms(second.text, ~mask)
        return FeatureTable(dense, text)

    def find_differences(self, first: FeatureTable, second: FeatureTable) -> NDArray[np.bool_]:
        """Return where two tables differ, of shape (rows, columns). Missing values are equal."""
        is_different = np.zeros((len(first), len(self.names)), np.bool_)
        are_missing = np.isnan(first.dense) & np.isnan(second.dense)
        rows, features = np.nonzero((first.dense != second.dense) & ~are_missing)
        is_different[rows, self.feature_columns[features]] = True
        if first.text is not None:
            rows, terms = (first.text - second.text).nonzero()
            is_different[rows, self.term_columns[terms]] = True
        return is_different

    def _select_terms(self, text: sparse.csr_array, mask: NDArray) -> sparse.csr_array:
        rows = np.repeat(np.arange(len(mask)), np.diff(text.indptr))
        values = text.data * mask[rows, self.term_columns[text.indices]]
        return sparse.csr_array((values, text.indices, text.indptr), text.shape)


@dataclass(frozen=True)
class ColumnModel:
    """Predicts rows whose columns come from two different rows, without encoding them again."""

    layout: ColumnLayout
    pool: MemberPool
    weights: NDArray

    @classmethod
    def from_bag(cls, bag: Any) -> Self:
        """Return the model of the fitted `bag`."""
        return cls(ColumnLayout.from_bag(bag), bag.get_member_pool(), bag.weights_)

    @property
    def block_size(self) -> int:
        """The number of rows to predict at once."""
        output_count = len(self.weights) * (self.pool.class_count or 1)
        return 64 + _BLOCK_VALUES // (len(self.layout.feature_columns) + output_count)

    def combine_members(self, member_outputs: NDArray) -> NDArray:
        """Return the bag's outputs, given `member_outputs` of shape (members, rows, outputs)."""
        pool = self.pool
        return combine_outputs(member_outputs, self.weights, pool.bounds, pool.class_count > 0)

    def predict_outputs(self, features: FeatureTable) -> NDArray:
        """Return the bag's values or probabilities, of shape (rows, outputs)."""
        return self.combine_members(self.pool.predict_outputs(features))

    def compute_member_spread(self, values: NDArray) -> NDArray:
        """Return the weighted standard deviation over the first axis, which indexes the members."""
        deviations = values - np.tensordot(self.weights, values, 1)
        return np.sqrt(np.tensordot(self.weights, deviations**2, 1))
