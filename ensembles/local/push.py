"""Rudin's P-norm push, for the weighted distance of each training item.

With z_j the vector of the distances from item i to item j, one per descriptor, the objective is

    R(w) = sum over j of other classes of (sum over k of i's class of exp(w.z_k - w.z_j))^p.

An item of another class costs more the more items of i's class it precedes, and a large p
concentrates the cost at the top of the ranking. R factorizes, so its cost is linear in the items:

    minimize log R(w) / p + alpha |w - 1 / descriptors|^2 / 2,   w >= 0.

Each descriptor's distances from i are first divided by their standard deviation.
"""

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.multiview.kernel_functions import transform_distances
from manyfit.simd.memory import pad_to_cache_line
from manyfit.simd.reductions import reduce_max
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    prefer_512_bit_vectors,
    select_greater,
    store_vector,
)

_MAX_STEPS, _TOL = 60, 3e-3
_MASKED_LOGIT = -1e30


def minimize_push(
    distances: NDArray, is_positive: NDArray, is_negative: NDArray, p: float, alpha: float
) -> NDArray:
    """Return weights (items, views) for `distances` (items, views, n) and two masks (items, n)."""
    item_count, view_count, count = distances.shape
    signs = np.zeros((item_count, pad_to_cache_line(count)), np.float32)
    signs[:, :count] = is_positive.astype(np.float32) - is_negative
    is_ranked = np.abs(signs)[:, None]
    counts = is_ranked.sum(axis=2)
    z = np.zeros((item_count, view_count, signs.shape[1]), np.float32)
    z[:, :, :count] = distances
    z -= (np.vecdot(z, is_ranked) / counts)[:, :, None]
    z *= is_ranked
    scales = np.sqrt(np.vecdot(z, z) / counts)
    scales = np.maximum(scales, 1e-4 * scales.max(axis=1, keepdims=True) + 1e-12)
    z /= scales[:, :, None]
    uniform, is_singleton = np.float32(1 / view_count), ~is_positive.any(axis=1, keepdims=True)

    def compute_objective(w: NDArray) -> tuple[NDArray, NDArray]:
        risk, gradient = np.empty((item_count, 1), np.float32), np.empty_like(w)
        _compute_log_risk(z, signs, w, float(p), risk, gradient)
        penalty = alpha * np.square(w - uniform).sum(axis=1, keepdims=True) / 2
        gradient += np.float32(alpha) * (w - uniform)
        return risk + penalty, np.where(is_singleton, 0, gradient)

    # Projected gradient descent, with a Barzilai-Borwein step size for each item.
    w = np.full(z.shape[:2], uniform)
    step = np.full((len(z), 1), 1 / (alpha + p + 1), np.float32)
    value, gradient = compute_objective(w)
    for _ in range(_MAX_STEPS):
        is_active = abs(np.minimum(gradient, w)).max(axis=1, keepdims=True) > _TOL
        if not is_active.any():
            break
        new_w = np.maximum(w - step * gradient, 0)
        new_value, new_gradient = compute_objective(new_w)
        is_accepted = is_active & (new_value <= value + 1e-5)
        update = new_w - w
        curvature = (update * (new_gradient - gradient)).sum(axis=1, keepdims=True)
        secant = np.square(update).sum(axis=1, keepdims=True) / np.maximum(curvature, 1e-12)
        step = np.where(is_accepted, np.minimum(secant, np.float32(1 / alpha)), step / 3)
        w, value = np.where(is_accepted, new_w, w), np.where(is_accepted, new_value, value)
        gradient = np.where(is_accepted, new_gradient, gradient)
    return np.where(w.any(axis=1, keepdims=True), w, uniform) / scales


@compile_kernel
def _compute_log_risk(
    z: NDArray, signs: NDArray, w: NDArray, p: float, risk: NDArray, gradient: NDArray
) -> None:
    """Write each item's log R(w) / p to `risk`, and its gradient to `gradient`.

    That is logsumexp(w.z) over the positives, plus logsumexp(-p w.z) / p over the negatives.
    `signs` (items, n) is 1 for a positive, -1 for a negative, and 0 for the item and the padding.
    """
    prefer_512_bit_vectors()
    item_count, view_count, count = z.shape
    zero, masked = broadcast_scalar(0), broadcast_scalar(_MASKED_LOGIT)
    terms = np.empty(count, np.float32)
    for item in range(item_count):
        positive_maxima = negative_maxima = masked
        for offset in range(0, count, LANE_COUNT):
            combined, sign = zero, load_vector(signs, item * count + offset)
            for view in range(view_count):
                values = load_vector(z, (item * view_count + view) * count + offset)
                combined = combined + broadcast_scalar(w[item, view]) * values
            positive = select_greater(sign, zero, combined, masked)
            negative = select_greater(zero, sign, broadcast_scalar(-p) * combined, masked)
            positive_maxima = select_greater(positive, positive_maxima, positive, positive_maxima)
            negative_maxima = select_greater(negative, negative_maxima, negative, negative_maxima)
            store_vector(terms, offset, select_greater(sign, zero, positive, negative))
        positive_max, negative_max = reduce_max(positive_maxima), reduce_max(negative_maxima)

        for index in range(count):
            terms[index] = (positive_max if signs[item, index] > 0 else negative_max) - terms[index]
        transform_distances(terms, 1.0, np.bool_(False))  # exp(logit - maximum)
        positive_sum = negative_sum = np.float32(1e-20)
        for index in range(count):
            positive_sum += terms[index] if signs[item, index] > 0 else np.float32(0)
            negative_sum += terms[index] if signs[item, index] < 0 else np.float32(0)
        risk[item, 0] = (
            positive_max + np.log(positive_sum) + (negative_max + np.log(negative_sum)) / p
        )

        positive_scale, negative_scale = np.float32(1 / positive_sum), np.float32(-1 / negative_sum)
        for index in range(count):
            terms[index] *= positive_scale if signs[item, index] > 0 else negative_scale
        for view in range(view_count):
            total = np.float32(0)
            for index in range(count):
                total += terms[index] * z[item, view, index]
            gradient[item, view] = total
