import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyfit.errors import InputError
from manyfit.splits import (
    apply_splitmix64,
    disambiguate_repeated_hashes,
    split_by_hash,
    split_per_class,
)

KEYS = np.arange(10_000, dtype=np.uint64)


def test_hash_matches_splitmix64():
    expected = 0xE220A8397B1DCDAF  # the reference generator's first output for seed 0
    assert apply_splitmix64(KEYS[:1]).tolist() == [expected]


def test_fractional_test_size_is_approximate_and_seeds_are_independent():
    first, second = (split_by_hash(KEYS, 0.2, seed)[1] for seed in (0, 1))
    assert len(first) == pytest.approx(2000, abs=120)
    assert len(np.intersect1d(first, second)) == pytest.approx(400, abs=60)


def test_integer_test_size_is_exact_despite_duplicates():
    assert len(split_by_hash(KEYS % 7000, 501, 0)[1]) == 501


@given(st.lists(st.integers(0, 30), min_size=12, unique=True), st.floats(0.01, 0.99))
def test_splits_are_disjoint_and_training_rows_contain_every_class(values, size):
    keys = np.repeat(values, 2).astype(np.uint64)
    labels = np.minimum(np.arange(len(keys)) // 2, 5)
    train, test = split_by_hash(keys, size, 0, labels)
    assert len(test) and set(labels[train]) == set(labels)
    assert set(keys[train]).isdisjoint(keys[test]) and len(train) + len(test) == len(keys)


def test_table_of_few_distinct_rows_has_each_in_both_splits():
    train, test = split_by_hash(disambiguate_repeated_hashes(KEYS % 4), 0.2, 0)
    assert set(train % 4) == set(test % 4) == {0, 1, 2, 3}


def test_per_class_counts_are_exact_and_test_rows_are_independent_of_them():
    labels = KEYS[:300] % 3
    small_train, test = split_per_class(KEYS[:300], labels, 5, 20, 0)
    large_train, large_test = split_per_class(KEYS[:300], labels, 15, 20, 0)
    assert np.bincount(labels[small_train].astype(int)).tolist() == [5] * 3
    assert np.bincount(labels[test].astype(int)).tolist() == [20] * 3
    assert set(small_train) < set(large_train) and test.tolist() == large_test.tolist()


def test_empty_split_is_rejected():
    with pytest.raises(InputError, match="--test-size 10"):
        split_by_hash(KEYS[:10], 10, 0)
    with pytest.raises(InputError, match="--train-per-class 5"):
        split_per_class(KEYS[:10], KEYS[:10] % 2, 5, None, 0)
