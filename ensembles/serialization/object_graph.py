"""Traversing the objects that a third-party estimator contains."""

from collections.abc import Callable, Iterator
from copy import copy
from types import FunctionType, ModuleType
from typing import Any

import numpy as np


def iterate_objects(root: Any) -> Iterator[Any]:
    """Yield `root` and every object reachable through containers and instance attributes."""
    visited: dict[int, Any] = {}  # the reference keeps each id unique
    pending = [root]
    while pending:
        if id(value := pending.pop()) not in visited:
            visited[id(value)] = value
            yield value
            pending += _list_children(value)


def replace_objects(root: Any, is_match: Callable[[Any], bool], replace: Callable[..., Any]) -> Any:
    """Return `root` with `replace(value)` for each outermost value for which `is_match` is true.

    `root` is not modified: only the containers that lead to a match are copied. An object that
    occurs twice is replaced once.
    """
    replacements: dict[int, tuple[Any, Any]] = {}  # id -> (original, replacement)

    def replace_value(value: Any) -> Any:
        if id(value) not in replacements:
            replacements[id(value)] = value, value  # ends the recursion at a reference cycle
            replacement = replace(value) if is_match(value) else replace_children(value)
            replacements[id(value)] = value, replacement
        return replacements[id(value)][1]

    def replace_children(value: Any) -> Any:
        children = _list_children(value)
        new_children = [replace_value(child) for child in children]
        if all(new is old for new, old in zip(new_children, children, strict=True)):
            return value
        return _copy_with_children(value, new_children)

    return replace_value(root)


def _list_children(value: Any) -> list[Any]:
    match value:
        case list() | tuple() | set():
            return list(value)
        case dict():
            return list(value.values())
        case np.ndarray():
            return list(np.asarray(value).flat) if value.dtype == object else []
        case type() | FunctionType() | ModuleType():
            return []
    return list(getattr(value, "__dict__", {}).values())


def _copy_with_children(value: Any, children: list[Any]) -> Any:
    match value:
        case list() | tuple() | set():
            return getattr(value, "_make", type(value))(children)  # `_make`: a named tuple
        case np.ndarray():
            return np.fromiter(children, object, len(children)).reshape(value.shape)
    duplicate = copy(value)
    state = duplicate if isinstance(value, dict) else vars(duplicate)
    state.update(zip(value if isinstance(value, dict) else vars(value), children, strict=True))
    return duplicate
