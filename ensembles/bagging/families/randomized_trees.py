"""Members that are extremely randomized trees (Geurts, Ernst and Wehenkel, 2006)."""

import time
from dataclasses import dataclass

import numpy as np

from manyfit.bagging.families.base import FitRequest
from manyfit.bagging.families.random_splits import grow_tree
from manyfit.bagging.families.tree_ensemble import DecisionTree, TreeEnsemble, TreeFamily
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.target_encoding import MAX_ONE_HOT_CATEGORIES
from manyfit.parallel import raise_if_cancelled

_TREE_COUNT = 24
_MAX_ROWS = 50_000  # per tree
_TARGET_LEAF_COUNT = 8000  # bounds the size of the model file


@dataclass(frozen=True)
class RandomizedTreesFamily(TreeFamily):
    """The mean of deep trees with random thresholds."""

    @property
    def name(self) -> str:
        return "randomized_trees"

    def fit_member(self, request: FitRequest) -> TreeEnsemble:
        train = request.train
        encoding = OneHotEncoding.fit(train, MAX_ONE_HOT_CATEGORIES, impute=False)
        X, y = encoding.transform(train.X, np.float32), train.y
        if train.class_count:
            offset, scale, outputs, values = np.zeros(train.class_count), 1.0, y, np.ones(len(y))
        else:
            offset, scale = np.array([y.mean()]), float(y.std()) or 1.0
            outputs, values = np.zeros(len(y), np.intp), (y - offset) / scale
        weights, row_count = train.row_weights / train.row_weights.mean(), min(len(y), _MAX_ROWS)
        min_split_rows = max(4, 3 * row_count // _TARGET_LEAF_COUNT)
        random, trees = np.random.default_rng(request.seed), list[DecisionTree]()
        while len(trees) < _TREE_COUNT and not (trees and time.time() > request.deadline):
            raise_if_cancelled()
            rows = slice(None) if len(y) == row_count else random.choice(len(y), row_count, False)
            sample = (X[rows], outputs[rows], values[rows], weights[rows])
            trees.append(grow_tree(*sample, min_split_rows, random))
        return TreeEnsemble.from_trees(trees, encoding, offset, scale / len(trees))
