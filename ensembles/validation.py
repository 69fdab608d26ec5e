"""Validating estimator parameters and sample weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.utils import check_array

from manyfit.errors import InputError


class InvalidParameterError(InputError, TypeError):
    """An estimator parameter has the wrong type or value."""


class Constraint(Protocol):
    """A set of valid values. `str` describes it in error messages."""

    def __contains__(self, value: object, /) -> bool: ...


type ParameterConstraints = Mapping[str, Sequence[Constraint]]


@dataclass(frozen=True)
class Interval:
    """Finite numbers of `number_type` from `low` to `high`; None is unbounded."""

    number_type: Any
    low: float | None
    high: float | None
    _: KW_ONLY
    closed: Literal["left", "right", "both", "neither"]

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, self.number_type):
            return False
        low, high = self._get_bounds()
        return bool(
            low < value < high
            or (value == self.low and self.closed in ("left", "both"))
            or (value == self.high and self.closed in ("right", "both"))
        )

    def __str__(self) -> str:
        opening = "[" if self.closed in ("left", "both") else "("
        closing = "]" if self.closed in ("right", "both") else ")"
        low, high = self._get_bounds()
        noun = "an int" if self.number_type is Integral else "a float"
        return f"{noun} in the range {opening}{low:g}, {high:g}{closing}"

    def _get_bounds(self) -> tuple[float, float]:
        return -inf if self.low is None else self.low, inf if self.high is None else self.high


@dataclass(frozen=True)
class StrOptions:
    """The strings in `options`."""

    options: Iterable[str]

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str) and value in self.options

    def __str__(self) -> str:
        return " or ".join(map(repr, sorted(self.options)))


@dataclass(frozen=True)
class InstanceOf:
    """Instances of `types`."""

    types: Any
    description: str

    def __contains__(self, value: object) -> bool:
        return isinstance(value, self.types)

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class HasMethods:
    """Objects that have all the methods in `names`."""

    names: Sequence[str]

    def __contains__(self, value: object) -> bool:
        return all(callable(getattr(value, name, None)) for name in self.names)

    def __str__(self) -> str:
        return f"an object implementing {' and '.join(self.names)}"


NONE = InstanceOf(type(None), "None")
BOOLEAN = InstanceOf((bool, np.bool_), "a bool")
INTEGER = InstanceOf(Integral, "an int")
STRING = InstanceOf(str, "a str")
MAPPING = InstanceOf(Mapping, "a dict")
ARRAY_LIKE = InstanceOf((list, tuple, range, np.ndarray), "an array-like")
CALLABLE = HasMethods(["__call__"])
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
POSITIVE_REAL = Interval(Real, 0, None, closed="neither")
RANDOM_STATE = (
    Interval(Integral, 0, 2**32 - 1, closed="both"),
    InstanceOf(np.random.RandomState, "a RandomState"),
    NONE,
)


def validate_parameters(estimator: Any) -> None:
    """Raise `InvalidParameterError` unless each parameter meets one of its constraints.

    The constraints are the class attribute `parameter_constraints`.
    """
    for name, value in estimator.get_params(deep=False).items():
        constraints = estimator.parameter_constraints.get(name)
        if constraints and not any(value in constraint for constraint in constraints):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{' or '.join(map(str, constraints))}. Got {value!r} instead."
            )


def validate_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64]:
    """Return `sample_weight` as `row_count` non-negative floats, not all zero."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has shape {weights.shape}, expected {(row_count,)}")
    if not weights.any():
        raise InputError("every sample weight is zero; at least one must be a non-zero number")
    return weights
