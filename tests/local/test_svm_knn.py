from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from manyfit import InputError, SVMKNNClassifier

X, y = make_blobs(400, 4, centers=5, cluster_std=4, random_state=0)
(TRAIN, TEST), LABELS = np.split(X, [300]), y[:300]


def predict_with_libsvm(query, k, C):
    """Zhang et al.'s steps, with one of scikit-learn's SVCs at each node of the DAG."""
    gamma = 1 / np.mean([np.sum((a - b) ** 2) for a, b in combinations(TRAIN, 2)])
    neighbors = cdist([query], TRAIN)[0].argsort()[:k]
    classes = list(dict.fromkeys(LABELS[neighbors]))
    while len(classes) > 1:
        pair = neighbors[np.isin(LABELS[neighbors], [classes[0], classes[-1]])]
        winner = SVC(C=C, gamma=gamma).fit(TRAIN[pair], LABELS[pair]).predict([query])[0]
        classes.pop(-1 if winner == classes[0] else 0)
    return classes[0]


def test_matches_a_libsvm_dag_on_the_neighbors():
    model = SVMKNNClassifier(metric="sqeuclidean", n_neighbors=25, C=10).fit(TRAIN, LABELS)
    assert model.predict(TEST[:15]).tolist() == [
        predict_with_libsvm(query, 25, 10) for query in TEST[:15]
    ]


def test_outperforms_knn_near_a_linear_boundary():
    points = np.random.default_rng(0).normal(size=(1300, 6))
    labels = points.sum(axis=1) > 2
    train, test = (points[:300], labels[:300]), (points[300:], labels[300:])
    knn_accuracy = KNeighborsClassifier(60).fit(*train).score(*test)
    assert SVMKNNClassifier(n_neighbors=60).fit(*train).score(*test) > knn_accuracy + 0.03


def test_two_stage_form_computes_distances_only_for_the_shortlist():
    pair_counts = []

    def compute_counted_distances(A, B):
        pair_counts.append(len(A) * len(B))
        return cdist(A, B, "sqeuclidean")

    parameters = {"metric": compute_counted_distances, "n_neighbors": 5, "C": 10}
    naive = SVMKNNClassifier(**parameters).fit(TRAIN, LABELS).predict(TEST)
    staged = SVMKNNClassifier(**parameters, shortlist=20, cheap="l1").fit(TRAIN, LABELS)
    pair_counts.clear()
    assert np.mean(staged.predict(TEST) == naive) > 0.95
    assert (
        20 * len(TEST) < sum(pair_counts) < (20 + 5 * 5) * len(TEST)
    )  # unanimous queries stop at 20


def test_n_neighbors_larger_than_the_shortlist_is_rejected():
    with pytest.raises(InputError, match="n_neighbors=9 exceeds shortlist=5"):
        SVMKNNClassifier(n_neighbors=9, shortlist=5).fit(TRAIN, LABELS)
