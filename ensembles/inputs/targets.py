"""Parsing the target column, and inferring the task."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.categories import count_strings, detect_case_sensitivity, merge_spellings
from manyfit.inputs.frames import normalize_dtype
from manyfit.inputs.identifiers import MAX_EXACT_INTEGER
from manyfit.inputs.numbers import BOOLEAN_VOCABULARIES, ParsedNumbers, parse_numbers
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.strings import (
    MISSING_MARKERS,
    factorize_strings,
    normalize_spelling,
    normalize_whitespace,
    split_name,
)
from manyfit.inputs.type_inference import infer_numbers

MAX_CLASSES = 2_000
GIVEN_TASK_REASON = "as asked"
# Narrower than `MISSING_MARKERS`: NA, None and - may be labels.
MISSING_LABELS = frozenset({"", "?", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
_CLASS_WORDS = {
    "class", "classes", "label", "labels", "type", "category", "species", "digit", "cluster",
    "kind", "group", "code", "segment", "genre", "variety", "cultivar", "status", "diagnosis", "id",
}  # fmt: skip
_QUANTITY_WORDS = {
    "count", "cnt", "score", "quality", "rating", "age", "amount", "total", "quantity", "qty",
    "price", "cost", "sales", "n", "number", "duration", "days", "years", "visits", "stars",
}  # fmt: skip


class Task(StrEnum):
    """The kind of supervised learning problem."""

    REGRESSION = "regression"
    CLASSIFICATION = "classification"


@dataclass(frozen=True)
class ParsedTarget:
    """The target of the rows that have one."""

    y: NDArray  # floats for regression; integers, booleans or strings for classification
    is_present: NDArray[np.bool_]  # for each row of the table
    task: Task
    task_reason: str = ""


def parse_target(
    values: pd.Series, context: ParseContext, task: Task | None = None
) -> ParsedTarget:
    """Parse the target `values`, and infer the task unless it is given."""
    values, reason = normalize_dtype(values), GIVEN_TASK_REASON
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = normalize_dtype(values.astype(object))
        task, reason = (task, reason) if task else (Task.CLASSIFICATION, "it is categorical")
    values = context.mask_na_values(values)
    numbers = _parse_numeric_target(values, context, task)
    if numbers is None:
        labels, is_present = _parse_labels(values, context)
        reason = reason if task else "it holds labels"
        return ParsedTarget(labels, is_present, Task.CLASSIFICATION, reason)
    is_present = ~np.isnan(numbers)
    numbers = numbers[is_present]
    if not task:
        task, reason = infer_task(str(values.name), numbers)
    if task == Task.CLASSIFICATION:
        if (numbers % 1 == 0).all() and (np.abs(numbers) < MAX_EXACT_INTEGER).all():
            numbers = numbers.astype(np.int64)
        else:
            numbers = _parse_labels(values[is_present], context)[0]
    return ParsedTarget(numbers, is_present, Task(task), reason)


def parse_target_like(
    values: pd.Series, context: ParseContext, task: Task, classes: NDArray
) -> ParsedTarget:
    """Parse a test table's target, with the dtype and the spellings of the training `classes`."""
    if classes.dtype.kind in "if":
        target = parse_target(values, context, Task.REGRESSION)
        is_integer = classes.dtype.kind == "i" and (target.y % 1 == 0).all()
        return ParsedTarget(
            target.y.astype(np.int64) if is_integer else target.y, target.is_present, task
        )
    class_list = pd.unique(classes).tolist()
    labels_by_key = {normalize_spelling(label): label for label in class_list}
    labels_by_key |= {str(label): label for label in class_list}
    is_na_missing = classes.dtype.kind == "b" or _are_booleans(set(map(str, class_list)))
    codes, strings = factorize_strings(context.mask_na_values(normalize_dtype(values)))
    markers = MISSING_LABELS | ({"na"} if is_na_missing else set())
    is_present = np.array([string.casefold() not in markers for string in strings])[codes]
    used_codes, inverse = np.unique(codes[is_present], return_inverse=True)
    labels = [
        labels_by_key.get(string, labels_by_key.get(normalize_spelling(string), string))
        for string in (strings[code] for code in used_codes)
    ]
    return ParsedTarget(np.array(labels or classes[:0])[inverse], is_present, task)


def infer_task(name: str, numbers: NDArray) -> tuple[Task, str]:
    """Return whether `numbers` are quantities or class codes, and a clause that says why."""
    levels, counts = np.unique(numbers, return_counts=True)
    words = split_name(name)
    if len(levels) == 2:
        return Task.CLASSIFICATION, "it has two values"
    if not len(levels) or (levels != np.floor(levels)).any():
        return Task.REGRESSION, "it holds fractions"
    reason = f"it holds {len(levels):,} different whole numbers"
    if len(levels) > min(MAX_CLASSES, len(numbers) / 2):
        return Task.REGRESSION, reason
    if _QUANTITY_WORDS.intersection(words):
        return Task.REGRESSION, f"{reason}, and is named as a quantity"
    if _CLASS_WORDS.intersection(words[-1:]) and (len(levels) <= 30 or counts.min() > 1):
        return Task.CLASSIFICATION, f"{reason}, and is named as a class"
    if levels[-1] - levels[0] + 1 == len(levels) and counts.min() == counts.max():
        return Task.CLASSIFICATION, f"{reason}, each equally often"
    if len(levels) > 30:
        return Task.REGRESSION, reason
    if _is_unimodal_with_tail(levels, counts):
        return Task.REGRESSION, f"{reason} that are distributed like a count or a score"
    return Task.CLASSIFICATION, f"{reason} that look like codes"


def check_target(target: ParsedTarget, name: str, context: ParseContext) -> None:
    """Raise `InputError` if nothing can be learned from `target`."""
    subject = f'{context.name}: the target "{name}"'
    if target.task == Task.REGRESSION and len(target.y) and np.ptp(target.y) > 0:
        return
    levels = pd.unique(target.y)
    if not len(levels):
        raise InputError(f"{subject} is empty in every row; there is nothing to learn")
    if len(levels) == 1:
        value = normalize_whitespace(levels[0])
        raise InputError(f'{subject} is constant: always "{value}"; there is nothing to learn')
    if target.task == Task.CLASSIFICATION and len(levels) > MAX_CLASSES:
        raise InputError(
            f"{subject} has {len(levels):,} classes, past the limit of {MAX_CLASSES:,}; "
            "merge rare classes, or use --task regression if they are quantities"
        )
    if target.task == Task.CLASSIFICATION and len(levels) == len(target.y) > 20:
        raise InputError(f"{subject} is different in every row, so it cannot be a class")


def _is_unimodal_with_tail(levels: NDArray, counts: NDArray) -> bool:
    """Return whether `counts` rise to one peak and fall to a thin tail, within sampling noise."""
    if len(levels) < 5 or min(counts[0], counts[-1]) > counts.max() / 5:
        return False
    step = np.gcd.reduce(np.diff(levels).astype(np.int64))
    if (levels[-1] - levels[0]) / step > 1000:
        return False
    histogram = np.bincount(((levels - levels[0]) / step).astype(np.int64), counts)
    # The square root of a Poisson count has a standard deviation of about 1/2.
    roots, peak = np.sqrt(histogram), histogram.argmax()
    violations = np.concatenate([-np.diff(roots[: peak + 1]), np.diff(roots[peak:])])
    return bool(violations.max() < 2)


def _parse_numeric_target(
    values: pd.Series, context: ParseContext, task: Task | None
) -> NDArray | None:
    """Return `values` as numbers, or None if they are labels."""
    if values.dtype.kind == "M" and task == Task.REGRESSION:
        values = values.astype("str")
    parsed: ParsedNumbers | None
    if task == Task.REGRESSION:
        parsed = parse_numbers(values, context)
    elif values.dtype.kind in "bM" or not (parsed := infer_numbers(values, context)):
        return None
    if not parsed.is_invalid.any():
        return parsed.numbers
    if task == Task.CLASSIFICATION:
        return None
    raise InputError(
        f"{context.describe_first(values, parsed.is_invalid)} is not a number; correct it, give "
        "--na-values if it means missing, or use --task classification if these are labels"
    )


def _parse_labels(values: pd.Series, context: ParseContext) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return the labels of the rows that have one, and which rows those are."""
    counts = count_strings(values)
    words = {word for word in counts if word.casefold() not in MISSING_LABELS}
    if _are_booleans(other_words := {word for word in words if word.casefold() != "na"}):
        words = other_words
    counts = Counter({word: counts[word] for word in words})
    spellings = {word: word for word in sorted(words)}
    if not detect_case_sensitivity(counts):
        spellings = merge_spellings(counts)
    subject = f'{context.name}: in the target "{values.name}"'
    for word, label in spellings.items():
        if word != label:
            context.warn(
                f'{subject}, labels that are spelled alike are one class, such as "{word}" and '
                f'"{label}"'
            )
            break
    for label in sorted(word for word in words if word.casefold() in MISSING_MARKERS):
        context.warn(
            f'{subject}, "{label}" was read as a class ({counts[label]:,} rows); '
            f"if it means a missing label, give --na-values={label}"
        )
    codes, strings = factorize_strings(values)
    labels = np.array([spellings.get(string, "") for string in strings])
    is_present = (labels != "")[codes]
    if set(spellings.values()) == {"False", "True"}:
        labels = labels == "True"
    return labels[codes[is_present]], is_present


def _are_booleans(labels: set[str]) -> bool:
    words = {label.casefold() for label in labels}
    return len(words) > 1 and any(words <= vocabulary for vocabulary in BOOLEAN_VOCABULARIES)
