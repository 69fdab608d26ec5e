import numpy as np
import pytest
from scipy import stats

from manyfit.comparison.differences import estimate_accuracy_difference


def make_correct_masks(counts, items=1000):
    return [np.arange(items) < count for count in counts]


def test_interval_matches_the_nadeau_bengio_formula():
    actual = estimate_accuracy_difference(
        make_correct_masks([900, 800, 950, 850]), make_correct_masks([800] * 4), 2000, 3000
    )
    differences = np.array([0.1, 0, 0.15, 0.05])
    half_width = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 1000 / 2000) * differences.var(ddof=1))
    assert (actual.lower, actual.upper) == pytest.approx((0.075 - half_width, 0.075 + half_width))
    assert not actual.is_significant


def test_identical_splits_do_not_make_a_small_difference_significant():
    small = make_correct_masks([18] * 3, 20), make_correct_masks([17] * 3, 20)
    assert not estimate_accuracy_difference(*small, 80, 50).is_significant
    large = make_correct_masks([900] * 3), make_correct_masks([850] * 3)
    assert estimate_accuracy_difference(*large, 4000, 2500).is_significant


def test_false_positive_rate_is_near_the_nominal_level():
    random = np.random.default_rng(0)
    draws = (list(random.random((2, 1, 200)) < 0.8) for _ in range(400))
    results = [estimate_accuracy_difference(*map(list, draw), 800, 200) for draw in draws]
    assert np.mean([result.is_significant for result in results]) < 0.08
