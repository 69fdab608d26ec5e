import numpy as np
import pytest
from scipy.spatial.distance import cdist

from manyfit import InputError, pairwise_distances
from manyfit.multiview.pairwise import resolve_distance


def compute_chi2(X, Y):
    x, y = np.asarray(X, float)[:, None], np.asarray(Y, float)
    return np.sum((x - y) ** 2 / np.where(x + y > 0, x + y, 1), axis=2)


def compute_intersection(X, Y):
    X, Y = (rows / rows.sum(axis=1, keepdims=True) for rows in (X, Y))
    return 1 - np.minimum(X[:, None], Y).sum(axis=2)


FORMULAS = {
    "chi2": compute_chi2,
    "intersection": compute_intersection,
    "l1": lambda X, Y: cdist(X, Y, "cityblock"),
    "sqeuclidean": lambda X, Y: cdist(X, Y, "sqeuclidean"),
    "euclidean": lambda X, Y: cdist(X, Y),
    "cosine": lambda X, Y: cdist(X, Y, "cosine"),
}


def make_sparse_rows(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((rows, columns)) * (rng.random((rows, columns)) < 0.5)
    values[:, 0] += 0.1
    return values


@pytest.mark.parametrize("metric", FORMULAS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 17, 3), (33, 7, 130)])
def test_metric_matches_its_formula(metric, shape):
    X, Y = make_sparse_rows(shape[0], shape[2]), make_sparse_rows(shape[1], shape[2], seed=1)
    actual = pairwise_distances(X, Y, metric)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, FORMULAS[metric](X, Y), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("metric", FORMULAS)
@pytest.mark.parametrize("shape", [(150, 70), (65, 333)])
def test_one_triangle_gives_the_whole_matrix(metric, shape):
    X = make_sparse_rows(*shape)
    actual = pairwise_distances(X, metric=metric)
    np.testing.assert_allclose(actual, FORMULAS[metric](X, X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-25, 1e-9, 1e9, 1e25])
def test_chi2_is_accurate_at_any_scale(scale):
    X = scale * make_sparse_rows(9, 21)
    np.testing.assert_allclose(pairwise_distances(X), compute_chi2(X, X), rtol=1e-5)


def test_blocks_form_a_symmetric_matrix_for_any_n_jobs():
    X = make_sparse_rows(1000, 4)
    actual = pairwise_distances(X, n_jobs=2)
    np.testing.assert_allclose(actual, compute_chi2(X, X), rtol=1e-4, atol=1e-6)
    assert (actual == actual.T).all() and not actual.diagonal().any()
    assert (actual == pairwise_distances(X, n_jobs=1)).all()


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "l1"])
@pytest.mark.parametrize("columns", [5, 100])
def test_large_offset_does_not_lose_precision(metric, columns):
    X = make_sparse_rows(20, columns)
    actual = pairwise_distances(X + 1e8, metric=metric)
    np.testing.assert_allclose(actual, FORMULAS[metric](X, X), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", [lambda x, y: np.abs(x - y).sum(), FORMULAS["l1"]])
def test_callable_metric_takes_rows_or_blocks(function):
    X, Y = make_sparse_rows(6, 3), make_sparse_rows(4, 3, seed=1)
    for reference in (X, Y):
        actual = pairwise_distances(X, reference, function)
        np.testing.assert_allclose(actual, FORMULAS["l1"](X, reference), rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "Y", "metric", "message"),
    [
        ([[1, 2], [3, -4]], None, "chi2", "row 2, column 2"),
        ([[1, 2]], [[1, 2, 3]], "chi2", "2 columns, but Y has 3"),
        ([[1, 2]], None, "chi", 'did you mean "chi2"'),
        ([[1e30, 0], [0, 0]], None, "sqeuclidean", "too large"),
    ],
)
def test_undefined_distances_are_rejected(X, Y, metric, message):
    with pytest.raises(InputError, match=message):
        pairwise_distances(X, Y, metric)


def test_auto_metric_distinguishes_histograms_from_measurements():
    rng = np.random.default_rng(0)
    unit_scale = rng.normal(size=(50, 4))
    assert resolve_distance("auto", rng.dirichlet(np.ones(8), 50)).name == "chi2"
    assert resolve_distance("auto", unit_scale).name == "sqeuclidean"
    mixed = unit_scale * [1, 1000, 0.01, 0]
    standard = unit_scale[:, :3] / unit_scale[:, :3].std(axis=0)
    actual = resolve_distance("auto", mixed).compute_pairwise(mixed, mixed)
    np.testing.assert_allclose(actual, cdist(standard, standard, "sqeuclidean"), atol=1e-4)
