"""Removing credentials from URLs before they are shown or stored."""

import re

_USER_INFO = re.compile(
    r"""
    (?<=://)
    (?:
        # A password may contain "/", "?", "#" and "@". It is neither a port number nor the next
        # link of an fsspec chain.
        [^\s/?#:\[]* : (?!\d+(?:[/?#"',]|$)) (?:(?!://)\S)*? @ (?:[^\s/?#]*@)?
      | [^\s/?#:]* @
    )
    """,
    re.VERBOSE,
)
_QUERY_AND_FRAGMENT = re.compile(
    r"""
    ( :// (?: [^\s"?#]* | [^\n"?]* (?=\?[\w.%-]+=) ) )  # a path with spaces needs "?key=" after it
    [?#] [^\s"]*?
    (?= (?:::[\w+.-]+)+:// | [:;,.')\]>]*(?:[\s"]|$) )  # the next link, or the end of the URL
    """,
    re.VERBOSE,
)


def redact_urls(text: str) -> str:
    """Return `text` without the user information, query string and fragment of each URL in it.

    Every link of an fsspec chain, such as "zip://a.csv::https://host/a.zip", is redacted.

    >>> redact_urls("https://me:secret@host/a.parquet?signature=1: not found")
    'https://host/a.parquet: not found'
    """
    return _QUERY_AND_FRAGMENT.sub(r"\1", _USER_INFO.sub("", text))
