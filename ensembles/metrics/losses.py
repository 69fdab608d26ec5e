"""Losses of single rows, and the bias-variance decomposition.

*Outputs* have shape (rows, outputs): one column of values for regression, or one probability for
each class. *Targets* have the same shape (one-hot for classes), so the squared error is the MSE in
one case and the multiclass Brier score in the other.
"""

from statistics import fmean

import numpy as np
from numpy.typing import NDArray


def encode_labels(labels: NDArray, classes: NDArray) -> NDArray[np.intp]:
    """Return each label's index in `classes`, or -1 for an unknown label."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in np.asarray(labels).tolist()], np.intp)


def encode_one_hot(labels: NDArray, classes: NDArray) -> NDArray:
    """Return one-hot targets. A label that is not in `classes` gets a row of zeros."""
    return (encode_labels(labels, classes)[:, None] == np.arange(len(classes))).astype(np.float64)


def encode_targets(y: NDArray, classes: NDArray | None) -> NDArray:
    """Return `y` as targets: one-hot, or one column if `classes` is None."""
    if classes is None:
        return np.asarray(y, np.float64).reshape(-1, 1)
    return encode_one_hot(y, classes)


def compute_squared_error(outputs: NDArray, targets: NDArray) -> NDArray:
    """Return the MSE or Brier score over the last two axes."""
    return np.square(outputs - targets, dtype=np.float64).sum(axis=-1).mean(axis=-1)


def compute_brier_losses(probabilities: NDArray, class_indices: NDArray) -> NDArray:
    """Return each row's Brier loss. The index -1 is a class that has probability 0."""
    true_probability = probabilities[np.arange(len(class_indices)), class_indices]
    squared_norm = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64)
    return np.maximum(squared_norm - 2 * true_probability * (class_indices >= 0) + 1, 0)


def compute_row_losses(outputs: NDArray, y: NDArray, classes: NDArray | None) -> NDArray:
    """Return each row's squared error, or its Brier loss if there are `classes`."""
    if classes is None:
        return np.square(outputs[:, 0] - np.asarray(y, np.float64))
    return compute_brier_losses(outputs, encode_labels(y, classes))


def decompose_error(outputs: NDArray, targets: NDArray) -> dict[str, float]:
    """Return member_error = squared_bias + variance for `outputs` (members, rows, outputs)."""
    mean = outputs.mean(axis=0, dtype=np.float64)
    return {
        "member_error": fmean(compute_squared_error(member, targets) for member in outputs),
        "squared_bias": float(compute_squared_error(mean, targets)),
        "variance": fmean(compute_squared_error(member, mean) for member in outputs),
    }
