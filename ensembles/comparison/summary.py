"""The results of a comparison as plain data, for report.json."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from manyfit.comparison.differences import estimate_accuracy_difference
from manyfit.comparison.evaluation import MethodSelection, SplitEvaluation
from manyfit.comparison.trials import TrialResult
from manyfit.svm.cross_validation import MAX_SEARCH_ROWS


def summarize_comparison(
    selection: MethodSelection,
    splits: Sequence[SplitEvaluation],
    decomposition: dict[str, float] | None,
) -> dict[str, Any]:
    """Return the summary. `rows`, `test`, `members` and `baselines` are of the first split."""
    first_split, winner = splits[0], selection.method
    metrics = dict(first_split.methods[winner].metrics)
    return {
        "winner": winner,
        "methods": {
            name: _summarize_method(name, selection, splits) for name in first_split.methods
        },
        "descriptors": {
            name: {
                method: _summarize_accuracy([split.descriptors[name][method] for split in splits])
                for method in results
            }
            for name, results in first_split.descriptors.items()
        },
        "splits": [{"seed": split.seed, **_count_items(split)} for split in splits],
        "rows": _count_items(first_split),
        "test": metrics,
        "members": [{"name": winner, "weight": 1.0, "test_error": 1 - metrics["accuracy"]}],
        **({} if decomposition is None else {"decomposition": decomposition}),
        "baselines": {
            name: dict(result.metrics)
            for name, result in first_split.methods.items()
            if name != winner
        },
    }


def describe_memory_limit(skipped_methods: Sequence[str]) -> str:
    """Return the warning of a comparison that could not store its distance matrices."""
    return (
        "The distance matrices do not fit in memory. "
        f"Skipped: {', '.join(skipped_methods) or 'none'}. Boosting used the nystroem solver, and "
        f"each descriptor alone was fitted on at most {MAX_SEARCH_ROWS:,} training items. Times "
        "are wall-clock times that include the distances."
    )


def _count_items(split: SplitEvaluation) -> dict[str, int]:
    return {"train": split.train_count, "test": len(split.test_hashes)}


def _summarize_method(
    name: str, selection: MethodSelection, splits: Sequence[SplitEvaluation]
) -> dict[str, Any]:
    results = [split.methods[name] for split in splits]
    difference = estimate_accuracy_difference(
        [result.is_correct for result in results],
        [split.methods[selection.method].is_correct for split in splits],
        float(np.mean([split.train_count for split in splits])),
        len(np.unique(np.concatenate([split.test_hashes for split in splits]))),
    )
    return _summarize_accuracy(results) | {
        "fit_seconds": float(np.median([result.fit_seconds for result in results])),
        "predict_seconds": float(np.median([result.predict_seconds for result in results])),
        "fold_accuracy": selection.accuracies.get(name),
        "from_winner": asdict(difference) | {"noise": not difference.is_significant},
        "choices": dict(results[0].hyperparameters),
    }


def _summarize_accuracy(results: Sequence[TrialResult]) -> dict[str, Any]:
    accuracies = [result.metrics["accuracy"] for result in results]
    class_accuracies = [result.metrics["mean_class_accuracy"] for result in results]
    return {
        "accuracy": float(np.mean(accuracies)),
        "std": float(np.std(accuracies, ddof=1)) if len(results) > 1 else 0.0,
        "mean_class_accuracy": float(np.mean(class_accuracies)),
        "accuracies": accuracies,
    }
