"""Choosing between a random split and a split in time order."""

import re
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.special import chdtri

from manyfit.errors import InputError
from manyfit.inputs.column_names import find_columns
from manyfit.inputs.dates import extract_date_part, get_local_times
from manyfit.inputs.parse_context import ParseContext

_MIN_DISTINCT_TIMES = 10
_MIN_ORDERED_FRACTION = 0.9  # of the steps between rows; a panel restarts for each series
_BLOCK_COUNT = 10
_UNDATED_DAY = extract_date_part(np.array(["1970-01-01"], "M8[us]"), "time")  # of times of day
_SIGNIFICANCE = 1e-4
_MIN_EXPLAINED_VARIANCE = 0.01
_BIRTH_DATE_NAME = re.compile(r"birth|(?<![a-z])(dob|born|bday)(?![a-z])", re.IGNORECASE)


class SplitMethod(StrEnum):
    RANDOM = "random"
    GROUP = "group"
    TIME = "time"
    FILE = "file"


@dataclass(frozen=True)
class SplitRequest:
    """The user's choice of split."""

    split: str = "auto"  # or a `SplitMethod`: random or time
    time: str | None = None  # a column's name

    def __post_init__(self) -> None:
        if self.time is not None and self.split == SplitMethod.RANDOM:
            raise InputError("--time selects a split in time order; omit it or --split random")

    @property
    def requires_time(self) -> bool:
        return self.time is not None or self.split == SplitMethod.TIME


@dataclass(frozen=True)
class SplitChoice:
    """How rows are held out, for testing and out of bag."""

    method: SplitMethod
    reason: str  # a sentence
    time_column: str | None = None


def choose_split(
    request: SplitRequest, X: pd.DataFrame, y: NDArray, *, is_classification: bool, has_groups: bool
) -> SplitChoice:
    """Return the split for the parsed columns `X`, whose rows are in the table's order."""
    if has_groups:
        if request.requires_time:
            raise InputError("a split is either by group or in time order; omit --group or --time")
        return SplitChoice(SplitMethod.GROUP, "Whole groups are held out, as --group requests.")
    if request.split == SplitMethod.RANDOM:
        return SplitChoice(SplitMethod.RANDOM, "The split is random, as --split requests.")
    dates = [name for name, values in X.items() if values.dtype.kind == "M"]
    ordered = [name for name in dates if _is_ordered(get_times(X[name]))]
    if request.requires_time:
        name = _resolve_time_column(request, X, ordered or dates)
        reason = f'The split is in the time order of "{name}", as requested.'
        return SplitChoice(SplitMethod.TIME, reason, name)
    ordered = [name for name in ordered if not _BIRTH_DATE_NAME.search(name)]
    for name in ordered:
        if _depends_on_time(y, get_times(X[name]), is_classification):
            reason = (
                f'The split is in time order, because "{name}" orders the rows and the target '
                "depends on it; --split random overrules this."
            )
            return SplitChoice(SplitMethod.TIME, reason, name)
    cause = (
        f'the target does not depend on "{ordered[0]}"' if ordered else "no date orders the rows"
    )
    return SplitChoice(SplitMethod.RANDOM, f"The split is random, because {cause}.")


def get_times(values: pd.Series) -> NDArray[np.float64]:
    """Return dates in days, or numbers as they are; NaN where missing."""
    if values.dtype.kind == "M":
        return extract_date_part(get_local_times(values), "time")
    return values.to_numpy(np.float64, na_value=np.nan)


def assign_time_blocks(times: NDArray, block_count: int = _BLOCK_COUNT) -> NDArray[np.intp]:
    """Number consecutive blocks of about equal size. Equal times share a block; NaN is first."""
    times = np.nan_to_num(times, nan=-np.inf)
    ordered = np.sort(times)
    midranks = np.searchsorted(ordered, times) + np.searchsorted(ordered, times, "right") - 1
    return midranks * block_count // (2 * len(times))


def split_by_time(times: NDArray, test_size: float) -> tuple[NDArray, NDArray]:
    """Return the training and test indices. The latest rows test; equal times stay together."""
    times = np.nan_to_num(times, nan=-np.inf)
    test_count = int(test_size) if test_size >= 1 else max(1, round(test_size * len(times)))
    if test_count >= len(times):
        raise InputError(
            f"--test-size {test_size:g} leaves none of {len(times):,} rows to train on"
        )
    first_test_time = np.sort(times)[-test_count]
    is_test = (times >= first_test_time) & (times > times.min())
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _resolve_time_column(request: SplitRequest, X: pd.DataFrame, dates: list[str]) -> str:
    names = list(X.columns)
    if request.time is None:
        if len(dates) != 1:
            problem = "there are several date columns" if dates else "there is no date column"
            raise InputError(f"--split time: {problem}; name the column with --time")
        name = dates[0]
    else:
        try:
            name = names[find_columns([request.time], names, ParseContext())[0]]
        except InputError as error:
            raise InputError(
                f"--time: among the features there is {error} If it was taken for an identifier, "
                "also give it to --numeric"
            ) from None
    if X[name].dtype.kind not in "Miuf" or X[name].nunique() < 2:
        raise InputError(f'--time "{name}": the column needs at least two dates or numbers')
    return name


def _is_ordered(times: NDArray) -> bool:
    times = times[~np.isnan(times)]
    steps = np.sign(np.diff(times))
    steps = steps[steps != 0]
    if len(np.unique(times)) < _MIN_DISTINCT_TIMES or (np.floor(times) == _UNDATED_DAY).all():
        return False
    return bool(abs(steps.mean()) >= 2 * _MIN_ORDERED_FRACTION - 1)


def _depends_on_time(y: NDArray, times: NDArray, is_classification: bool) -> bool:
    """Test whether the target differs between blocks of time, or resembles the previous row's."""
    if is_classification:
        codes = pd.factorize(y)[0]
        frequent = np.argsort(-np.bincount(codes), kind="stable")[: min(codes.max(), 10)]
        targets = (codes[:, None] == frequent).astype(np.float64)
    else:
        targets = pd.Series(y).rank().to_numpy()[:, None]
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-12)
    blocks = pd.factorize(assign_time_blocks(times))[0]
    sizes, row_count = np.bincount(blocks), len(y)
    for target in targets.T:
        between = (np.bincount(blocks, target) ** 2 / sizes).sum()
        serial = (target[1:] @ target[:-1]) ** 2 / row_count
        for statistic, degrees in ((between, len(sizes) - 1), (serial, 1)):
            is_large = statistic > _MIN_EXPLAINED_VARIANCE * row_count
            if is_large and statistic > chdtri(degrees, _SIGNIFICANCE):
                return True
    return False
