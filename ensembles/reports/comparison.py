"""The report of `manyfit compare`: the accuracy of each method, and the uncertainty."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from manyfit.comparison.methods import METHODS, SINGLE_DESCRIPTOR_METHODS
from manyfit.comparison.trials import TrialResult
from manyfit.metrics import MetricAccumulator
from manyfit.metrics.bootstrap import summarize_confidence
from manyfit.multiview.collection import Collection
from manyfit.reports.boosting_page import DECOMPOSITION_LABELS, DECOMPOSITION_METHOD
from manyfit.reports.metric_text import (
    BRIER_NOTE,
    describe_interval,
    format_comparison,
    get_metric_title,
)
from manyfit.reports.page import Chart, Page, Report, Section, Series, Table, format_cell

type JsonObject = Mapping[str, Any]  # the summary, or a part of it


class Significance(Enum):
    """A method's test accuracy relative to the saved method's. The values are report text."""

    HIGHER = "significantly higher"
    NOT_SIGNIFICANT = "not significantly different"
    LOWER = "significantly lower"


def build_comparison_report(
    summary: dict[str, Any], saved: TrialResult, train: Collection, test: Collection
) -> Report:
    """Return the report of `summary`. `saved`, `train` and `test` are those of the first split."""
    assert saved.probabilities is not None
    accumulator = MetricAccumulator.from_outputs(
        saved.probabilities, test.labels, saved.classes, groups=test.item_hashes
    )
    summary = summary | {"confidence": summarize_confidence(accumulator, {})}
    winner = summary["winner"]
    methods = dict(sorted(summary["methods"].items(), key=lambda item: -item[1]["accuracy"]))
    key_metrics = {
        "Saved method": winner,
        "Test accuracy": _format_accuracy(methods[winner]),
        "Methods": str(len(methods)),
        "Splits": str(len(summary["splits"])),
    }
    sections = [
        _build_methods_section(methods, winner),
        _build_metrics_section(summary),
        _build_descriptors_section(summary["descriptors"]),
        _build_hyperparameters_section(methods),
        *([_build_decomposition_section(summary)] if "decomposition" in summary else []),
        _build_data_section(summary, methods, train),
    ]
    conclusions = [*_describe_results(summary, methods), *train.notes]
    warnings = list(dict.fromkeys([*train.warnings, *test.warnings]))
    title = f"Method comparison on {train.name}"
    return Report(summary, Page(title, conclusions, sections, key_metrics, warnings))


def _format_accuracy(result: JsonObject) -> str:
    text = f"{result['accuracy']:.1%}"
    return f"{text} ± {100 * result['std']:.1f}" if len(result["accuracies"]) > 1 else text


def _get_significance(result: JsonObject) -> Significance:
    difference = result["from_winner"]
    if difference["noise"]:
        return Significance.NOT_SIGNIFICANT
    return Significance.HIGHER if difference["difference"] > 0 else Significance.LOWER


def _describe_results(summary: JsonObject, methods: JsonObject) -> list[str]:
    winner, split_count = summary["winner"], len(summary["splits"])
    if (fold_accuracy := methods[winner]["fold_accuracy"]) is not None:
        reason = f"which has the highest cross-validated accuracy ({fold_accuracy:.1%})"
    elif len(methods) > 1:
        reason = "without cross-validation, because no class has two distinct training items"
    else:
        reason = "the only method that was evaluated"
    accuracy = _format_accuracy(methods[winner])
    interval = describe_interval("accuracy", summary["confidence"])
    sentences = [
        f"Saved {winner}, {reason}.",
        f"Its test accuracy is {accuracy} over {split_count} splits. The saved model is that of "
        f"the first split, with {summary['test']['accuracy']:.1%}{interval}."
        if split_count > 1
        else f"Its test accuracy is {accuracy}{interval}, on one split.",
    ]
    for significance in Significance:
        if entries := [
            f"{name} {result['accuracy']:.1%}"
            for name, result in methods.items()
            if name != winner and _get_significance(result) is significance
        ]:
            sentences.append(f"{significance.value.capitalize()}: {', '.join(entries)}.")
    return sentences


def _build_methods_section(methods: JsonObject, winner: str) -> Section:
    rows, differences, half_widths = [], [], []
    for name, result in methods.items():
        difference, lower, upper = (
            100 * result["from_winner"][key] for key in ("difference", "lower", "upper")
        )
        differences.append(difference)
        half_widths.append(0.0 if name == winner else (upper - lower) / 2)
        comparison = [
            f"{difference:+.1f}",
            f"{lower:+.1f} to {upper:+.1f}",
            _get_significance(result).value,
        ]
        rows.append(
            [
                name,
                _format_accuracy(result),
                *([None, None, "saved"] if name == winner else comparison),
                None if result["fold_accuracy"] is None else f"{result['fold_accuracy']:.1%}",
                f"{result['fit_seconds']:.3f}",
                f"{result['predict_seconds']:.3f}",
            ]
        )
    columns = ["Method", "Test accuracy", f"Difference from {winner}", "95% interval", "Result"]
    table = Table(
        [*columns, "Cross-validated accuracy", "Fit (s)", "Predict (s)"],
        rows,
        "Differences and ± (the standard deviation over splits) are in percentage points. Times "
        "are medians on one core, with precomputed distances; fitting includes hyperparameter "
        "selection.",
        artifact="methods",
    )
    explanation = (
        "All methods use the same splits, so the differences are paired. A difference is "
        "significant if its interval excludes 0. The intervals account for the overlap between "
        "splits, and are not corrected for multiple comparisons."
    )
    accuracies = [_build_accuracy_series("Accuracy", methods.values())]
    paired = [
        Series("Difference", differences, "points", half_widths),
        Series("No difference", [0.0] * len(methods), "dashed"),
    ]
    title = f"Difference from {winner}, with 95% interval"
    charts = [
        Chart("Test accuracy", list(methods), accuracies, y_label="Percent"),
        Chart(title, list(methods), paired, y_label="Percentage points"),
    ]
    return Section("Methods", [table, explanation, *charts])


def _build_metrics_section(summary: JsonObject) -> Section:
    rows = [
        [get_metric_title(key), *format_comparison(summary, key, ())] for key in summary["test"]
    ]
    caption = (
        f"On the first split. In parentheses, {summary['confidence']['level']:.0%} confidence "
        f"intervals from a bootstrap of the test items. {BRIER_NOTE}"
    )
    return Section("The saved model", [Table(["Metric", summary["winner"]], rows, caption)])


def _build_accuracy_series(label: str, results: Iterable[JsonObject]) -> Series:
    means, deviations = zip(*((100 * r["accuracy"], 100 * r["std"]) for r in results), strict=True)
    return Series(label, means, "points", deviations)


def _build_descriptors_section(descriptors: JsonObject) -> Section:
    rows = [
        [name, *(_format_accuracy(results[method]) for method in SINGLE_DESCRIPTOR_METHODS)]
        for name, results in descriptors.items()
    ]
    series = [
        _build_accuracy_series(label, [results[method] for results in descriptors.values()])
        for method, label in SINGLE_DESCRIPTOR_METHODS.items()
    ]
    columns = ["Descriptor", *SINGLE_DESCRIPTOR_METHODS.values()]
    table = Table(columns, rows, "Test accuracy of each descriptor alone.", artifact="descriptors")
    chart = Chart("Test accuracy by descriptor", list(descriptors), series, y_label="Percent")
    return Section("Descriptors", [table, chart])


def _build_hyperparameters_section(methods: JsonObject) -> Section:
    rows = []
    for name, result in methods.items():
        values = dict(result["choices"])
        weights = sorted(values.pop("weights", {}).items(), key=lambda item: -item[1])
        rows.append(
            [
                name,
                METHODS[name].description,
                ", ".join(f"{key} = {format_cell(value)}" for key, value in values.items()),
                ", ".join(f"{key} {weight:.0%}" for key, weight in weights if weight >= 0.005),
            ]
        )
    caption = "Selected on the first split's training items. Each other split selects its own."
    table = Table(["Method", "Description", "Hyperparameters", "Weights"], rows, caption)
    return Section("Hyperparameters", [table])


def _build_decomposition_section(summary: JsonObject) -> Section:
    row = [summary["winner"], *(summary["decomposition"][key] for key in DECOMPOSITION_LABELS)]
    table = Table(["Fold models of", *DECOMPOSITION_LABELS.values()], [row])
    return Section("Bias and variance", [DECOMPOSITION_METHOD, table], in_artifact=False)


def _build_data_section(summary: JsonObject, methods: JsonObject, train: Collection) -> Section:
    counts, class_count = summary["rows"], len(set(train.labels.tolist()))
    description = (
        f"The first split has {counts['train']:,} training items of {class_count:,} classes, and "
        f"{counts['test']:,} test items. Vocabularies, imputation and scaling are fitted on each "
        "split's training items."
    )
    rows = [
        [*split.values(), *(f"{result['accuracies'][index]:.1%}" for result in methods.values())]
        for index, split in enumerate(summary["splits"])
    ]
    columns = ["Seed", "Training items", "Test items", *methods]
    table = Table(columns, rows, "Test accuracy by split", collapsed=True)
    return Section("Data", [description, table], in_artifact=False)
