"""Combining the decision values of one-vs-one SVMs into class scores.

Margins have shape (pairs, items). The pairs of classes are in the order of `np.triu_indices`, and a
margin is positive if the first class of the pair wins.
"""

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_kernel


@compile_kernel
def subtract_pairs(sums: NDArray, intercept: NDArray) -> NDArray:
    """Return the margins `sums[first, second] - sums[second, first] + intercept[pair]`."""
    margins, pair = np.empty((len(intercept), sums.shape[2])), 0
    for first in range(len(sums)):
        for second in range(first + 1, len(sums)):
            for item in range(sums.shape[2]):
                difference = sums[first, second, item] - sums[second, first, item]
                margins[pair, item] = difference + intercept[pair]
            pair += 1
    return margins


def count_votes(margins: NDArray, class_count: int) -> NDArray:
    """Return the votes (items, classes), with ties broken by summed margins as in `SVC`."""
    votes, totals = np.zeros((2, class_count, margins.shape[1]))
    _accumulate_votes(margins, votes, totals)
    return (votes + totals / (3 * (np.abs(totals) + 1))).T


@compile_kernel
def _accumulate_votes(margins: NDArray, votes: NDArray, totals: NDArray) -> None:
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for class_index, sign in ((first, 1.0), (second, -1.0)):
                for item in range(margins.shape[1]):
                    margin = sign * margins[pair, item]
                    votes[class_index, item] += margin > 0
                    totals[class_index, item] += margin
            pair += 1


def traverse_dag(margins: NDArray, class_count: int) -> NDArray:
    """Return the depth (items, classes) at which each class is eliminated.

    Each node compares the first and the last remaining class.
    """
    items = np.arange(margins.shape[1])
    first, last = np.zeros_like(items), np.full_like(items, class_count - 1)
    depths = np.full((len(items), class_count), class_count - 1.0)
    for depth in range(class_count - 1):
        pairs = first * (2 * class_count - first - 3) // 2 + last - 1
        first_wins = margins[pairs, items] > 0
        depths[items, np.where(first_wins, last, first)] = depth
        first, last = first + ~first_wins, last - first_wins
    return depths
