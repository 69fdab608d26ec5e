import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from manyfit import LocalLearningClassifier
from manyfit.local.knn import NeighborsClassifier

X, y = make_circles(500, noise=0.12, factor=0.5, random_state=0)
TRAIN, TEST = (X[:300], y[:300]), (X[300:], y[300:])


def test_each_query_is_predicted_by_a_fit_on_its_neighbors():
    expected = []
    for query, neighbors in zip(
        TEST[0], NearestNeighbors().fit(TRAIN[0]).kneighbors(TEST[0], 25)[1], strict=True
    ):
        if len(set(y[neighbors])) == 1:
            expected.append(y[neighbors[0]])
        else:
            expected.append(
                LogisticRegression().fit(X[neighbors], y[neighbors]).predict_proba([query])[0, 1]
            )
    model = LocalLearningClassifier(LogisticRegression(), n_neighbors=25).fit(*TRAIN)
    assert model.predict_proba(TEST[0])[:, 1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("estimator", [LogisticRegression(alpha=0.01), None])
def test_local_fits_learn_a_nonlinear_boundary(estimator):
    assert LogisticRegression().fit(*TRAIN).score(*TEST) < 0.6
    assert LocalLearningClassifier(estimator).fit(*TRAIN).score(*TEST) > 0.93


def test_knn_uses_the_mean_normalized_distance():
    views = {"x": [0], "y": [1]}
    model = NeighborsClassifier(views, metric="l1", n_neighbors=5).fit(X[:300] * [1, 1000], y[:300])
    means = np.abs(TRAIN[0][:, None] - TRAIN[0]).sum(axis=(0, 1))
    reference = KNeighborsClassifier(5, weights="distance", p=1).fit(TRAIN[0] / means, TRAIN[1])
    np.testing.assert_allclose(
        model.predict_proba(TEST[0] * [1, 1000]),
        reference.predict_proba(TEST[0] / means),
        atol=1e-3,
    )
