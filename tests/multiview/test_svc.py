import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_wine, make_moons
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import BaggedClassifier, InputError, KernelSVC, load, save


def get_expected_failures(model):
    if model.metric == "precomputed":
        return {"check_class_weight_classifiers": "it passes a kernel, which is refused"}
    return {"check_sample_weight_equivalence_on_dense_data": "as SVC: weights are not repeats"}


@parametrize_with_checks(
    [KernelSVC(n_jobs=1), KernelSVC(multi_class="dag", n_jobs=1), KernelSVC(metric="precomputed")],
    expected_failed_checks=get_expected_failures,
)
def test_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[:600:2], y[:600:2], X[1:600:2], y[1:600:2]


def test_one_vs_rest_matches_svc_with_gamma_from_the_mean_distance(digits):
    X, y, X_test, _ = digits
    reference = OneVsRestClassifier(SVC(C=5, gamma=2 / pdist(X, "sqeuclidean").mean())).fit(X, y)
    actual = KernelSVC(5, metric="sqeuclidean").fit(X, y).decision_function(X_test)
    np.testing.assert_allclose(actual, reference.decision_function(X_test), atol=5e-3)


def test_auto_gamma_gives_the_default_svc_on_centered_columns():
    X, y = make_moons(500, noise=0.3, random_state=0)
    X -= X.mean(axis=0)
    actual = KernelSVC(1).fit(X, y).decision_function(X)
    np.testing.assert_allclose(actual, SVC().fit(X, y).decision_function(X), atol=1e-2)


@pytest.mark.parametrize(("strategy", "agreement"), [("ovo", 0.995), ("dag", 0.97)])
def test_pairwise_strategies_match_svc(digits, strategy, agreement):
    X, y, X_test, _ = digits
    model = KernelSVC(5, metric="sqeuclidean", gamma=1e-3, multi_class=strategy).fit(X, y)
    reference = SVC(C=5, gamma=1e-3, break_ties=True).fit(X, y)
    assert np.mean(model.predict(X_test) == reference.predict(X_test)) >= agreement


@pytest.mark.parametrize("noise", [0.1, 0.6])
def test_chunking_converges_to_the_svc_solution(noise):
    X, y = make_moons(3000, noise=noise, random_state=0)
    weights = {0: 1, 1: 3}
    model = KernelSVC(2, metric="sqeuclidean", gamma=1, class_weight=weights).fit(X, y)
    reference = SVC(C=2, gamma=1, class_weight=weights).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X), reference.decision_function(X), atol=2e-2
    )


def test_auto_C_is_large_for_a_clean_boundary_and_small_for_a_noisy_one():
    X, y = make_moons(400, noise=0.05, random_state=0)
    assert KernelSVC(gamma=0.2).fit(X, y).C_ == 100
    X = np.random.default_rng(0).normal(size=(400, 10)) + 0.5 * y[:, None]
    assert KernelSVC().fit(X, y).C_ == 1


def test_sample_weights_that_sum_to_one_do_not_shrink_C(digits):
    X, y, X_test, y_test = digits
    actual = KernelSVC(1).fit(X, y, np.full(len(y), 1 / len(y))).decision_function(X_test)
    np.testing.assert_allclose(actual, KernelSVC(1).fit(X, y).decision_function(X_test), atol=5e-3)
    boosted = AdaBoostClassifier(KernelSVC(), n_estimators=5, random_state=0).fit(X, y)
    assert boosted.score(X_test, y_test) > 0.9


def test_zero_weight_excludes_a_row_from_a_precomputed_fit(digits):
    X, y, X_test, _ = digits
    is_included = np.arange(len(y)) % 4 > 0
    model = KernelSVC(10, metric="precomputed").fit(
        cdist(X, X, "sqeuclidean"), y, is_included * 1.0
    )
    reference = KernelSVC(10, metric="sqeuclidean").fit(X[is_included], y[is_included])
    actual = model.decision_function(cdist(X_test, X, "sqeuclidean"))
    np.testing.assert_allclose(actual, reference.decision_function(X_test), atol=5e-3)


@pytest.mark.parametrize("bag", [BaggingClassifier, BaggedClassifier])
def test_precomputed_distances_can_be_bagged(digits, bag):
    X, y, X_test, y_test = digits
    model = bag(estimator=KernelSVC(10, metric="precomputed"), n_estimators=3, random_state=0)
    model.fit(cdist(X, X, "sqeuclidean"), y)
    assert model.score(cdist(X_test, X, "sqeuclidean"), y_test) > 0.9


def test_cross_validation_slices_both_axes_of_precomputed_distances(digits):
    X, y, *_ = digits
    actual = cross_val_score(KernelSVC(10, metric="precomputed"), cdist(X, X, "cityblock"), y, cv=3)
    np.testing.assert_allclose(actual, cross_val_score(KernelSVC(10, metric="l1"), X, y, cv=3))


@pytest.mark.parametrize(
    ("matrix", "message"), [(np.eye(4), "kernel"), (np.ones((4, 6)), "square")]
)
def test_invalid_precomputed_matrix_is_rejected(matrix, message):
    with pytest.raises(InputError, match=message):
        KernelSVC(metric="precomputed").fit(matrix, [0, 1, 0, 1])


def test_outlier_does_not_flatten_the_kernel(digits):
    X, y, X_test, y_test = digits
    model = KernelSVC(10, metric="sqeuclidean").fit(np.vstack([X, 1e5 * X[:1]]), [*y, 0])
    assert model.score(X_test, y_test) > 0.95


@pytest.mark.parametrize("strategy", ["ovr", "ovo", "dag"])
def test_saved_model_has_identical_decision_function(tmp_path, strategy):
    X, y = load_wine(return_X_y=True)
    model = KernelSVC(multi_class=strategy).fit(X, y)
    save(model, tmp_path / "m")
    assert (load(tmp_path / "m").decision_function(X) == model.decision_function(X)).all()


def test_callable_metric_works_but_cannot_be_saved(tmp_path):
    X, y = make_moons(60, noise=0.1, random_state=0)
    model = KernelSVC(metric=lambda a, b: np.abs(a - b).sum()).fit(X, y)
    assert (model.predict(X) == KernelSVC(metric="l1").fit(X, y).predict(X)).all()
    with pytest.raises(InputError, match="never code"):
        save(model, tmp_path / "m")


def test_kernel_larger_than_memory_is_rejected_with_its_size():
    with pytest.raises(InputError, match=r"2,000,000 training items need 14,90\d\.\d GiB"):
        KernelSVC().fit(np.zeros((2_000_000, 1)), np.arange(2_000_000) % 2)
