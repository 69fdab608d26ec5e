"""One-vs-rest SVMs whose probabilities are calibrated on out-of-fold scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import Executor
from manyfit.svm.calibration import Calibration, center_scores, fit_calibration
from manyfit.svm.cross_validation import (
    CrossValidationResult,
    KernelMatrix,
    build_holdout_targets,
    cross_validate_svm,
    refit_svm,
)
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem


@dataclass(frozen=True)
class CalibratedSVM:
    """One-vs-rest SVMs on one kernel, with their calibration and out-of-fold metrics."""

    C: float
    svm: OneVsRestSVM
    calibration: Calibration
    accuracy: float  # NaN if no row could be held out
    log_loss: float  # likewise

    def compute_probabilities(self, kernel: NDArray) -> NDArray:
        """Return probabilities (items, classes) from `kernel` (items, training rows)."""
        return self.calibration.compute_probabilities(self.svm.compute_scores(kernel))


def fit_calibrated_svm(
    kernel: KernelMatrix, problem: SVMProblem, folds: NDArray, C: float | None, executor: Executor
) -> tuple[CalibratedSVM, CrossValidationResult]:
    """Cross-validate, calibrate, and refit on all rows. If `C` is None, the folds select it."""
    result = cross_validate_svm(kernel, problem, folds, C, executor)
    svm = refit_svm(kernel, problem, result, executor)
    return calibrate_svm(svm, result, problem, folds), result


def calibrate_svm(
    svm: OneVsRestSVM, result: CrossValidationResult, problem: SVMProblem, folds: NDArray
) -> CalibratedSVM:
    """Calibrate `svm` on the out-of-fold scores of `result`."""
    calibration = Calibration(1.0, np.zeros(problem.class_count))
    accuracy = log_loss = np.nan
    if result.fold_models:
        targets = build_holdout_targets(problem, folds)
        calibration = fit_calibration(result.scores, targets)
        probabilities = calibration.compute_probabilities(center_scores(result.scores))
        accuracy = targets.compute_accuracy(probabilities)
        log_loss = targets.compute_log_loss(probabilities)
    return CalibratedSVM(result.C, svm, calibration, accuracy, log_loss)
