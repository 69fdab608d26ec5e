"""Formatting metrics, their confidence intervals and their differences."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from manyfit.metrics.registry import METRICS
from manyfit.reports.page import format_number

BRIER_NOTE = (
    "The Brier score is summed over the classes, so for two classes it is twice scikit-learn's."
)


class Verdict(Enum):
    """How a model compares with a baseline, by the confidence interval of their difference."""

    BETTER = auto()
    WORSE = auto()
    INCONCLUSIVE = auto()


def get_verdict(key: str, difference: Mapping[str, Any]) -> Verdict:
    """Return the verdict for the metric `key`, given its entry in `confidence.differences`."""
    lower, upper = difference["interval"] or (0, 0)
    if lower <= 0 <= upper:
        return Verdict.INCONCLUSIVE
    return Verdict.BETTER if (lower > 0) == METRICS[key].greater_is_better else Verdict.WORSE


def get_metric_title(key: str) -> str:
    """Return the name of the metric `key`, for the start of a line."""
    label = METRICS[key].label
    return label[0].upper() + label[1:]


def format_metric(key: str, value: float | None) -> str:
    """Format a value of the metric `key`. None and NaN are undefined."""
    if METRICS[key].is_percentage or value is None or value != value:
        return format_percentage(value)
    return format_number(value)


def format_percentage(value: float | None) -> str:
    """Format a fraction. None and NaN are undefined."""
    return "n/a" if value is None or value != value else f"{value:.1%}"


def format_interval(key: str, interval: Sequence[float] | None) -> str:
    """Format a confidence interval of the metric `key`; "" if there is none."""
    return " to ".join(format_metric(key, bound) for bound in interval or ())


def format_estimate(key: str, value: float | None, interval: Sequence[float] | None) -> str:
    """Format `value`, followed by its confidence interval in parentheses on a second line."""
    text = format_metric(key, value)
    return f"{text}\n({format_interval(key, interval)})" if interval else text


def format_comparison(summary: Mapping[str, Any], key: str, baselines: Iterable[str]) -> list[str]:
    """Format the test metric `key`, then each baseline's value and the difference from it."""
    confidence = summary["confidence"]
    cells = [format_estimate(key, summary["test"][key], confidence["test"][key])]
    for name in baselines:
        entry = confidence["differences"][name][key]
        difference = format_estimate(key, entry["difference"], entry["interval"])
        sign = "+" if entry["difference"] > 0 else ""
        cells += [format_metric(key, summary["baselines"][name][key]), sign + difference]
    return cells


def describe_interval(key: str, confidence: Mapping[str, Any]) -> str:
    """Return the interval of the metric `key`, to follow its value in a sentence, if any."""
    interval = format_interval(key, confidence["test"][key])
    return f" ({confidence['level']:.0%} confidence interval {interval})" if interval else ""
