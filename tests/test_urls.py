import pytest

from manyfit.urls import redact_urls


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:secret@host:8080/a.csv", "https://host:8080/a.csv"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("redis://:secret@host/0", "redis://host/0"),
        ("https://me:1234@host/a.csv", "https://host/a.csv"),
        ("https://me@example.org:se@cret@host/a@b.csv", "https://host/a@b.csv"),
        ("s3://KEY:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://me:se?cr#et@host/a.csv?key=secret", "https://host/a.csv"),
        ("https://host?user=me@example.org&key=secret", "https://host"),
        ("https://host:80/a.csv?user=me@example.org&key=secret", "https://host:80/a.csv"),
        ("https://host/a.csv#access_token=secret", "https://host/a.csv"),
        ("https://host/a.csv?key=se::cr'et#secret", "https://host/a.csv"),
        ("https://host/my file.csv?key=secret", "https://host/my file.csv"),
        ("zip://a.csv::https://me:secret@host/a.zip?key=1", "zip://a.csv::https://host/a.zip"),
        ("http://host/a?key=1::simplecache::s3://k:s@b/c", "http://host/a::simplecache::s3://b/c"),
        ("403, url='https://host/a?key=secret', retrying", "403, url='https://host/a', retrying"),
        ('["http://a/b?k=1","http://me:x@c/d"]', '["http://a/b","http://c/d"]'),
        ("(see https://host/a?key=secret).", "(see https://host/a)."),
    ],
)
def test_credentials_are_removed(text, expected):
    assert redact_urls(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "https://host/images/a@2x.png",
        "https://host:8080/a@b/c.csv",
        "http://[::1]:8080/a@b.csv",
        "data/what?.csv",
        "tcp://host:8786 is down; did you write to me@example.org?",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert redact_urls(text) == text
