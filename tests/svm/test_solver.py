import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from manyfit.parallel import JobCancelled, JoblibExecutor, is_cancelled
from manyfit.svm.multiclass import MulticlassStrategy, OneVsOneSVM, SVMProblem, fit_multiclass_svm
from manyfit.svm.solver import encode_one_vs_rest, solve_dual


def make_noisy_problem(rows, classes=2):
    X, y = make_classification(
        rows, 6, n_informative=4, n_classes=classes, flip_y=0.1, random_state=0
    )
    return rbf_kernel(X, gamma=0.1), y


def compute_libsvm_scores(K, y, C, weights=None):
    return SVC(kernel="precomputed", C=C, tol=1e-6).fit(K, y, weights).decision_function(K)


def test_two_points_match_the_analytic_solution():
    # x = -1 and 1 under the linear kernel: w = 1 = 2 alpha, and b = 0.
    solution = solve_dual(np.array([[1, -1], [-1, 1]]), np.array([[-1, 1]]), 10)
    np.testing.assert_allclose(solution.coef, [[-0.5, 0.5]])
    np.testing.assert_allclose(solution.scores, [[-1, 1]])


@pytest.mark.parametrize(("rows", "C"), [(17, 0.01), (100, 1), (203, 100), (900, 100)])
def test_decision_values_match_libsvm(rows, C):
    K, y = make_noisy_problem(rows)
    weights = np.random.default_rng(0).uniform(0.5, 2, rows)
    solution = solve_dual(K, encode_one_vs_rest(y, 2), C * weights, tol=1e-4)
    np.testing.assert_allclose(
        solution.scores[0], compute_libsvm_scores(K, y, C, weights), atol=5e-3
    )
    np.testing.assert_allclose(
        solution.scores[0], K @ solution.coef[0] + solution.intercept, atol=2e-3
    )


def test_zero_weight_row_is_scored_like_a_test_row():
    K, y = make_noisy_problem(120)
    is_train = np.arange(120) % 3 > 0
    expected = SVC(kernel="precomputed", C=3).fit(K[is_train][:, is_train], y[is_train])
    scores = solve_dual(K, encode_one_vs_rest(y, 2), 3.0 * is_train).scores[0]
    np.testing.assert_allclose(scores, expected.decision_function(K[:, is_train]), atol=5e-3)


def test_warm_start_converges_to_the_same_optimum():
    K, y = make_noisy_problem(150)
    initial_coef = np.random.default_rng(0).normal(0, 5, (1, 150))
    solution = solve_dual(K, encode_one_vs_rest(y, 2), 2, initial_coef, tol=1e-4)
    np.testing.assert_allclose(solution.scores[0], compute_libsvm_scores(K, y, 2), atol=2e-3)


def test_duplicates_with_opposite_labels_reach_their_bounds():
    solution = solve_dual(np.ones((2, 2)), np.array([[1, -1]]), 1e4)
    np.testing.assert_allclose(solution.coef, [[1e4, -1e4]])


def test_single_class_problem_predicts_that_class():
    assert solve_dual(np.eye(3), np.array([[1, 1, 1], [-1, -1, -1]]), 1).intercept.tolist() == [
        1,
        -1,
    ]


@pytest.mark.parametrize(("rows", "classes"), [(200, 4), (3010, 3)])
def test_one_vs_one_margins_match_svc(rows, classes):
    K, y = make_noisy_problem(rows, classes)
    svm = fit_multiclass_svm(
        K,
        SVMProblem(y, classes, np.ones(rows)),
        1,
        MulticlassStrategy.ONE_VS_ONE,
        JoblibExecutor(2),
    )
    expected = SVC(kernel="precomputed", decision_function_shape="ovo").fit(K, y)
    actual = svm.compute_margins(K[:50]).T
    np.testing.assert_allclose(actual, expected.decision_function(K[:50]), atol=1e-2)


def test_dag_eliminates_the_loser_of_first_against_last():
    # 2 beats 0, and then 1 beats 2; the SVM of 0 against 1 is not evaluated.
    margins = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0.0]])
    svm = OneVsOneSVM(np.zeros((3, 3)), margins, np.arange(3), uses_dag=True)
    assert svm.compute_scores(np.ones((1, 3))).tolist() == [[0, 2, 1]]


def test_cancellation_stops_the_solver():
    token = is_cancelled.set(lambda: True)
    with pytest.raises(JobCancelled):
        solve_dual(np.eye(2), np.array([[1, -1]]), 1)
    is_cancelled.reset(token)
