"""The exception for invalid input."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input or settings. The message states the problem, its location and the remedy."""


def suggest_choice(name: str, choices: Iterable[object]) -> str:
    """Return a hint for an unknown `name`: the closest of `choices`, or else a list of them."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    if nearest := get_close_matches(name.casefold(), names, n=1):
        return f'did you mean "{names[nearest[0]]}"?'
    listed = ", ".join(f'"{choice}"' for choice in list(names.values())[:12])
    return f"choose from {listed}{', ...' if len(names) > 12 else ''}"
