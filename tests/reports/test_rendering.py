from base64 import b64decode
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from manyfit.reports.charts import render_chart
from manyfit.reports.html import render_html
from manyfit.reports.markdown import render_markdown
from manyfit.reports.page import Answer, Bar, Chart, Page, Section, Series, Table

NAMES = [
    "<script>alert(1)</script>",
    "a|b",
    "$x^$",
    "=1+1",
    "[a](b)",
    "**b**",
    "_low",
    "1. one",
    "2024. a year",
    "# h",
]


def create_page(name):
    table = Table([name, "n"], [[name, 1]], name)
    answer = Answer(name, [name], [Bar(name, 1.0, name)])
    return Page(name, [name], [Section(name, [name, table])], {name: name}, [name], [answer])


def test_user_text_is_escaped_in_html():
    html = render_html(create_page(NAMES[0]))
    assert "<script>" not in html
    assert html.count("&lt;script&gt;alert(1)&lt;/script&gt;") == 15


@pytest.mark.parametrize("name", NAMES)
def test_user_text_is_escaped_in_markdown(name):
    tokens = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse(render_markdown(create_page(name), render_chart))
    )
    inline_tokens = [child for token in tokens for child in token.children or []]
    assert {token.type for token in inline_tokens} == {"text"}
    assert {token.content for token in inline_tokens} == {
        name,
        f"{name}: {name}",
        "Notes",
        "n",
        "1",
    }


def test_user_text_is_escaped_in_charts():
    series = [Series(name, range(len(NAMES)), "bars") for name in ("_first", "$y^$")]
    svg = ElementTree.fromstring(
        b64decode(render_chart(Chart("$t^$", NAMES, series)).split(",")[1])
    )
    assert {*NAMES, "_first", "$y^$", "$t^$"} <= {node.text for node in svg.iter()}


def test_control_characters_leave_a_chart_well_formed():
    chart = Chart("title\x01", [1, 2], [Series("a", [1, None])], "x\x02", "y\x03")
    svg = ElementTree.fromstring(b64decode(render_chart(chart).split(",")[1]))
    assert {"title", "x", "y"} <= {(node.text or "").strip() for node in svg.iter()}
