"""The entries of report.json about the members: their errors, families, bias and variance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.aggregation import BaggingFit, index_families
from manyfit.bagging.evaluation import BaggingEvaluation, get_decomposition_weights

RANDOM_BAG_COUNT, RANDOM_BAG_SIZE = 100, 15  # as in Draper and Baek's Figure 3


def summarize_members(fit: BaggingFit, evaluation: BaggingEvaluation, seed: int) -> dict[str, Any]:
    """Return the entries. `seed` draws the random bags."""
    products = evaluation.error_products / evaluation.total_weight
    growth = _compute_growth(fit, evaluation)
    return {
        "members": _describe_members(fit, evaluation),
        "families": _describe_families(fit, products),
        "decomposition": {
            key: growth[key][-1] for key in ("member_error", "squared_bias", "variance")
        },
        "growth": growth,
        "random_bags": _evaluate_random_bags(products, fit.weights, seed),
        "highest_variance": [
            {
                "test_row": row.row_index + 1,
                "errors": row.errors.tolist(),
                "bag": float(fit.weights @ row.errors),
            }
            for row in evaluation.disagreements
        ],
    }


def _describe_members(fit: BaggingFit, evaluation: BaggingEvaluation) -> list[dict[str, Any]]:
    squared_errors = evaluation.error_products.diagonal() / evaluation.total_weight
    error_rates = evaluation.misclassified_weights / evaluation.total_weight
    return [
        {
            "name": f"member {index}",
            "family": family,
            "weight": float(fit.weights[index]),
            "test_error": float((error_rates if fit.pool.class_count else squared_errors)[index]),
            "squared_error": float(squared_errors[index]),
            "out_of_bag_error": float(fit.oob_errors[index]),
        }
        for index, family in enumerate(fit.family_names)
    ]


def _describe_families(fit: BaggingFit, products: NDArray) -> list[dict[str, Any]]:
    """Return each family's weight, its squared error as a bag of its own, and its variance.

    A family's members deviate from their own mean (within), and that mean deviates from the bag
    (between). Weighted by family, the two add up to the variance of the decomposition.
    """
    weights, families = get_decomposition_weights(fit), []
    for name, indices in index_families(fit.family_names).items():
        family_weight, shares = weights[indices].sum(), np.zeros(len(weights))
        shares[indices] = weights[indices] / family_weight if family_weight else 1 / len(indices)
        error, member_error = shares @ products @ shares, shares @ products.diagonal()
        between = (shares - weights) @ products @ (shares - weights)
        families.append(
            {
                "name": name,
                "members": len(indices),
                "weight": float(family_weight),
                "squared_error": float(error),
                "member_error": float(member_error),
                "within_variance": float(family_weight * max(member_error - error, 0)),
                "between_variance": float(family_weight * max(between, 0)),
            }
        )
    return families


def _compute_growth(fit: BaggingFit, evaluation: BaggingEvaluation) -> dict[str, list[float]]:
    """Return each figure for the first 1, 2, ... members."""
    products = evaluation.error_products / evaluation.total_weight
    weights = np.maximum(get_decomposition_weights(fit), 1e-100)  # the first few may have none
    totals = weights.cumsum()
    member_error = (weights * products.diagonal()).cumsum() / totals
    squared_bias = _compute_prefix_errors(products, weights)
    variance = np.maximum(member_error - squared_bias, 0)
    curves = {
        "member_error": member_error,
        "bag_error": _compute_prefix_errors(products, fit.weights),
        "variance": variance,
        "bias": (weights * evaluation.signed_errors).cumsum() / totals / evaluation.total_weight,
        "bag_variance": variance * np.square(weights).cumsum() / totals**2,
        "squared_bias": squared_bias,
    }
    return {name: curve.tolist() for name, curve in curves.items()}


def _compute_prefix_errors(products: NDArray, weights: NDArray) -> NDArray:
    """Return w'Gw over the first m members, for each m."""
    weights = np.maximum(weights, 1e-100)
    sums = (products * np.outer(weights, weights)).cumsum(axis=0).cumsum(axis=1).diagonal()
    return sums / weights.cumsum() ** 2


def _evaluate_random_bags(products: NDArray, weights: NDArray, seed: int) -> dict[str, Any]:
    members, random = np.flatnonzero(weights), np.random.default_rng(seed)
    size = RANDOM_BAG_SIZE if len(members) >= 2 * RANDOM_BAG_SIZE else max(1, len(members) // 2)
    bags = (random.choice(members, size, replace=False) for _ in range(RANDOM_BAG_COUNT))
    errors = [
        float(_compute_prefix_errors(products[np.ix_(bag, bag)], weights[bag])[-1]) for bag in bags
    ]
    return {"size": size, "errors": errors}
