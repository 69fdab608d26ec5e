import numpy as np
import pandas as pd
import pytest

from manyfit.errors import InputError
from manyfit.inputs import csv_kernel, delimited
from manyfit.inputs.labeled_table import read_labeled_table
from manyfit.inputs.tables import open_table

LINES = [
    "x,code,town,y",
    *(f"{row / 8},{100 + row % 9},Oslo {row % 3},{row % 7}.5" for row in range(300)),
]


@pytest.fixture
def enable_kernel(monkeypatch):
    monkeypatch.setattr(csv_kernel, "BLOCK_BYTES", 1000)
    return lambda: monkeypatch.setattr(delimited, "KERNEL_MIN_BYTES", 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_numbers_are_rounded_as_python_rounds_them(tmp_path, enable_kernel, newline):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=2000) * 10.0 ** rng.integers(-7, 9, 2000)
    texts = [f"{x:{style}}" for x in numbers for style in (".5f", ".9e", ".6E", ".0f")]
    words = np.resize(['"a,""b"""', "Tromsø", "", '""', '5" nail'], len(texts))
    lines = ["x,word", *map(",".join, zip(texts, words, strict=True)), "NA,z", ",z"]
    (tmp_path / "t.csv").write_bytes(newline.join(lines).encode())
    enable_kernel()
    frame = open_table(tmp_path / "t.csv").read(convertible_names={"x", "word"})
    np.testing.assert_array_equal(
        frame.x.to_numpy(), [*map(float, texts), np.nan, np.nan], strict=True
    )
    assert frame.word[:5].fillna("null").tolist() == ['a,"b"', "Tromsø", "null", "null", '5" nail']


@pytest.mark.parametrize(
    "line",
    [
        "1.5,100,Oslo 1,2.5",
        "1.5,007,Oslo 1,2.5",
        "0.12345678901234567,1234567890123456789,Oslo 1,2.5",
        "1e400,-,Oslo 1,2.5",
        'about 3,"101",Oslo 1,',
        '1.5,100,"two\nlines",2.5',
        '1.5,100,"Oslo 1,2.5',
        "1.5,100,Oslo 1,2.5\r1.5,100,Oslo 1,2.5",
        "1.5,100,Oslo 1",
        "1.5,100,Oslo 1,2.5,7",
        "1.5,100,\udcff,2.5",
        LINES[0],
        ",,,",
        "",
    ],
)
def test_a_large_file_is_read_as_a_small_one_is(tmp_path, enable_kernel, line):
    path = tmp_path / "t.csv"
    path.write_bytes("\n".join([*LINES[:250], line, *LINES[250:]]).encode(errors="surrogateescape"))

    def summarize_table():
        try:
            table = read_labeled_table(path, "y")
        except InputError as error:
            return str(error)
        hashes = pd.util.hash_pandas_object(table.X).tolist()
        return table.schema, table.keys.tolist(), hashes, table.row_counts, table.warnings

    expected = summarize_table()
    enable_kernel()
    assert summarize_table() == expected
