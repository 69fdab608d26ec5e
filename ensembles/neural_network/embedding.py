"""The mapping from a row's features to a network's inputs.

A numeric feature is either standardized, or robustly scaled and smoothly clipped [1]_ and expanded
into piecewise-linear quantile bins and periodic inputs [2]_. Unlike in [2]_, the frequencies are
sampled and not learned. The kernels embed one batch at a time, so the expanded table is never
materialized.

References
----------
.. [1] D. Holzmüller, L. Grinsztajn and I. Steinwart, "Better by default: strong pre-tuned MLPs and
   boosted trees on tabular data", NeurIPS 2024.
.. [2] Y. Gorishniy, I. Rubachev and A. Babenko, "On embeddings for numerical features in tabular
   deep learning", NeurIPS 2022.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class InputKind(IntEnum):
    """The function that an input applies to its feature x, with z = (x - center) * scale.

    The result is multiplied by the input's gain. Except for `MISSING`, it is 0 if x is NaN. Model
    files store these values.
    """

    LINEAR = 0  # z
    SMOOTH_CLIP = 1  # z / sqrt(1 + (z / 3)^2)
    BIN = 2  # clip(z, -1/2, 1/2)
    ONE_HOT = 3  # x == center
    MISSING = 4  # isnan(x)
    PERIODIC = 5  # 4 * |z - floor(z) - 1/2| - 1, a triangle wave


INPUT_DTYPE = np.dtype(
    [("kind", "i4"), ("feature", "i4"), ("center", "f4"), ("scale", "f4"), ("gain", "f4")]
)
MAX_CATEGORIES = 1024  # one-hot inputs for one feature; rarer categories are encoded as unknown
_QUANTILE_SAMPLE_SIZE = 8192
# Gains below 1 make a network learn the smooth component of a feature first.
_BIN_GAIN = 0.3
_PERIODIC_GAIN = 0.15
_FREQUENCY_RANGE = 2, 50  # periods per standard deviation
_MIN_DISTINCT_VALUES_FOR_PERIODIC = 100


@dataclass(frozen=True)
class Embedding:
    """The inputs of a network, sorted by feature. Each array has shape (n_inputs,).

    Attributes
    ----------
    kinds : ndarray
        The `InputKind` values.
    features : ndarray
        The column of X that each input reads.
    centers, scales, gains : ndarray
        The parameters of each input; see `InputKind`.
    """

    kinds: NDArray[np.int32]
    features: NDArray[np.int32]
    centers: NDArray[np.float32]
    scales: NDArray[np.float32]
    gains: NDArray[np.float32]

    def to_records(self) -> NDArray:
        """Return the inputs as `INPUT_DTYPE` records, for the kernels."""
        records = np.empty(len(self.kinds), INPUT_DTYPE)
        records["kind"], records["feature"] = self.kinds, self.features
        records["center"], records["scale"] = self.centers, self.scales
        records["gain"] = self.gains
        return records


def fit_embedding(
    X: NDArray,
    category_counts: NDArray,
    bin_count: int,
    periodic_count: int,
    rng: np.random.Generator,
) -> Embedding:
    """Fit the embedding of `X`. Categorical features are one-hot encoded.

    Numeric features are standardized if `bin_count` is 0, and otherwise expanded into at most
    `bin_count` + 1 bins and `periodic_count` periodic inputs.
    """
    numeric = np.flatnonzero(category_counts == 0)
    has_missing = np.isnan(X).any(axis=0)
    means, deviations = _compute_moments(X, has_missing)
    if bin_count:
        sample = X
        if len(X) > _QUANTILE_SAMPLE_SIZE:
            sample = X[rng.choice(len(X), _QUANTILE_SAMPLE_SIZE, replace=False)]
        blocks = []
        for feature, values in zip(numeric.tolist(), np.sort(sample.T[numeric]), strict=True):
            deviation = deviations[feature]
            blocks += _expand_feature(feature, values, deviation, bin_count, periodic_count, rng)
    else:
        scales = _invert_scale(deviations[numeric])
        blocks = [_create_inputs(InputKind.LINEAR, numeric, means[numeric], scales)]
    blocks.append(_create_inputs(InputKind.MISSING, np.flatnonzero(has_missing), 0, 1))
    for feature in np.flatnonzero(category_counts).tolist():
        blocks.append(_encode_one_hot(feature, X[:, feature]))
    records = np.concatenate(blocks)
    records = records[np.argsort(records["feature"], kind="stable")]
    return Embedding(*(records[name].copy() for name in INPUT_DTYPE.names or ()))


def _compute_moments(X: NDArray, has_missing: NDArray) -> tuple[NDArray, NDArray]:
    """Return each column's mean and standard deviation, without a float64 copy of `X`."""
    shift = np.nan_to_num(X[0]).astype(np.float64)  # avoids cancellation in the variance
    counts, sums, squared_sums = np.zeros((3, X.shape[1]))
    block_size = max(1, 2**16 // X.shape[1])
    for start in range(0, len(X), block_size):
        block = X[start : start + block_size] - shift
        counts += len(block)
        if has_missing.any():
            is_missing = np.isnan(block)
            counts -= is_missing.sum(axis=0)
            block[is_missing] = 0
        sums += block.sum(axis=0)
        squared_sums += np.einsum("ij,ij->j", block, block)
    means = sums / np.maximum(counts, 1)
    return shift + means, np.sqrt(np.maximum(squared_sums / np.maximum(counts, 1) - means**2, 0))


def _expand_feature(
    feature: int,
    sorted_values: NDArray,
    deviation: float,
    bin_count: int,
    periodic_count: int,
    rng: np.random.Generator,
) -> list[NDArray]:
    """Return the smoothly clipped, bin and periodic inputs of one numeric feature."""
    values = sorted_values[~np.isnan(sorted_values)].astype(np.float64)
    if not len(values):
        return [_create_inputs(InputKind.SMOOTH_CLIP, feature, 0, 0)]
    last_index = len(values) - 1
    low, median, high = values[[last_index // 10, last_index // 2, last_index - last_index // 10]]
    robust_scale = (high - low) / 2.56 or deviation  # a normal distribution's interdecile range
    clipped = _create_inputs(InputKind.SMOOTH_CLIP, feature, median, _invert_scale(robust_scale))

    edges = _compute_bin_edges(values, bin_count, rng)
    if len(edges) < 3:
        return [clipped]
    midpoints, bin_scales = (edges[1:] + edges[:-1]) / 2, _invert_scale(np.diff(edges))
    bins = _create_inputs(InputKind.BIN, feature, midpoints, bin_scales, gain=_BIN_GAIN)
    if not periodic_count or np.count_nonzero(np.diff(values)) < _MIN_DISTINCT_VALUES_FOR_PERIODIC:
        return [clipped, bins]

    # The frequencies are a stratified sample of a log-uniform distribution.
    low, high = _FREQUENCY_RANGE
    exponents = (np.arange(periodic_count) + rng.random(periodic_count)) / periodic_count
    periods = robust_scale / (low * (high / low) ** exponents)
    phases = median + periods * rng.random(periodic_count)
    periodic = _create_inputs(
        InputKind.PERIODIC, feature, phases, _invert_scale(periods), gain=_PERIODIC_GAIN
    )
    return [clipped, bins, periodic]


def _compute_bin_edges(values: NDArray, bin_count: int, rng: np.random.Generator) -> NDArray:
    """Return quantiles of the distinct `values`, each weighted by the square root of its count.

    With plain quantiles, a feature that is mostly zero would have few bins for its other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bin_count + 1:
        return distinct
    # A random offset gives each network its own edges, so an ensemble's average is smooth.
    quantiles = np.clip((np.arange(bin_count + 2) - rng.random()) / bin_count, 0, 1)
    cumulative = np.cumsum(np.sqrt(counts))
    return np.unique(distinct[np.searchsorted(cumulative, quantiles * cumulative[-1])])


def _encode_one_hot(feature: int, codes: NDArray) -> NDArray:
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    category_count = min(np.count_nonzero(counts), MAX_CATEGORIES)
    categories = np.argsort(-counts, kind="stable")[:category_count]
    return _create_inputs(InputKind.ONE_HOT, feature, categories, 1)


def _invert_scale(scale: NDArray | float) -> NDArray:
    """Return 1 / `scale`, or 0 for a constant feature, whose other values were never observed."""
    return np.where(np.greater(scale, 1e-36), 1 / np.maximum(scale, 1e-36), 0)


def _create_inputs(
    kind: InputKind,
    features: NDArray | int,
    centers: NDArray | float,
    scales: NDArray | float,
    gain: float = 1,
) -> NDArray:
    records = np.empty(np.broadcast(features, centers, scales).size, INPUT_DTYPE)
    records["kind"], records["feature"], records["gain"] = kind, features, gain
    records["center"], records["scale"] = centers, scales
    return records
