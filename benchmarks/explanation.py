"""Shapley contributions of a default bag, beside shap's permutation explainer at equal error.

Both sides explain the same rows of the same bag against the same background. The error is the
distance from the exact Shapley values, relative to their norm. shap gets the fewest permutations,
in steps of 2, that reach manyfit's error; that search is not timed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_friedman2
lazy import shap

from benchmarks.case import Case, Workload
from manyfit import BaggedRegressor

COLUMN_COUNT, TRAIN_ROW_COUNT, MAX_PERMUTATIONS = 8, 2000, 64


@dataclass(frozen=True)
class ExplanationProblem:
    """A fitted bag, some rows, and their exact Shapley values."""

    bag: Any
    X: NDArray
    expected: NDArray

    def compute_error(self, contributions: NDArray) -> float:
        return float(np.linalg.norm(contributions - self.expected) / np.linalg.norm(self.expected))


def create_problem(row_count: int) -> ExplanationProblem:
    """Fit the sum of two Friedman #2 functions, each of four interacting columns."""
    halves = [make_friedman2(TRAIN_ROW_COUNT + row_count, random_state=seed) for seed in (0, 1)]
    X, y = np.hstack([X for X, _ in halves]), sum(y for _, y in halves)
    bag = BaggedRegressor(random_state=0).fit(X[row_count:], y[row_count:])
    expected = [compute_exact_values(bag.predict, row, bag.background_) for row in X[:row_count]]
    return ExplanationProblem(bag, X[:row_count], np.array(expected))


def compute_exact_values(predict: Callable, row: NDArray, background: NDArray) -> NDArray:
    """Enumerate every subset of the columns."""
    subsets, bits = np.arange(2**COLUMN_COUNT), 1 << np.arange(COLUMN_COUNT)
    masks = (subsets[:, None] & bits) > 0
    rows = np.where(masks[:, None], row, background).reshape(-1, COLUMN_COUNT)
    values = predict(rows).reshape(len(subsets), -1).mean(axis=1)
    weights = [1 / COLUMN_COUNT / max(comb(COLUMN_COUNT - 1, size), 1) for size in masks.sum(1)]
    return weights @ (values[subsets[:, None] | bits] - values[:, None])


def explain_with_manyfit(problem: ExplanationProblem) -> float:
    return problem.compute_error(problem.bag.explain(problem.X).to_numpy()[:, 1:])


def explain_with_shap(problem: ExplanationProblem, permutation_count: int) -> float:
    background = problem.bag.background_.astype(np.float64)
    explainer = shap.PermutationExplainer(problem.bag.predict, background, seed=0)
    max_evals = permutation_count * (2 * COLUMN_COUNT + 1)
    return problem.compute_error(explainer(problem.X, max_evals=max_evals, silent=True).values)


def prepare_manyfit(row_count: int) -> Workload:
    problem = create_problem(row_count)
    return lambda: explain_with_manyfit(problem)


def prepare_shap(row_count: int) -> Workload:
    problem, count = create_problem(row_count), 2
    target_error = explain_with_manyfit(problem)
    while count < MAX_PERMUTATIONS and explain_with_shap(problem, count) > target_error:
        count += 2
    return lambda: explain_with_shap(problem, count)


CASES = [
    Case(
        "Shapley contributions at equal error",
        "estimator",
        20,
        prepare_manyfit,
        {"shap PermutationExplainer": prepare_shap},
        goal=10,
    )
]
