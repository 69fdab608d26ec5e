import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from manyfit.parallel import JoblibExecutor
from manyfit.svm.calibration import CalibrationTargets, fit_calibration
from manyfit.svm.cross_validation import (
    NO_FOLD,
    assign_folds,
    cross_validate_svm,
    sample_search_rows,
)
from manyfit.svm.multiclass import SVMProblem


def test_out_of_fold_scores_match_cross_val_predict():
    X, y = load_iris(return_X_y=True)
    K, folds = rbf_kernel(X), assign_folds(y, np.arange(150), 5, seed=0)
    reference = OneVsRestClassifier(SVC(kernel="precomputed", C=10))
    expected = cross_val_predict(
        reference, K, y, cv=PredefinedSplit(folds), method="decision_function"
    )
    actual = cross_validate_svm(
        K, SVMProblem(y, 3, np.ones(150)), folds, 10, JoblibExecutor(1)
    ).scores
    np.testing.assert_allclose(actual, expected, atol=0.06)


def test_folds_are_stratified_and_keep_duplicates_together():
    y = np.array([0] * 10 + [1] * 4 + [2, 3, 3])
    hashes = np.array([*range(10), 20, 20, 21, 22, 30, 40, 40])
    folds = assign_folds(y, hashes, 5, seed=1)
    assert np.bincount(folds[:10]).tolist() == [2] * 5
    assert folds[10] == folds[11] and len(set(folds[10:14])) == 3
    assert (folds[14:] == NO_FOLD).all()


def test_search_sample_keeps_a_rare_class():
    y = np.array([0] * 50_000 + [1] * 12)
    counts = np.bincount(y[sample_search_rows(y)])
    assert counts[1] == 12 and 1900 < counts.sum() <= 2000


def test_calibration_recovers_the_true_slope():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 3))
    y = rng.multinomial(1, softmax(2.5 * scores, axis=1)).argmax(axis=1)
    assert (
        abs(
            fit_calibration(scores, CalibrationTargets.from_labels(y, 3, np.ones(5000))).slope - 2.5
        )
        < 0.15
    )


def test_uninformative_scores_calibrate_to_the_class_prior():
    rng = np.random.default_rng(0)
    scores, y = rng.normal(size=(2000, 2)), (np.arange(2000) < 200).astype(int)
    calibration = fit_calibration(scores, CalibrationTargets.from_labels(y, 2, np.ones(2000)))
    np.testing.assert_allclose(calibration.compute_probabilities(scores)[:, 1], 0.1, atol=0.04)
