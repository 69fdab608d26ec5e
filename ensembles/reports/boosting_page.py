"""The page of a boosting job: its summary as text, tables and charts."""

from collections.abc import Sequence
from math import isnan
from typing import Any

from manyfit.reports.metric_text import (
    BRIER_NOTE,
    Verdict,
    describe_interval,
    format_comparison,
    get_metric_title,
    get_verdict,
)
from manyfit.reports.page import Block, Chart, Gallery, Page, Picture, Section, Series, Table

type BoostingSummary = dict[str, Any]

DECOMPOSITION_LABELS = {
    "member_error": "Brier score",
    "squared_bias": "Squared bias",
    "variance": "Variance",
}
DECOMPOSITION_METHOD = (
    "Each model was also fitted without each fold of the training items. The mean test Brier score "
    "of these fold models equals squared bias plus variance. The squared bias includes label "
    "noise. The fold models share most of their training items, so this underestimates the "
    "variance over independent training sets."
)
_ENSEMBLE_LABEL = "Boosted ensemble"
_RULE_LABELS = {"confidence": "Confidence-rated boosting", "discrete": "Discrete AdaBoost (SAMME)"}


def build_boosting_page(summary: BoostingSummary, thumbnails: Sequence[str]) -> Page:
    """Return the page. `thumbnails` show the listed errors, if the items are images."""
    sections = [
        Section("Baselines", _build_baseline_blocks(summary)),
        Section("Members", _build_member_blocks(summary)),
        Section("Boosting rounds", _build_round_blocks(summary)),
        Section("Bias and variance", _build_decomposition_blocks(summary)),
        Section("Most confused classes", _build_confusion_blocks(summary)),
        Section(
            "Most confident errors", _build_error_blocks(summary, thumbnails), in_artifact=False
        ),
        Section("Calibration", _build_calibration_blocks(summary), in_artifact=False),
    ]
    baselines = summary["baselines"]
    key_metrics = {
        "Test accuracy": _format_percent(summary["test"]["accuracy"]),
        "Best single descriptor": _format_percent(baselines["best_single"]["accuracy"]),
        "Mean kernel": _format_percent(baselines["mean_kernel"]["accuracy"]),
        "Brier score": f"{summary['test']['brier']:.3f}",
    }
    return Page(
        f"Boosted SVMs for {summary['data']}",
        [_describe_accuracy(summary), _describe_weights(summary), *summary["notes"]],
        [section for section in sections if section.blocks],
        key_metrics,
        summary["warnings"],
    )


def _format_percent(fraction: float) -> str:
    return "" if isnan(fraction) else f"{fraction:.1%}"


def _describe_accuracy(summary: BoostingSummary) -> str:
    accuracy, confidence = summary["test"]["accuracy"], summary["confidence"]
    text = (
        f"On {summary['rows']['test']:,} test items of {len(summary['classes']):,} classes, the "
        f"ensemble's accuracy is {accuracy:.1%}{describe_interval('accuracy', confidence)}"
    )
    if len(summary["members"]) == 1:
        return f"{text}. There is only one descriptor, so nothing was combined."
    labels = {
        "best_single": f"the best single descriptor ({summary['best_single_descriptor']})",
        "mean_kernel": "the mean kernel",
    }
    baselines = {label: summary["baselines"][key]["accuracy"] for key, label in labels.items()}
    text += f"; {' and '.join(f'{label} has {value:.1%}' for label, value in baselines.items())}."
    best = max(baselines, key=baselines.__getitem__)
    if (difference := 100 * (baselines[best] - accuracy)) > 0:
        text += f" Here {best} is more accurate than boosting, by {difference:.2g} points."
    if inconclusive := [
        label
        for key, label in labels.items()
        if get_verdict("accuracy", confidence["differences"][key]["accuracy"])
        == Verdict.INCONCLUSIVE
    ]:
        text += f" The difference from {' and from '.join(inconclusive)} is not significant."
    return text


def _describe_weights(summary: BoostingSummary) -> str:
    members = sorted(summary["members"], key=lambda member: -member["weight"])
    weights = [f"{m['name']} {m['weight']:.0%}" for m in members if m["weight"] >= 0.005]
    text = f"Weights: {', '.join(weights)}."
    descriptors = [member for member in members if "metric" in member]
    if excluded := [f"{m['name']} ({m['left_out']})" for m in descriptors if m["left_out"]]:
        text += f" Excluded: {', '.join(excluded)}."
    return text


def _build_baseline_blocks(summary: BoostingSummary) -> list[Block]:
    labels = {
        "best_single": f"Best single descriptor: {summary['best_single_descriptor']}",
        "mean_kernel": "One SVM on the mean kernel",
    }
    rows = [
        [get_metric_title(key), *format_comparison(summary, key, labels)] for key in summary["test"]
    ]
    columns = ["Metric", _ENSEMBLE_LABEL]
    for name, label in labels.items():
        columns += [label, f"Ensemble minus {name.replace('_', ' ')}"]
    caption = (
        f"Trained on {summary['rows']['train']:,} items. The best single descriptor was selected "
        "by cross-validation on the training items. In parentheses, "
        f"{summary['confidence']['level']:.0%} confidence intervals from a paired bootstrap of the "
        f"test items. {BRIER_NOTE}"
    )
    return [Table(columns, rows, caption)]


def _build_member_blocks(summary: BoostingSummary) -> list[Block]:
    members = summary["members"]
    has_exclusions = any(member["left_out"] for member in members)
    columns = ["Member", "Weight", "Test accuracy", "Out-of-fold accuracy", "Distance", "C"]
    rows = [
        [
            member["name"],
            member["weight"],
            _format_percent(member["accuracy"]),
            _format_percent(member["fold_accuracy"]),
            member.get("metric") or f"mean of {len(member['descriptors'])} kernels",
            member["C"],
            *([member["left_out"]] if has_exclusions else []),
        ]
        for member in members
    ]
    columns += ["Excluded"] if has_exclusions else []
    caption = "Each member alone. A descriptor of weight 0 may still be part of the mean kernel."
    names = [member["name"] for member in members]
    weights = Series("Weight", [member["weight"] for member in members], "bars")
    accuracies = Series(
        "Accuracy", [100 * m["accuracy"] for m in (*members, summary["test"])], "bars"
    )
    return [
        Chart("Weight in the ensemble", names, [weights], y_label="Weight"),
        Chart("Test accuracy", [*names, _ENSEMBLE_LABEL], [accuracies], y_label="Percent"),
        Table(columns, rows, caption, artifact="members"),
    ]


def _build_round_blocks(summary: BoostingSummary) -> list[Block]:
    rounds = summary["rounds"]
    numbers = range(1, len(rounds) + 1)
    losses = [Series("Training folds", [entry["training_loss"] for entry in rounds])]
    accuracies = [
        Series("Training folds", [100 * entry["training_accuracy"] for entry in rounds], "dashed"),
        Series("Test items", [100 * entry["test_accuracy"] for entry in rounds]),
    ]
    return [
        f"{_RULE_LABELS[summary['rule']]} stopped after round {len(rounds):,}. The training folds "
        "determined the weights, so their curves are optimistic. The test items affected nothing.",
        Chart("Training loss by round", numbers, losses, "Round", "Log loss"),
        Chart("Accuracy by round", numbers, accuracies, "Round", "Percent"),
    ]


def _build_decomposition_blocks(summary: BoostingSummary) -> list[Block]:
    names = [*(member["name"] for member in summary["members"]), _ENSEMBLE_LABEL]
    decompositions = [model["decomposition"] for model in (*summary["members"], summary)]
    series = [
        Series(DECOMPOSITION_LABELS[key], [terms[key] for terms in decompositions], "bars")
        for key in ("squared_bias", "variance")
    ]
    rows = [
        [name, *(terms[key] for key in DECOMPOSITION_LABELS)]
        for name, terms in zip(names, decompositions, strict=True)
    ]
    return [
        DECOMPOSITION_METHOD,
        Chart("Bias and variance of the fold models", names, series, y_label="Brier score"),
        Table(["Fold models of", *DECOMPOSITION_LABELS.values()], rows),
    ]


def _build_confusion_blocks(summary: BoostingSummary) -> list[Block]:
    rows = [
        [str(row["actual"]), str(row["prediction"]), row["items"], _format_percent(row["share"])]
        for row in summary["confusions"]
    ]
    if not rows:
        return ["No test item was misclassified."]
    columns = ["Actual", "Predicted", "Test items", "Fraction of the class"]
    return [Table(columns, rows, artifact="confusions")]


def _build_error_blocks(summary: BoostingSummary, thumbnails: Sequence[str]) -> list[Block]:
    rows = [
        [
            row["item"],
            str(row["actual"]),
            str(row["prediction"]),
            _format_percent(row["probability"]),
        ]
        for row in summary["mistakes"]
    ]
    if not rows:
        return []
    advice = "Check these items first for label errors."
    if not thumbnails:
        return [Table(["Item", "Actual", "Predicted", "Probability"], rows, advice)]
    captions = [
        [f"actual: {actual}", f"predicted: {predicted} ({probability})", item]
        for item, actual, predicted, probability in rows
    ]
    return [advice, Gallery(list(map(Picture, thumbnails, captions, strict=True)))]


def _build_calibration_blocks(summary: BoostingSummary) -> list[Block]:
    rows = [
        [
            f"{row['from']:.0%} to {row['to']:.0%}",
            row["items"],
            _format_percent(row["confidence"]),
            _format_percent(row["accuracy"]),
        ]
        for row in summary["calibration"]
    ]
    columns = ["Probability of the prediction", "Test items", "Mean probability", "Accuracy"]
    return [Table(columns, rows, "For a calibrated model, the last two columns agree.")]
