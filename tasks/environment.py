"""Reading settings from environment variables."""

import os

from manyfit.errors import InputError


def read_seconds_variable(name: str, default: float) -> float:
    """Return the number of seconds in the environment variable `name`, or else `default`."""
    text = os.environ.get(name, default)
    try:
        return float(text)
    except ValueError:
        raise InputError(f'{name} is "{text}"; set it to a number of seconds') from None
