import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import LinearSVC

from manyfit import BoostedSVMClassifier, InputError, load, save
from manyfit.boosting import solvers
from manyfit.boosting.members import MemberExclusion
from manyfit.boosting.solvers import resolve_solver
from manyfit.multiview import low_rank, memory
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.low_rank import LowRankKernel, sample_centers
from manyfit.multiview.pairwise import METRIC_FUNCTIONS, Metric
from manyfit.parallel import JoblibExecutor
from manyfit.svm import nystroem
from manyfit.svm.cross_validation import NO_FOLD
from manyfit.svm.multiclass import SVMProblem
from tests.boosting.test_classifier import RULES, VIEWS, make_dataset

(X, y), (X_test, y_test) = make_dataset(900, 0), make_dataset(2000, 1)
EXECUTOR = JoblibExecutor(1)


def create_model(views=VIEWS, **parameters):
    return BoostedSVMClassifier(views, solver="nystroem", n_centers=60, **parameters)


def create_kernel():
    descriptor = Descriptor("all", X, Metric("sqeuclidean"))
    return LowRankKernel.from_descriptor(descriptor, np.arange(40), EXECUTOR)


@pytest.mark.parametrize("class_count", [2, 4])
def test_each_fold_model_matches_liblinear_on_the_nystroem_features(class_count, monkeypatch):
    monkeypatch.setattr(nystroem, "_TOL", 0)
    labels, folds = y % class_count, np.arange(900) % 3
    folds[:5] = NO_FOLD
    weights, kernel = np.random.default_rng(0).uniform(0.5, 1.5, 900), create_kernel()
    result = kernel.cross_validate(SVMProblem(labels, class_count, weights), folds, 2.0, EXECUTOR)

    values = np.exp(-kernel.views[0].gamma * cdist(X, X[:40], "sqeuclidean"))
    centering = np.eye(40) - 1 / 40
    eigenvalues, eigenvectors = np.linalg.eigh(centering @ values[:40] @ centering)
    features = values @ eigenvectors[:, 1:] / np.sqrt(eigenvalues[1:])
    features -= features.mean(axis=0)
    holdout_scores = np.empty((900, class_count))
    for fold, svm in enumerate([*result.fold_models, result.svm]):
        reference = LinearSVC(C=1, intercept_scaling=30, tol=1e-8, dual=False)  # C without the 1/2
        reference.fit(features[folds != fold], labels[folds != fold], weights[folds != fold])
        expected = reference.decision_function(features).reshape(900, -1)
        scores = svm.compute_scores(values)
        np.testing.assert_allclose(scores[:, -expected.shape[1] :], expected, atol=0.01)
        holdout_scores[folds == fold] = scores[folds == fold]
    np.testing.assert_allclose(result.scores, holdout_scores[5:], atol=1e-3)


def test_warm_start_reaches_the_solution_of_a_cold_start_with_a_rare_class(monkeypatch):
    features, labels = make_dataset(8000, 2)
    is_kept = (labels > 0) | (np.arange(8000) < 200)
    features, labels = features[is_kept], labels[is_kept]
    descriptor = Descriptor("all", features, Metric("sqeuclidean"))
    kernel = LowRankKernel.from_descriptor(descriptor, np.arange(40), EXECUTOR)
    problem, folds = SVMProblem(labels, 4, np.ones(len(labels))), np.arange(len(labels)) % 5

    def compute_class_losses():
        scores = kernel.cross_validate(problem, folds, 1.0, EXECUTOR).scores
        return np.square(np.maximum(1 - problem.encode_signs().T * scores, 0)).sum(axis=0)

    actual = compute_class_losses()
    monkeypatch.setattr(low_rank, "_MIN_ROWS_PER_CENTER", np.inf)
    monkeypatch.setattr(nystroem, "_TOL", 0)
    np.testing.assert_allclose(actual, compute_class_losses(), rtol=0.03)


@pytest.mark.parametrize("rule", RULES)
def test_accuracy_is_close_to_that_of_the_exact_solver(rule):
    exact = BoostedSVMClassifier(VIEWS, rule=rule, n_estimators=4).fit(X, y)
    model = create_model(rule=rule, n_estimators=4).fit(X, y)
    assert (exact.solver_, model.solver_) == ("exact", "nystroem")
    assert model.score(X_test, y_test) > exact.score(X_test, y_test) - 0.01


@pytest.mark.parametrize(
    "metric",
    [
        *METRIC_FUNCTIONS,
        Metric("sqeuclidean", linear=True),
        lambda A, B: cdist(A, B, "chebyshev"),  # its kernel is indefinite
    ],
)
def test_every_distance_is_supported(metric):
    features, test_features = np.maximum(X + 4, 0), np.maximum(X_test + 4, 0)
    exact = BoostedSVMClassifier(metric=metric, C=1).fit(features, y)
    model = create_model(None, metric=metric, C=1).fit(features, y)
    assert model.score(test_features, y_test) > exact.score(test_features, y_test) - 0.02


def test_precomputed_distances_give_the_model_of_their_metric():
    weights = np.arange(900) % 7 > 0  # so that row indices and column indices differ
    expected = create_model(None, metric="l1").fit(X, y, weights).predict_proba(X_test)
    model = create_model(None, metric="precomputed").fit(cdist(X, X, "cityblock"), y, weights)
    actual = model.predict_proba(cdist(X_test, X, "cityblock"))
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_result_depends_on_neither_threads_nor_stored_blocks(monkeypatch):
    expected = create_model(n_jobs=1).fit(X, y).predict_proba(X_test)
    monkeypatch.setattr(low_rank, "get_memory_limit", lambda: 0)  # every pass recomputes them
    np.testing.assert_array_equal(create_model(n_jobs=2).fit(X, y).predict_proba(X_test), expected)


def test_out_of_fold_accuracy_is_at_chance_on_shuffled_labels():
    model = BoostedSVMClassifier(solver="nystroem", n_centers=400, C=100)
    labels = np.random.default_rng(0).permutation(y)
    assert model.fit(X, labels).members_[0].accuracy == pytest.approx(0.25, abs=0.045)


def test_constant_and_duplicate_descriptors_are_excluded():
    views = {"a": slice(0, 4), "copy": slice(0, 4), "constant": [12]}
    model = create_model(views).fit(np.column_stack([X, np.ones(900)]), y)
    reasons = [member.exclusion_reason for member in model.members_[:3]]
    assert reasons == [None, MemberExclusion.DUPLICATE, MemberExclusion.UNINFORMATIVE]


def test_model_without_folds_separates_its_training_rows():
    model = create_model().fit(X[:4], y[:4])
    np.testing.assert_array_equal(model.predict(X[:4]), y[:4])


def test_saved_model_has_only_the_centers(tmp_path):
    model = create_model().fit(X, y)
    save(model, tmp_path / "model.manyfit")
    loaded = load(tmp_path / "model.manyfit")
    assert [view.rows.shape for view in loaded.views_] == [(60, 4)] * 3
    assert (loaded.solver_, loaded.n_centers) == ("nystroem", 60)
    np.testing.assert_array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))


def test_centers_are_allocated_by_the_square_root_of_the_class_size():
    labels = np.repeat([0, 1, 2], [10_000, 100, 1])
    centers = sample_centers(labels, 111, seed=0)
    assert np.bincount(labels[np.unique(centers)]).tolist() == [100, 10, 1]


def test_auto_switches_by_size_and_by_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2**33)
    assert resolve_solver("auto", solvers.MAX_EXACT_ITEMS, 1, 2) == "exact"
    assert resolve_solver("auto", solvers.MAX_EXACT_ITEMS + 1, 1, 2) == "nystroem"
    assert resolve_solver("auto", solvers.MAX_EXACT_ITEMS, 9, 2) == "nystroem"
    assert resolve_solver("exact", 30_000, 1, 2) == "exact"
    # 7.5 GiB are available, and 4 n (n + 20) bytes are needed.
    with pytest.raises(InputError, match=r'solver "nystroem", or train on at most 44,859 items'):
        resolve_solver("exact", 10**6, 1, 2)
