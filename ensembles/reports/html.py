"""Rendering a page as one self-contained HTML file."""

from functools import cache
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from manyfit.reports import charts
from manyfit.reports.page import Block, ChartRenderer, Page, format_cell


def render_html(page: Page, render_chart: ChartRenderer | None = None) -> str:
    """Return `page` as HTML, with every string escaped. `render_chart` may supply cached charts."""
    return _load_template().render(page=page, render_chart=render_chart or charts.render_chart)


def _group_by_type(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    """Return the class name and the blocks of each run of consecutive blocks of one class."""
    return [(cls.__name__, list(group)) for cls, group in groupby(blocks, type)]


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("manyfit.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_cell=format_cell, group_by_type=_group_by_type)
    return environment.get_template("page.html.jinja")
