"""Formatting benchmark results as Markdown."""

from collections.abc import Iterable, Sequence


def format_row(cells: Iterable[object]) -> str:
    """Return one row of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def format_table(header: Sequence[str], rows: Iterable[Iterable[object]] = ()) -> str:
    """Return a Markdown table."""
    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])
