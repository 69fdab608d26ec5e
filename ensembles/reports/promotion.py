"""The promotion gate: whether a scheduled run's model replaces the production model.

The gate fails closed. A candidate must beat a constant prediction, its data must pass checks
against the production run's, and it must not be worse than the production model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import erf

from manyfit.errors import InputError
from manyfit.reports.drift import (
    ColumnProfile,
    ColumnProfiles,
    compare_frequencies,
    compute_standard_error,
    describe_changes,
    has_changed_type,
    profile_columns,
    profile_target,
)
from manyfit.reports.history import CandidateRun, ProductionRun, PromotionDecision, get_test_error
from manyfit.reports.page import format_number
from manyfit.reports.row_matching import CellHashes, match_rows

# The baseline is beaten by a one-sided test at 5%, or by this share of its error. The second rule
# is for heavy-tailed targets, where one row dominates the standard error.
BASELINE_STANDARD_ERRORS, BASELINE_MARGIN = 1.645, 0.2
# A candidate is worse if its error is higher by both this share and this many standard errors.
ERROR_MARGIN, ERROR_STANDARD_ERRORS = 0.05, 2
MIN_COMPARISON_ROWS = 30
MIN_ROW_COUNT_RATIO = 0.8
MAX_MISSING_RATE_INCREASE = 0.2
MAX_TARGET_DISTANCE = 0.25  # Kolmogorov-Smirnov distance, or total variation distance for classes
DISTANCE_STANDARD_ERRORS = 1.95  # the Kolmogorov-Smirnov critical value at 0.1%
MIN_VANISHED_CLASS_ROWS = 10
# With a split by time, each run is tested on another period, and a trend moves the target.
TIME_SPLIT_ERROR_MARGIN, TIME_SPLIT_MAX_TARGET_DISTANCE = 1.0, 0.9
MAX_REASONS = 5


@dataclass(frozen=True)
class _CheckResult:
    is_passed: bool
    description: str


def decide_promotion(
    candidate: CandidateRun,
    summary: dict[str, Any],
    production: ProductionRun | None,
    target_name: str,
) -> PromotionDecision:
    """Decide whether `candidate` replaces `production`.

    Parameters
    ----------
    candidate : CandidateRun
        The new model and its data.
    summary : dict
        The candidate's report summary, of which `test` and `rows` are used.
    production : ProductionRun or None
        The run that `latest` points to. Without one, only the baseline is checked.
    target_name : str
        The name of the target in the profiles.
    """
    is_classification = "mse" not in summary["test"]
    table = candidate.train.to_table(target_name)
    profiles = profile_columns(table.drop(columns=target_name))
    profiles[target_name] = profile_target(table[target_name], is_classification)
    losses = np.asarray(candidate.compute_losses(candidate.model))
    results, column_changes = [_compare_with_baseline(candidate, losses, is_classification)], []
    if production:
        column_changes = describe_changes(production.summary.get("profile", {}), profiles)
        current = summary | {"profile": profiles}
        max_distance = (
            TIME_SPLIT_MAX_TARGET_DISTANCE if candidate.is_refitted else MAX_TARGET_DISTANCE
        )
        problems = _find_data_problems(production.summary, current, target_name, max_distance)
        results += [_CheckResult(False, problem) for problem in problems]
        if not _has_changed_task(production.summary, summary):
            results.append(_compare_with_production(candidate, losses, production, target_name))

    if reasons := [result.description for result in results if not result.is_passed]:
        if len(reasons) > MAX_REASONS:
            reasons[MAX_REASONS:] = [f"{len(reasons) - MAX_REASONS:,} more checks failed"]
        explanation = (
            f"Kept but not promoted to latest: {'; '.join(reasons)}. "
            "`manyfit promote` overrides this decision."
        )
    else:
        explanation = f"Promoted to latest: {'; '.join(result.description for result in results)}."
    return PromotionDecision(not reasons, explanation, profiles, column_changes)


def _compare_with_baseline(
    candidate: CandidateRun, losses: NDArray, is_classification: bool
) -> _CheckResult:
    """Compare with predicting the training mean, or the training class frequencies."""
    train, test = np.asarray(candidate.train.targets), np.asarray(candidate.test.targets)
    if is_classification:
        # The Brier score of the probabilities p for the class y is |p|^2 - 2 p[y] + 1.
        frequencies = pd.Series(train).value_counts(normalize=True)
        true_class = frequencies.reindex(pd.Index(test), fill_value=0).to_numpy()
        baseline_losses = np.square(frequencies).sum() - 2 * true_class + 1
    else:
        baseline_losses = np.square(test.astype(float) - train.astype(float).mean())
    gains = baseline_losses - losses
    margin = min(
        BASELINE_STANDARD_ERRORS * _compute_mean_standard_error(gains, candidate.test.keys),
        BASELINE_MARGIN * baseline_losses.mean(),
    )
    is_passed = bool(gains.mean() > margin)
    return _CheckResult(
        is_passed,
        f"it {'beats' if is_passed else 'does not clearly beat'} the baseline of a constant "
        f"prediction ({_format_errors(losses.mean(), baseline_losses.mean())})",
    )


def _compare_with_production(
    candidate: CandidateRun, losses: NDArray, production: ProductionRun, target_name: str
) -> _CheckResult:
    """Compare on the test rows that neither model trained on, or else with the stored error."""
    keys, name = candidate.test.keys, production.name
    stored_result = _compare_with_stored_error(candidate, losses, production)
    # A refitted production model has seen later rows than the evaluated candidate, so a paired
    # comparison favors it, and is only a second chance.
    if production.model is None or (candidate.is_refitted and stored_result.is_passed):
        return stored_result
    is_unseen = _find_unseen_rows(candidate, production, target_name)
    if is_unseen.sum() < MIN_COMPARISON_ROWS:
        return stored_result
    try:
        previous_losses = np.asarray(candidate.compute_losses(production.model))[is_unseen]
    except InputError as error:
        return _CheckResult(False, f"{name} cannot predict the new rows ({error})")
    losses = losses[is_unseen]
    standard_error = _compute_mean_standard_error(losses - previous_losses, keys[is_unseen])
    basis = f"{name} on {len(losses):,} rows that neither model trained on"
    return _compare_errors(
        losses.mean(), previous_losses.mean(), standard_error, ERROR_MARGIN, basis
    )


def _compare_with_stored_error(
    candidate: CandidateRun, losses: NDArray, production: ProductionRun
) -> _CheckResult:
    if (stored_error := get_test_error(production.summary)) is None:
        return _CheckResult(
            False, f"it cannot be compared with {production.name}, whose report.json is unreadable"
        )
    # The stored error is a mean over other rows. Its relative standard error is taken to be the
    # same, and is applied to the geometric mean of the two errors, so that the variance of a much
    # worse model does not excuse it.
    standard_error = np.sqrt(2) * _compute_mean_standard_error(losses, candidate.test.keys)
    if losses.mean() > stored_error:
        standard_error *= np.sqrt(stored_error / losses.mean())
    margin = TIME_SPLIT_ERROR_MARGIN if candidate.is_refitted else ERROR_MARGIN
    basis = f"{production.name} by its stored test error"
    return _compare_errors(losses.mean(), stored_error, standard_error, margin, basis)


def _compare_errors(
    error: float, previous_error: float, standard_error: float, margin: float, basis: str
) -> _CheckResult:
    tolerance = max(margin * previous_error, ERROR_STANDARD_ERRORS * standard_error)
    is_passed = bool(error - previous_error <= tolerance)
    errors = _format_errors(error, previous_error)
    return _CheckResult(is_passed, f"it is {'not ' * is_passed}worse than {basis} ({errors})")


def _find_unseen_rows(
    candidate: CandidateRun, production: ProductionRun, target_name: str
) -> NDArray[np.bool_]:
    """Return, for each test row, whether it is known that neither model trained on it."""
    train, test = candidate.train, candidate.test
    is_unseen = ~np.isin(test.keys, train.keys)
    if production.train_keys is not None:
        is_unseen &= ~np.isin(test.keys, production.train_keys)
    if production.train_cells is not None and test.features is not None:
        table = pd.concat([test.to_table(target_name), train.to_table(target_name)])
        is_matched = match_rows(production.train_cells, CellHashes.from_table(table))
        return is_unseen & ~is_matched[: len(test.keys)]
    # Without any common key, the rows may be new or may only hash differently.
    if production.train_keys is None or not np.isin(train.keys, production.train_keys).any():
        return np.zeros_like(is_unseen)
    return is_unseen


def _compute_mean_standard_error(values: NDArray, keys: NDArray) -> float:
    """Return the standard error of the mean, treating rows with equal keys as one cluster."""
    cluster_sums = np.bincount(np.unique(keys, return_inverse=True)[1], values - values.mean())
    return float(np.linalg.norm(cluster_sums) / len(values))


def _format_errors(candidate_error: float, other_error: float) -> str:
    return f"squared error {format_number(candidate_error)} against {format_number(other_error)}"


def _has_changed_task(previous: dict[str, Any], current: dict[str, Any]) -> bool:
    return "test" in previous and ("mse" in previous["test"]) != ("mse" in current["test"])


def _find_data_problems(
    previous: dict[str, Any], current: dict[str, Any], target_name: str, max_distance: float
) -> Iterator[str]:
    """Check the task, the row count, the columns and the target of two report summaries."""
    previous_profiles: ColumnProfiles = previous.get("profile", {})
    profiles: ColumnProfiles = current["profile"]
    if _has_changed_task(previous, current):
        yield "the task changed between regression and classification"
    elif target_name in previous_profiles:
        yield from _find_target_problems(
            previous_profiles[target_name], profiles[target_name], max_distance
        )
    previous_count, count = (_count_rows(summary, target_name) for summary in (previous, current))
    if count < MIN_ROW_COUNT_RATIO * previous_count:
        yield f"the row count fell from {previous_count:,} to {count:,}"
    for name, old in previous_profiles.items():
        if (new := profiles.get(name)) is None:
            yield f'the column "{name}" is missing or unusable'
        elif new["empty"] - old["empty"] > MAX_MISSING_RATE_INCREASE and compare_frequencies(
            old["empty"], new["empty"], old, new
        ):
            yield f'the missing rate of "{name}" rose from {old["empty"]:.0%} to {new["empty"]:.0%}'
        elif has_changed_type(old, new):
            yield f'the type of the column "{name}" changed between numeric and text'


def _count_rows(summary: dict[str, Any], target_name: str) -> int:
    if "rows" in summary:
        return int(summary["rows"]["train"] + summary["rows"]["test"])
    return int(summary.get("profile", {}).get(target_name, {}).get("rows", 0))


def _find_target_problems(
    previous: ColumnProfile, current: ColumnProfile, max_distance: float
) -> Iterator[str]:
    standard_error = compute_standard_error(previous, current)
    if "shares" in previous and "shares" in current:
        decreases = []
        for label, frequency in previous["shares"].items():
            decreases.append(max(0, frequency - current["shares"].get(label, 0)))
            expected_count = frequency * current["rows"]
            if label not in current["shares"] and expected_count >= MIN_VANISHED_CLASS_ROWS:
                yield f'the class "{label}" no longer occurs'
        distance = sum(decreases)
        standard_error *= max(1, np.sqrt(len(decreases)) / 2)  # sampling noise grows with classes
    elif "quantiles" in previous and "quantiles" in current:
        quantiles = [profile["quantiles"] for profile in (previous, current)]
        grid = np.concatenate(quantiles)
        old, new = (np.searchsorted(values, grid, "right") / len(values) for values in quantiles)
        distance = np.abs(old - new).max()
    elif "mean" in previous and "mean" in current:  # a run that stored no quantiles
        # The distance between two normal distributions with these means and a common deviation.
        shift = abs(current["mean"] - previous["mean"]) / (previous["deviation"] or np.inf)
        distance = erf(shift / np.sqrt(8))
    else:
        return
    if distance > max(max_distance, DISTANCE_STANDARD_ERRORS * standard_error):
        yield f"the target's distribution shifted (distance {distance:.2f})"
