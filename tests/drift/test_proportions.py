import numpy as np
import pytest
from scipy.stats import chi2_contingency

from manyfit.drift.proportions import FALSE_ALARM_RATE, compare_proportions


def test_effect_size_is_cohens_h():
    expected = 2 * np.arcsin(0.75**0.5) - 2 * np.arcsin(0.25**0.5)
    assert compare_proportions([750, 250], 1000, [250, 750], 1000) == pytest.approx(
        [expected, -expected]
    )


@pytest.mark.parametrize("count", range(17, 30))
def test_significance_follows_the_g_statistic(count):
    table = [[count, 40 - count], [200, 800]]
    statistic = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    is_significant = statistic / 2 > np.log(10 / FALSE_ALARM_RATE)
    assert bool(compare_proportions(count, 40, 200, 1000, test_count=10)) == is_significant


def test_significant_but_small_difference_is_ignored():
    assert compare_proportions(550_000, 10**6, 500_000, 10**6) == 0


def test_empty_sample_shows_no_difference():
    assert compare_proportions([0, 5], [0, 5], [5, 0], [10, 0]).tolist() == [0, 0]
