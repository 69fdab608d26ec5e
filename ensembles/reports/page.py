"""The blocks of a report, which are rendered as HTML for the browser and as Markdown for Prefect.

Every string is plain text, never markup: the renderers escape it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

_NUMERIC_CELL = re.compile(r"$|n/a$|[-+\u2212]?\d")  # empty, undefined, or starts with a number


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. Floats are rounded for display, and None is a missing value."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]
    caption: str = ""
    collapsed: bool = False  # collapsed in HTML, and omitted from Markdown
    artifact: str = ""  # if set, the key suffix under which it is published as a Prefect table
    is_heatmap: bool = False  # in HTML, each count is shaded by its fraction of its row's total

    def get_numeric_mask(self) -> list[bool]:
        """Return whether each column holds numbers, formatted or not. Those are right-aligned."""
        return [
            all(_NUMERIC_CELL.match(format_cell(row[column_index])) for row in self.rows)
            for column_index in range(len(self.columns))
        ]

    def compute_shades(self, row: Sequence[Any]) -> list[float]:
        """Return the opacity of each cell's background in `row`."""
        counts = [value if self.is_heatmap and isinstance(value, int) else 0 for value in row]
        return [round(0.6 * (count / (sum(counts) or 1)) ** 0.5, 2) for count in counts]


@dataclass(frozen=True)
class Series:
    """One value for each item of a chart's `x`. None is a missing value."""

    label: str
    values: Sequence[float | None]
    style: Literal["line", "dashed", "points", "bars", "scatter", "reference"] = "line"
    spread: Sequence[float] | None = None  # the half-length of each error bar


@dataclass(frozen=True)
class Chart:
    """Series over a numeric horizontal axis, or over a categorical vertical axis.

    Consecutive charts of a section are laid out in a grid.
    """

    title: str
    x: Sequence[float] | Sequence[str]
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""


@dataclass(frozen=True)
class Picture:
    """A thumbnail and the lines of its caption."""

    uri: str  # a data URI of a PNG or JPEG image; see `reports.thumbnails`
    caption: Sequence[str]


@dataclass(frozen=True)
class Gallery:
    """A grid of thumbnails. It is omitted from Markdown."""

    pictures: Sequence[Picture]


type Block = str | Table | Chart | Gallery  # a string is a paragraph
type ChartRenderer = Callable[[Chart], str]  # returns a data URI


@dataclass(frozen=True)
class Section:
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Block]
    in_artifact: bool = True  # included in the Markdown artifact


@dataclass(frozen=True)
class Bar:
    """One line of a small bar chart in an `Answer`."""

    label: str
    value: float
    text: str  # the formatted value
    is_highlighted: bool = True


@dataclass(frozen=True)
class Answer:
    """A reader's question, answered on the first screen."""

    question: str
    paragraphs: Sequence[str]
    bars: Sequence[Bar] = ()
    caption: str = ""  # of the bars

    def compute_bar_length(self, bar: Bar) -> float:
        """Return the length of `bar` as a percentage of the longest. Negative values have none."""
        longest = max((other.value for other in self.bars if other.value > 0), default=1)
        return round(100 * bar.value / longest, 1) if bar.value > 0 else 0


@dataclass(frozen=True)
class Page:
    """A report's conclusions, followed by the sections that support them."""

    title: str
    finding: Sequence[str]  # sentences that the command also prints as its summary
    sections: Sequence[Section]
    headline: Mapping[str, str] = field(default_factory=dict)  # label -> formatted key metric
    warnings: Sequence[str] = ()  # printed after the summary
    answers: Sequence[Answer] = ()  # an arrangement of some paragraphs of `finding`

    def list_other_findings(self) -> list[str]:
        """Return the paragraphs of `finding` that are in no answer."""
        answered = {paragraph for answer in self.answers for paragraph in answer.paragraphs}
        return [paragraph for paragraph in self.finding if paragraph not in answered]


@dataclass(frozen=True)
class Report:
    """`summary` is the content of report.json, and `page` is built from it."""

    summary: dict[str, Any]
    page: Page


def format_number(value: float) -> str:
    """Format `value` with four significant digits, or as an integer if it is in [1e3, 1e12)."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def format_cell(value: str | int | float | None) -> str:
    """Format a table value. None and NaN give an empty string."""
    if value is None or value != value:
        return ""
    return format_number(value) if isinstance(value, float) else str(value)
