"""The behavior that all methods of combining descriptors share."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import (
    LocalKernelClassifier,
    LocalLearningClassifier,
    MKLClassifier,
    RankedNeighborsClassifier,
    SVMKNNClassifier,
    load,
    save,
)
from manyfit.comparison.methods import METHODS
from manyfit.comparison.plain import PlainKernelClassifier
from manyfit.local.knn import NeighborsClassifier

VIEWS = {"a": slice(0, 3), "b": slice(3, 6)}
ESTIMATORS = [
    MKLClassifier(n_jobs=1),
    LocalLearningClassifier(n_neighbors=15, n_jobs=1),
    SVMKNNClassifier(n_jobs=1),
    SVMKNNClassifier(shortlist=30, n_jobs=1),
    LocalKernelClassifier(n_jobs=1),
    RankedNeighborsClassifier(n_jobs=1),
]


def make_dataset(rows, seed):
    random, y = np.random.default_rng(seed), np.arange(rows) % 3
    return np.tile(2 * np.eye(3)[y], 2) + random.normal(size=(rows, 6)), np.array(list("xyz"))[y]


@parametrize_with_checks(ESTIMATORS)
def test_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_method_is_accurate_and_survives_serialization(method, tmp_path):
    (X, y), (X_test, y_test) = make_dataset(90, 0), make_dataset(300, 1)
    model = METHODS[method].create_estimator(seed=0).set_params(views=VIEWS).fit(X, y)
    assert model.score(X_test, y_test) > 0.8  # at best 0.87 on one view, and 0.96 on both
    save(model, tmp_path / "model.manyfit")
    loaded = load(tmp_path / "model.manyfit")
    np.testing.assert_array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))


@pytest.mark.parametrize("method", METHODS)
def test_method_accepts_a_singleton_class(method):
    X, y = make_dataset(31, 0)
    X[0], y[0] = 9, "w"
    model = METHODS[method].create_estimator(seed=0).set_params(views=VIEWS).fit(X, y)
    assert model.classes_.tolist() == list("wxyz")
    assert model.score(*make_dataset(300, 1)) > 0.75


def make_view_specific_classes(rows, seed):
    """Classes 0 and 1 differ in view a alone, 2 and 3 in view b alone; the other view is noise."""
    random, y = np.random.default_rng(seed), np.arange(rows) % 4
    X = random.normal(0, 3, (rows, 2, 8))
    X[np.arange(rows), y // 2] = random.normal(0, 0.25, (rows, 8)) + 0.25 * (y % 2)[:, None]
    return (X + 2 * (y // 2)[:, None, None]).reshape(rows, -1), y


@pytest.mark.parametrize(
    ("classifier", "baseline"),
    [
        (LocalKernelClassifier, PlainKernelClassifier),
        (RankedNeighborsClassifier, NeighborsClassifier),
    ],
)
def test_local_weights_favor_the_discriminative_descriptor(classifier, baseline):
    views = {"a": slice(0, 8), "b": slice(8, 16)}
    (X, y), (X_test, y_test) = (
        make_view_specific_classes(160, 0),
        make_view_specific_classes(800, 1),
    )
    model = classifier(views=views).fit(X, y)
    assert model.weights_[y < 2, 0].mean() > 0.7 < model.weights_[y >= 2, 1].mean()
    assert (
        model.score(X_test, y_test) > baseline(views=views).fit(X, y).score(X_test, y_test) + 0.05
    )
