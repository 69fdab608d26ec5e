import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from manyfit.comparison.data import prepare_split
from manyfit.comparison.evaluation import decompose_method_error, evaluate_split, select_method
from manyfit.flows.jobs.compare import CompareJob
from manyfit.parallel import JoblibExecutor
from manyfit.svm.cross_validation import assign_folds

EXECUTOR = JoblibExecutor(1)
LABELS = np.arange(90) % 3
FEATURES = (np.eye(3)[LABELS] + np.random.default_rng(0).normal(size=(90, 3))) * [1, 100, 0.01]


@pytest.fixture
def directory(tmp_path):
    pd.DataFrame(FEATURES).add_prefix("x").to_csv(tmp_path / "size.csv", index=False)
    pd.DataFrame({"label": LABELS}).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path


def compute_test_distances(train_indices, test_indices, scales):
    return cdist(FEATURES[test_indices] / scales, FEATURES[train_indices] / scales, "sqeuclidean")


def test_each_split_is_standardized_by_its_own_training_items(directory):
    for split in CompareJob(data=directory, repeats=3).read_input():
        scales = FEATURES[split.train_indices].std(axis=0)
        expected = compute_test_distances(split.train_indices, split.test_indices, scales)
        (distances,) = prepare_split(split, EXECUTOR).distances
        np.testing.assert_allclose(distances.test.get(), expected, rtol=1e-4, atol=1e-5)


def test_decomposition_matches_nearest_neighbor_fold_models(directory):
    (split,) = CompareJob(data=directory, repeats=1).read_input()
    data = prepare_split(split, EXECUTOR)
    train, test = split.train_indices, split.test_indices
    folds = assign_folds(LABELS[train], np.arange(len(train)), 5, split.seed)
    distances = compute_test_distances(train, test, FEATURES[train].std(axis=0))
    nearest = [np.where(folds == fold, np.inf, distances).argmin(axis=1) for fold in range(5)]
    votes = np.eye(3)[LABELS[train][nearest]]

    actual = decompose_method_error(data, "nn", EXECUTOR)
    assert actual["variance"] == pytest.approx(votes.var(axis=0).sum(axis=1).mean())
    assert actual["member_error"] == pytest.approx(2 * np.mean(votes.argmax(2) != LABELS[test]))


def test_singleton_classes_give_the_fallback_method_and_no_decomposition(directory):
    (split,) = CompareJob(data=directory, repeats=1, train_per_class=1).read_input()
    data, methods = prepare_split(split, EXECUTOR), ["nn", "mean-kernel"]
    assert select_method(data, methods, EXECUTOR).method == "mean-kernel"
    assert decompose_method_error(data, "mean-kernel", EXECUTOR) is None
    results = evaluate_split(data, methods, "mean-kernel", EXECUTOR).methods
    assert [result.model is not None for result in results.values()] == [False, True]
