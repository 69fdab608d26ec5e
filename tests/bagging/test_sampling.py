import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from manyfit import BaggedClassifier, BaggedRegressor, InputError

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(200, 2)), RANDOM.normal(size=200)


def draw_samples(X=X, y=Y, groups=None, sample_weight=None, members=10, **parameters):
    bag = BaggedRegressor(DummyRegressor(), members, n_jobs=1, random_state=0, **parameters)
    return bag.fit(X, y, sample_weight, groups).estimators_samples_


@pytest.mark.parametrize(("max_samples", "size"), [(0.7, 140), (0.1, 20), (133, 133), (1.0, 200)])
def test_without_replacement_each_bag_has_that_many_different_rows(max_samples, size):
    assert {(len(rows), len(set(rows))) for rows in draw_samples(max_samples=max_samples)} == {
        (size, size)
    }


def test_a_bootstrap_sample_contains_about_63_percent_of_the_rows():
    samples = draw_samples(bootstrap=True)
    assert {len(rows) for rows in samples} == {200}
    assert np.mean([len(set(rows)) for rows in samples]) / 200 == pytest.approx(0.632, abs=0.03)


def test_by_default_every_row_is_left_out_twice_and_all_samples_differ():
    samples = draw_samples()
    assert set(np.bincount(np.concatenate(samples))) == {8}
    assert len({tuple(rows) for rows in samples}) == 10


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("count", [2, 3, 23])
def test_a_group_is_never_split(bootstrap, count):
    groups = np.array([f"image {row**2 % 47 % count}" for row in range(200)])
    for rows in draw_samples(groups=groups, bootstrap=bootstrap):
        assert not set(groups[rows]) & set(np.delete(groups, rows))
        assert bootstrap or 0 < len(rows) < 200


def test_duplicate_rows_are_never_split():
    for rows in draw_samples(np.tile(X, (3, 1)), np.tile(Y, 3)):
        assert set(np.bincount(rows % 200)) == {0, 3}


def test_every_member_sees_every_pattern_of_a_table_with_few_distinct_rows():
    binary = (X > 0).astype(float)
    for rows in draw_samples(binary, binary.sum(axis=1)):
        assert len(np.unique(binary[rows], axis=0)) == 4


def test_rows_of_zero_weight_are_never_drawn():
    assert max(rows.max() for rows in draw_samples(sample_weight=np.arange(200) < 50)) == 49


def test_a_rare_class_is_stratified():
    rare = np.arange(200) < 5
    bag = BaggedClassifier(DummyClassifier(), 20, random_state=0).fit(X, rare)
    assert {rare[rows].sum() for rows in bag.estimators_samples_} == {4}


def test_more_rows_than_there_are_need_replacement():
    with pytest.raises(InputError, match="only 200 training rows"):
        draw_samples(max_samples=201)
    assert len(draw_samples(max_samples=300, bootstrap=True)[0]) == 300
