from docs.generate_reference import OUTPUT_DIRECTORY, generate_pages, render_docstring


def test_committed_pages_are_current():
    stale_pages = [
        name
        for name, expected in generate_pages().items()
        if (OUTPUT_DIRECTORY / name).read_text("utf-8") != expected
    ]
    assert stale_pages == [], "run `make docs`"


def test_numpydoc_sections_become_markdown():
    def double_value(value):
        """Return twice `value`.

        Parameters
        ----------
        value : int, default=1
            Any integer,
            even zero.

        Examples
        --------
        >>> double_value(2)
        4
        """

    assert render_docstring(double_value) == (
        "Return twice `value`.\n\n**Parameters**\n\n- `value` (int, default=1)\n  Any integer,\n"
        "  even zero.\n\n**Examples**\n\n```pycon\n>>> double_value(2)\n4\n```"
    )
