"""Supervised features: target encodings of categories, and linear scores of text.

They are fitted on one sample's training rows, so out-of-bag rows stay unseen. The training rows
themselves get out-of-fold values, so that members do not overrate them (Micci-Barreca, 2001).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.bagging.features.sparse_linear import fit_sparse_linear, predict_sparse_linear
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.parallel import raise_if_cancelled
from manyfit.splits import hash_to_uniform

MAX_ONE_HOT_CATEGORIES = 16  # features with more categories are target-encoded
_FOLD_COUNT = 5
_SMOOTHING_ROWS = 5.0  # the weight of the prior in a category's mean
_MAX_CATEGORY_OUTPUTS, _MAX_TEXT_OUTPUTS = 8, 64  # the most frequent classes


@dataclass(frozen=True)
class TargetEncoding:
    """Appends the supervised features to the dense ones."""

    # feature -> (categories + 1, outputs + 1): the target means, then the category's frequency.
    # The last row is for missing and unseen categories.
    category_tables: dict[int, NDArray[np.float32]]
    text_coefficients: NDArray[np.float32] | None

    def transform(self, features: FeatureTable) -> NDArray:
        """Return the dense features followed by the supervised ones."""
        blocks = [
            table[_get_codes(features.dense[:, feature], len(table) - 1)]
            for feature, table in self.category_tables.items()
        ]
        if self.text_coefficients is not None:
            blocks.append(predict_sparse_linear(features.text, self.text_coefficients))
        return np.hstack([features.dense, *blocks])


def fit_target_encoding(
    features: FeatureTable, dataset: EncodedDataset, categorical: NDArray, seed: int
) -> tuple[TargetEncoding, NDArray]:
    """Return the encoding of text and of the `categorical` features, and the training inputs."""
    assert dataset.groups is not None
    folds = (hash_to_uniform(dataset.groups, seed) * _FOLD_COUNT).astype(np.intp)
    targets, weights = _select_targets(dataset), dataset.row_weights
    tables, blocks, coefficients = {}, [features.dense], None
    for feature in categorical.tolist():
        category_count = int(dataset.category_counts[feature])
        codes = _get_codes(features.dense[:, feature], category_count)
        tables[feature], out_of_fold = _encode_categories(
            codes, category_count + 1, targets[:, :_MAX_CATEGORY_OUTPUTS], weights, folds
        )
        blocks.append(out_of_fold)
    if features.text is not None:
        signed = 2 * targets - 1 if dataset.class_count else targets
        out_of_fold = np.empty(targets.shape, np.float32)
        coefficients = np.zeros((features.text.shape[1] + 1, targets.shape[1]), np.float32)
        for fold in range(_FOLD_COUNT):
            raise_if_cancelled()
            rows = np.flatnonzero(folds != fold)
            fold_coefficients = fit_sparse_linear(
                features.text, signed, rows, is_classification=dataset.class_count > 0, seed=seed
            )
            holdout = features.text[folds == fold]
            out_of_fold[folds == fold] = predict_sparse_linear(holdout, fold_coefficients)
            coefficients += fold_coefficients / _FOLD_COUNT
        blocks.append(out_of_fold)
    return TargetEncoding(tables, coefficients), np.hstack(blocks)


def _select_targets(dataset: EncodedDataset) -> NDArray:
    """Return the standardized target, or indicators of the most frequent classes."""
    y = dataset.y
    if not dataset.class_count:
        return ((y - y.mean()) / (y.std() or 1))[:, None]
    output_count = 1 if dataset.class_count == 2 else _MAX_TEXT_OUTPUTS
    classes = np.argsort(-np.bincount(y), kind="stable")[:output_count]
    return (y[:, None] == classes).astype(np.float32)


def _encode_categories(
    codes: NDArray, code_count: int, targets: NDArray, weights: NDArray, folds: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the table over all rows, and each row's entry in the table without its fold."""
    cells = folds * code_count + codes
    columns = np.column_stack([targets, np.ones(len(codes))]) * (weights / weights.mean())[:, None]
    sums = np.stack(
        [np.bincount(cells, column, _FOLD_COUNT * code_count) for column in columns.T], axis=1
    ).reshape(_FOLD_COUNT, code_count, -1)
    total = sums.sum(axis=0)
    prior = total[:, :-1].sum(axis=0) / len(codes)
    sums = np.concatenate([total - sums, total[None]])
    counts = sums[..., -1:]
    means = (sums[..., :-1] + _SMOOTHING_ROWS * prior) / (counts + _SMOOTHING_ROWS)
    frequencies = np.broadcast_to(np.log1p(total[:, -1:]), counts.shape)
    tables = np.concatenate([means, frequencies], axis=2).astype(np.float32)
    return tables[-1].copy(), tables[folds, codes]


def _get_codes(values: NDArray, missing_code: int) -> NDArray[np.intp]:
    return np.where(np.isnan(values), missing_code, values).astype(np.intp)
