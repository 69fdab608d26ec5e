"""Fitting one member, and evaluating it on its out-of-bag rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.base import FitRequest, MemberFamily
from manyfit.bagging.features.target_encoding import (
    MAX_ONE_HOT_CATEGORIES,
    TargetEncoding,
    fit_target_encoding,
)
from manyfit.bagging.process_cache import ProcessCache
from manyfit.bagging.recipes import MemberSpec
from manyfit.bagging.sampling import thin_rows
from manyfit.bagging.sources.base import LabeledFeatures, MemberSampler
from manyfit.bagging.trend import TimeTrend
from manyfit.errors import InputError
from manyfit.metrics import compute_brier_losses, compute_row_losses
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.parallel import JobCancelled, is_cancelled, raise_if_cancelled

type OutputBounds = tuple[float, float]
_DIVERGENCE_RATIO = 1e4  # of the mean squared output to the mean squared target
_MAX_VALIDATION_ROWS, _MAX_TRAIN_ERROR_ROWS = 20_000, 5000
_CACHED_SAMPLES = 2  # in each process; consecutive members share a sample


@dataclass(frozen=True)
class FittedMember:
    """A fitted model and its errors: the MSE, or the Brier score."""

    spec: MemberSpec
    model: Any
    target_encoding: TargetEncoding | None
    train_error: float
    oob_error: float  # NaN without out-of-bag rows
    oob_indices: NDArray
    oob_outputs: NDArray  # (out-of-bag rows, outputs)


@dataclass(frozen=True)
class EncodedSample:
    """A `MemberSample` after target encoding."""

    target_encoding: TargetEncoding | None
    train: EncodedDataset
    validation: EncodedDataset | None  # some of `out_of_bag`, without the trend
    in_bag: EncodedDataset
    out_of_bag: EncodedDataset
    out_of_bag_indices: NDArray


@dataclass(frozen=True)
class MemberContext:
    """What all members share. It omits their number, so a larger bag reuses a smaller one's."""

    sampler: MemberSampler
    bounds: OutputBounds
    is_mixed: bool  # a recipe of several families, which target-encodes large categories
    trend: TimeTrend | None
    deadline: float  # in `time.time()` seconds
    cache: ProcessCache[EncodedSample] = field(
        default_factory=partial(ProcessCache, _CACHED_SAMPLES)
    )

    def get_sample(self, index: int) -> EncodedSample:
        """Return sample `index`, which is computed once for concurrent and consecutive members."""
        return self.cache.get_or_compute(index, partial(self._encode_sample, index))

    def _encode_sample(self, index: int) -> EncodedSample:
        sample = self.sampler.draw_sample(index)
        train, encoding = self._subtract_trend(sample.train.dataset), None
        is_encoded = self.is_mixed & (train.category_counts > MAX_ONE_HOT_CATEGORIES)
        if sample.train.text is not None or is_encoded.any():
            seed = self.sampler.get_member_seed(index)
            encoding, X = fit_target_encoding(
                sample.train.features, train, np.flatnonzero(is_encoded), seed
            )
            train = _replace_features(train, X)

        def encode_rows(rows: LabeledFeatures) -> EncodedDataset:
            if encoding is None:
                return rows.dataset
            return _replace_features(rows.dataset, encoding.transform(rows.features))

        def load_batch(load_rows: Callable[[], LabeledFeatures]) -> EncodedDataset:
            return self._subtract_trend(encode_rows(load_rows()))

        loaders = [partial(load_batch, load_rows) for load_rows in sample.further_batches]
        in_bag = sample.in_bag
        if (row_count := len(in_bag.dataset.y)) > _MAX_TRAIN_ERROR_ROWS:
            in_bag = in_bag.take(thin_rows(np.arange(row_count), _MAX_TRAIN_ERROR_ROWS))
        out_of_bag = encode_rows(sample.out_of_bag)
        rows = thin_rows(np.flatnonzero(out_of_bag.row_weights), _MAX_VALIDATION_ROWS)
        return EncodedSample(
            encoding,
            replace(train, further_batches=loaders),
            self._subtract_trend(out_of_bag.take(rows)) if len(rows) else None,
            encode_rows(in_bag),
            out_of_bag,
            sample.out_of_bag_indices,
        )

    def _subtract_trend(self, dataset: EncodedDataset) -> EncodedDataset:
        return self.trend.subtract_from(dataset) if self.trend else dataset


def fit_member(context: MemberContext, spec: MemberSpec) -> FittedMember | None:
    """Fit and evaluate one member. Return None if it misses the deadline.

    The first member of a family scales its training down to meet the deadline. A later one is
    abandoned at the deadline instead: it would dilute the finished members of its family.
    """
    deadline = context.deadline + context.sampler.prepare_rows()
    if spec.index and time.time() > deadline:
        return None
    sample, family = context.get_sample(spec.sample_index), spec.family
    seed = context.sampler.get_member_seed(spec.index)
    request = FitRequest(sample.train, sample.validation, seed, math.inf)
    if spec.is_first_of_family:
        model = family.fit_member(replace(request, deadline=deadline))
    elif (model := _fit_until(family, request, deadline)) is None:
        return None
    _, train_error = _evaluate_member(family, model, sample.in_bag, context, is_train=True)
    outputs, oob_error = _evaluate_member(family, model, sample.out_of_bag, context)
    indices = sample.out_of_bag_indices
    return FittedMember(
        spec, model, sample.target_encoding, train_error, oob_error, indices, outputs
    )


def compute_output_bounds(y: NDArray, is_classification: bool) -> OutputBounds:
    """Return (0, 1) for targets within that range, and (0, inf) for non-negative ones."""
    if is_classification:
        return 0.0, 1.0
    return (-np.inf, np.inf) if y.min() < 0 else (0.0, 1.0 if y.max() <= 1 else np.inf)


def _fit_until(family: MemberFamily, request: FitRequest, deadline: float) -> Any:
    """Return the fitted member, or None if `deadline` passes first."""
    is_job_cancelled = is_cancelled.get()
    try:
        with is_cancelled.set(lambda: is_job_cancelled() or time.time() > deadline):
            return family.fit_member(request)
    except JobCancelled:
        raise_if_cancelled()
        return None


def _replace_features(dataset: EncodedDataset, X: NDArray) -> EncodedDataset:
    """Return `dataset` with `X`, which appends numeric features to its own."""
    counts = np.pad(dataset.category_counts, (0, X.shape[1] - dataset.X.shape[1]))
    return replace(dataset, X=X, category_counts=counts)


def _evaluate_member(
    family: MemberFamily,
    model: Any,
    dataset: EncodedDataset,
    context: MemberContext,
    *,
    is_train: bool = False,
) -> tuple[NDArray, float]:
    """Return the outputs of `model` for `dataset`, and their mean squared error."""
    y, class_count, weights = dataset.y, dataset.class_count, dataset.sample_weight
    if not len(y):
        return np.empty((0, class_count or 1)), np.nan
    (outputs,) = family.predict_members([model], dataset.X, class_count)
    if context.trend and context.trend.slope:
        outputs += context.trend.compute_offsets(dataset.X)[:, None]
    if not np.isfinite(outputs).all() or (
        is_train and not class_count and np.mean(outputs**2) > _DIVERGENCE_RATIO * np.mean(y**2) + 1
    ):
        raise InputError(
            f"a {type(model).__name__} diverged; standardize its inputs or lower its learning rate"
        )
    outputs.clip(*context.bounds, out=outputs)
    if weights is not None and not weights.any():
        return outputs, np.nan
    losses = (
        compute_brier_losses(outputs, y) if class_count else compute_row_losses(outputs, y, None)
    )
    return outputs, float(np.average(losses, weights=weights))
