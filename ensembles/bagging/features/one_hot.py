"""One-hot encoding and median imputation, for members that take only numeric inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.neural_network.dataset import EncodedDataset


@dataclass(frozen=True)
class OneHotEncoding:
    """Outputs the numeric features in their order, then an indicator for each listed category."""

    fill_values: NDArray  # per feature: the value for NaN, which may be NaN itself
    categories: dict[int, NDArray]  # feature -> the category codes that have an indicator

    @classmethod
    def fit(cls, dataset: EncodedDataset, max_categories: int, *, impute: bool) -> Self:
        """Select each feature's most frequent categories and, with `impute`, its median."""
        table = pd.DataFrame(dataset.X, copy=False)
        fill_values = np.full(table.shape[1], np.nan)
        if impute:
            fill_values = table.median().fillna(0).to_numpy(np.float64)
        categories = {
            feature: table[feature].value_counts().index[:max_categories].to_numpy()
            for feature in np.flatnonzero(dataset.category_counts).tolist()
        }
        return cls(fill_values, categories)

    def transform(self, X: NDArray, dtype: Any = np.float64) -> NDArray:
        """Return the encoded features as a new C-ordered array."""
        features, codes = self.output_features
        numeric_count = len(features) - len(codes)
        outputs = X.take(features, axis=1).astype(dtype, copy=False)
        numbers, indicators = outputs[:, :numeric_count], outputs[:, numeric_count:]
        np.copyto(numbers, self.fill_values[features[:numeric_count]], where=np.isnan(numbers))
        indicators[:] = indicators == codes
        return outputs

    @cached_property
    def output_features(self) -> tuple[NDArray, NDArray]:
        """The input feature of each output, and the category code of each indicator."""
        numeric = np.delete(np.arange(len(self.fill_values)), list(self.categories))
        repeated = [np.full(len(codes), feature) for feature, codes in self.categories.items()]
        codes = np.concatenate([np.empty(0), *self.categories.values()])
        return np.concatenate([numeric, *repeated]), codes
