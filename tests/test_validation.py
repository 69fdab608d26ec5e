from numbers import Integral, Real
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator

from manyfit.errors import InputError
from manyfit.validation import (
    NONE,
    POSITIVE_INTEGER,
    HasMethods,
    Interval,
    StrOptions,
    validate_parameters,
    validate_sample_weight,
)


class ExampleEstimator(BaseEstimator):
    parameter_constraints: ClassVar = {"depth": [POSITIVE_INTEGER, StrOptions({"auto"}), NONE]}

    def __init__(self, depth=None, unconstrained=None):
        self.depth = depth
        self.unconstrained = unconstrained


@pytest.mark.parametrize(
    ("closed", "expected"),
    [("left", [0, 0.5]), ("right", [0.5, 1]), ("both", [0, 0.5, 1]), ("neither", [0.5])],
)
def test_interval_contains_its_closed_bounds(closed, expected):
    interval = Interval(Real, 0, 1, closed=closed)
    assert [value for value in (-1, 0, 0.5, 1, 2, np.nan, "0") if value in interval] == expected


def test_unbounded_interval_excludes_infinity_and_other_number_types():
    assert np.inf not in Interval(Real, 0, None, closed="both")
    assert 2.0 not in Interval(Integral, 0, None, closed="left")


def test_has_methods_requires_every_method():
    assert [] in HasMethods(["append", "pop"])
    assert () not in HasMethods(["count", "pop"])


@pytest.mark.parametrize("depth", [1, np.int32(3), "auto", None])
def test_value_that_meets_one_constraint_is_accepted(depth):
    assert validate_parameters(ExampleEstimator(depth, unconstrained=object())) is None


@pytest.mark.parametrize("depth", [0, 1.5, "deep", [1], np.ones(2)])
def test_invalid_parameter_names_the_estimator_the_constraints_and_the_value(depth):
    with pytest.raises(InputError) as raised:
        validate_parameters(ExampleEstimator(depth))
    assert isinstance(raised.value, TypeError)  # as scikit-learn's error is
    assert str(raised.value) == (
        "The 'depth' parameter of ExampleEstimator must be an int in the range [1, inf) or "
        f"'auto' or None. Got {depth!r} instead."
    )


@pytest.mark.parametrize(("weights", "expected"), [(2, [2, 2, 2]), ([0, 1, 2], [0, 1, 2])])
def test_sample_weight_becomes_one_float_for_each_row(weights, expected):
    actual = validate_sample_weight(weights, 3)
    np.testing.assert_array_equal(actual, np.array(expected, np.float64), strict=True)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"shape \(2,\), expected \(3,\)"),
        (np.ones((3, 1)), r"shape \(3, 1\)"),
        ([0, 0, 0], "zero"),
        ([1, -1, 1], "Negative"),
        ([1, np.nan, 1], "NaN"),
    ],
)
def test_invalid_sample_weight_is_rejected(weights, message):
    with pytest.raises(ValueError, match=message):
        validate_sample_weight(weights, 3)
