"""The preprocessing that all members of a bag share. It never uses the target."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, get_tags

from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.text import TextVectorizer
from manyfit.inputs.frames import as_table
from manyfit.inputs.schema import TableSchema


@dataclass(frozen=True)
class FeatureTable:
    """Preprocessed rows."""

    dense: Any  # (rows, features); the user's own table if the members read it themselves
    text: sparse.csr_array | None = None  # (rows, terms)
    is_unseen: NDArray[np.bool_] | None = None  # like `dense`: categories absent from training

    def __len__(self) -> int:
        return len(self.dense)

    def take(self, rows: NDArray | slice) -> Self:
        """Return the rows at the indices `rows`."""
        dense = self.dense.iloc if isinstance(self.dense, pd.DataFrame) else self.dense
        optional = (self.text, self.is_unseen)
        return type(self)(dense[rows], *(None if part is None else part[rows] for part in optional))


@dataclass(frozen=True)
class Preprocessor:
    """Transforms a user's table into a `FeatureTable`."""

    schema: TableSchema | None  # None if the members read the table themselves
    text_vectorizer: TextVectorizer | None = None
    one_hot_encoding: OneHotEncoding | None = None  # for third-party members
    is_pairwise: bool = False

    @property
    def category_counts(self) -> NDArray | None:
        """Per dense feature, its number of categories; None if none is categorical."""
        return self.schema.category_counts if self.schema and not self.one_hot_encoding else None

    def transform(self, X: Any, *, find_unseen: bool = False) -> FeatureTable:
        """Return the features of the rows of `X`."""
        if self.schema is None:
            return FeatureTable(check_array(X) if self.is_pairwise else as_table(X))
        dense, text = self.schema.encode(X), None
        if self.text_vectorizer:
            text = self.text_vectorizer.transform(self.schema.read_text(X).values())
        if self.one_hot_encoding:
            return FeatureTable(self.one_hot_encoding.transform(dense), text)
        is_unseen = _find_unseen_categories(self.schema, X, dense) if find_unseen else None
        return FeatureTable(dense, text, is_unseen)


def _find_unseen_categories(schema: TableSchema, X: Any, dense: NDArray) -> NDArray[np.bool_]:
    """Return the categories that were encoded as missing although they are present."""
    is_unseen = np.isnan(dense) & (schema.category_counts > 0)
    if is_unseen.any():
        is_unseen &= schema.parse_table(X).notna().to_numpy()[:, schema.feature_columns]
    return is_unseen


def is_pairwise(estimator: Any) -> bool:
    """Return whether `estimator` takes a square matrix of kernel values or distances."""
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def reads_raw_table(estimator: Any) -> bool:
    """Return whether `estimator` selects columns itself, and so must receive X unchanged."""
    while hasattr(estimator, "steps"):
        estimator = estimator.steps[0][1]
    return hasattr(estimator, "transformers") or is_pairwise(estimator)
