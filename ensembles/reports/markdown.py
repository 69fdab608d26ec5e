"""Rendering a page's summary and published sections as Markdown, for a Prefect artifact."""

import re
from collections.abc import Iterable

from manyfit.reports.page import Block, Chart, ChartRenderer, Page, Table, format_cell

# Inline markup, HTML and math delimiters; autolink triggers; bullet and heading markers.
_MARKUP = re.compile(r"[\\`*_\[\]<>|$~#&@!]|:(?=//)|(?<=www)\.|^[-+=]", re.I)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def render_markdown(page: Page, render_chart: ChartRenderer) -> str:
    """Return `page` as Markdown. Galleries and collapsed tables appear only in report.html."""
    parts = [f"# {escape_markdown(page.title)}"]
    if page.headline:
        parts.append(_render_table(Table([*page.headline], [[*page.headline.values()]])))
    for answer in page.answers:
        parts += [f"## {escape_markdown(answer.question)}"]
        parts += map(escape_markdown, answer.paragraphs)
        bars = [f"- {escape_markdown(f'{bar.label}: {bar.text}')}" for bar in answer.bars]
        parts += ["\n".join(bars), escape_markdown(answer.caption)] if bars else []
    parts += ["## Notes"] if page.answers else []
    parts += map(escape_markdown, page.list_other_findings())
    parts += [f"> {escape_markdown(warning)}" for warning in page.warnings]
    for section in page.sections:
        if section.in_artifact:
            blocks = [_render_block(block, render_chart) for block in section.blocks]
            if any(blocks):
                parts += [f"## {escape_markdown(section.title)}", *filter(None, blocks)]
    return "\n\n".join(parts)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with a character reference for each Markdown metacharacter."""
    text = _MARKUP.sub(lambda match: _escape_character(match[0]), " ".join(text.split()))
    return _LIST_NUMBER.sub(lambda match: match[1] + _escape_character(match[2]), text)


def _escape_character(character: str) -> str:
    return f"&#{ord(character)};"


def _render_block(block: Block, render_chart: ChartRenderer) -> str:
    match block:
        case str():
            return escape_markdown(block)
        case Chart():
            return f"![{escape_markdown(block.title)}]({render_chart(block)})"
        case Table(collapsed=False):
            return _render_table(block)
    return ""


def _render_table(table: Table) -> str:
    lines = [
        _join_cells(map(escape_markdown, table.columns)),
        _join_cells("--:" if is_numeric else "---" for is_numeric in table.get_numeric_mask()),
        *(_join_cells(escape_markdown(format_cell(value)) for value in row) for row in table.rows),
    ]
    return "\n".join([*lines, "", escape_markdown(table.caption)]).strip()


def _join_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
