import gzip
from datetime import date, datetime
from decimal import Decimal
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from manyfit.errors import InputError
from manyfit.inputs.parse_context import InputWarning
from manyfit.inputs.row_counts import DropReason
from manyfit.inputs.tables import open_table, read_table

CLEAN = "town,price,sold\nOslo,1234.5,2024-01-31\nBergen,-2,2024-03-04\nOslo,,2023-12-01\n"
VALUES = {
    "town": ["Oslo", "Bergen", "Oslo"],
    "price": [1234.5, -2, np.nan],
    "sold": pd.to_datetime(["2024-01-31", "2024-03-04", "2023-12-01"]).tolist(),
}
SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "row count footer": CLEAN + "(3 rows)\n",
    "joined exports with quoted names": CLEAN.replace("Berg", '\ufeff"town","price","sold"\nBerg'),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "spaces between thousands": CLEAN.replace(",", ";").replace("1234.5", "1\u202f234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.50"'),
    "accounts": CLEAN.replace("1234.5", "$1234.5").replace(",-2,", ",($2),"),
    "units": CLEAN.replace("1234.5", "1234.5 kg").replace(",-2,", ",\u22122 kg,"),
    "title": "Sales, all towns\nExported: 2024-05-01\n\n" + CLEAN,
    "padded title": "Sales,,\nBy:,Ann,\n,,\n" + CLEAN,
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "row of units": CLEAN.replace("sold\n", "sold\n,(EUR),\n"),
    "empty rows": CLEAN.replace("Bergen", "\n   \n,,\nBergen") + ",,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "stray spaces": CLEAN.replace(",", " , "),
    "spaced quotes": CLEAN.replace(",", ", ").replace("1234.5", '"1,234.5"'),
    "letter case": CLEAN.replace("\nOslo,,", "\noslo,,"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-03-04", "4/3/24"),
    "month first": CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-03-04", "3/4/2024"),
    "dots": CLEAN.replace("2024-03-04", "04.03.2024"),
    "month names": CLEAN.replace("2024-01-31", "31-Jan-24").replace(
        "2024-03-04", '"March 4, 2024"'
    ),
    "header over two lines": CLEAN.replace("town", '"town\n"'),
}


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_clean(frame):
    np.testing.assert_equal({name: cells.tolist() for name, cells in frame.items()}, VALUES)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_values(write_file, spelling):
    assert_clean(read_table(write_file(SPELLINGS[spelling])))


def test_gzip_is_read(tmp_path):
    (tmp_path / "t.TSV.GZ").write_bytes(gzip.compress(SPELLINGS["tabs"].encode()))
    assert_clean(read_table(tmp_path / "t.TSV.GZ"))


def test_a_workbook_gives_its_first_table_or_the_named_sheet(tmp_path):
    workbook = Workbook()
    sheet = workbook.create_sheet("Sales")
    rows = [["Report"], [], list(VALUES), ["Oslo", 1234.5, datetime(2024, 1, 31)]]
    for row in [*rows, ["Bergen", "-2", date(2024, 3, 4)], ["Oslo", None, "2023-12-01"]]:
        sheet.append([None, *row])
    other = workbook.create_sheet("Other")
    other.append(["a"]), other.append([7])
    workbook.save(path := tmp_path / "t.xlsx")
    assert_clean(read_table(path))
    assert read_table(path, sheet="other")["a"].tolist() == [7]
    with pytest.raises(InputError, match='no sheet "Sale"; did you mean "Sales"'):
        read_table(path, sheet="Sale")


def test_parquet_gives_the_same_values_from_a_file_a_directory_or_a_url(tmp_path):
    prices = [Decimal("1234.5"), Decimal("-2.0"), None]
    table = pa.table(VALUES | {"price": prices, "sold": [day.date() for day in VALUES["sold"]]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=2)
    assert_clean(read_table(tmp_path / "t.parquet"))
    assert_clean(read_table(f"file://{tmp_path}/t.parquet"))
    pq.write_to_dataset(table, tmp_path / "parts", partition_cols=["town"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert_clean(read_table(tmp_path / "parts").iloc[[1, 0, 2]][list(VALUES)])


@given(st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=1), st.booleans())
def test_numbers_with_thousands_marks_round_trip(tmp_path_factory, values, european):
    marks = str.maketrans(",.", ".," if european else ",.")
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    path.write_text("a;b\n" + "".join(f"{value:,.2f};x\n".translate(marks) for value in values))
    assert read_table(path)["a"].tolist() == values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,234;0,5\n", 1.234),
        ("a;b\n1,234;0.5\n", 1234),
        ("a;b\n1.234;0,5\n", 1234),
        ("a;b\n1.234;1\n1.234.567;1\n", 1234),
        ('a,b\n"1,234",1\n', 1234),
        ("a\tb\n1.234\t1\n", 1.234),
        ("a\n1,5\n2,25\n3\n", 1.5),
        ("a,b\n12.5%,1\n", 0.125),
    ],
)
def test_the_column_or_the_file_determines_the_decimal_mark(write_file, text, expected):
    assert read_table(write_file(text))["a"].iloc[0] == expected


def test_another_column_determines_the_order_of_day_and_month(write_file):
    frame = read_table(write_file("a,b\n03/04/2020,12/25/2020\n"))
    assert frame["a"].iloc[0] == pd.Timestamp("2020-03-04")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n7;1\n1,234;2\n", 'row 3, column "a": "1,234" is ambiguous'),
        ("a,b\n03/04/2020,1\n", 'row 2, column "a": "03/04/2020" is ambiguous'),
        ("a,b\n1,2\n\n3,4,5\n6,7\n", "row 4 has 3 cells where the header has 2"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "row 4 has 2 cells where the header has 3"),
        ("a,b,a\n1,2,3\n", 'two columns are named "a"'),
        ("a,b", "empty"),
        ("", "empty"),
        (",".join(f"c{index}" for index in range(20_001)), "limit of 20,000"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_read_is_rejected_with_its_location(write_file, text, message):
    with pytest.raises(InputError, match=f"t.csv: .*{message}"):
        read_table(write_file(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("rows_before", [0, 50_000])
def test_another_encoding_is_read_only_when_named(write_file, encoding, rows_before):
    path = write_file("town,n\n" + "Oslo,1\n" * rows_before + "Tromsø,2\n", encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert read_table(path, encoding=encoding)["town"].iloc[-1] == "Tromsø"


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_a_damaged_file_is_named(write_file, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read_table(write_file("not what its name says", name))


def test_an_invalid_value_is_named_by_its_row_and_the_column_stays_numbers(write_file):
    lines = [f"{row}.5,x" for row in range(70_000)]
    lines[10], lines[69_000] = "  ", "about 3,x"
    with pytest.warns(InputWarning, match='row 69003, column "a": "about 3" is not a number'):
        frame = read_table(write_file("Title\na,b\n" + "\n".join(lines)))
    assert (frame["a"].dtype, frame["a"].count()) == (float, 69_998)


def test_a_scale_that_ends_in_a_word_is_categories(write_file):
    frame = read_table(write_file("doors,n\n" + "2,1\n3,1\n4,1\n5more,1\n" * 5))
    assert frame["doors"].cat.categories.tolist() == ["2", "3", "4", "5more"]


def test_a_row_of_totals_is_left_out(write_file):
    with pytest.warns(InputWarning, match="totals"):
        assert_clean(read_table(write_file(CLEAN + "Total,1232.5,\n")))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("M,0.4,15\nF,0.3,7\n", ["1", "2", "3"]),
        ("0,1,2\n5,3,1\n", ["0", "1", "2"]),
        ("town,2020,2021\nOslo,5.5,3.5\nBergen,1.5,2.5\n", ["town", "2020", "2021"]),
        ("400.5,402.5,404.5,fat\n0.1,0.3,0.2,7\n", ["400.5", "402.5", "404.5", "fat"]),
        ("400.5,402.5,404.5,kind\n0.1,0.3,0.2,a\n", ["400.5", "402.5", "404.5", "kind"]),
        ("cat\ndog\ncat\n", ["1"]),
        (",a\n0,5\n1,6\n", ["Unnamed: 0", "a"]),
        ('"a","b"\n"r1",5,6\n"r2",7,8\n', ["Unnamed: 0", "a", "b"]),
        ("mass, kg;size, m\n1,5;2,5\n3,5;4,5\n", ["mass, kg", "size, m"]),
        ("tags,n\na;b,1\nc;d,2\ne;f,3\n", ["tags", "n"]),
    ],
)
def test_the_header_is_distinguished_from_data(write_file, text, names):
    assert open_table(write_file(text)).names == names


@pytest.mark.parametrize("above", ["", "Leaves\n\n", "# exported\n# by me\n", "sep=,\n"])
def test_a_title_above_one_column_is_skipped(above, tmp_path):
    (tmp_path / "labels.csv").write_text(above + "label\n" + "oak\nash\n" * 10)
    assert read_table(tmp_path / "labels.csv")["label"].tolist() == ["oak", "ash"] * 10


def make_lines(row_count):
    return ["y,a,note,city", *(f"{row}.5,{row % 7},fine,Rome" for row in range(row_count))]


@pytest.mark.parametrize(
    ("row_count", "quotes"),
    [
        (300, {101: "Rome"}),
        (300, {101: "fine"}),
        (300, {3: "Rome"}),
        (300, {300: "Rome"}),
        (300, {301: "Rome"}),
        (300, {1: "note"}),
        (300, {101: "Rome", 250: "Rome"}),
        (300, {101: "fine", 102: "fine"}),
        (300, {101: "fine", 250: "Rome"}),
        (120_000, {60_001: "Rome"}),
        (120_000, {60_001: "Rome", 60_900: "Rome"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_quote_that_absorbs_rows_is_rejected_with_its_line(
    write_file, row_count, quotes, newline
):
    lines = make_lines(row_count)
    for line_number, word in quotes.items():
        lines[line_number - 1] = lines[line_number - 1].replace(word, f'"{word}')
    with pytest.raises(InputError, match=f"line {min(quotes)} opens a quote"):
        read_table(write_file(newline.join(lines) + newline))


def test_an_unclosed_quote_in_a_column_of_text_is_rejected(write_file):
    lines = ["review", *(f"review number {row}" for row in range(30)), '"last\nreview"\n']
    assert len(open_table(write_file("\n".join(lines))).read()) == 31
    with pytest.raises(InputError, match="line 33 opens a quote"):
        open_table(write_file("\n".join([*lines[:-1], "fine", '"good', "bad", "poor"]))).read()


@pytest.mark.parametrize("row", [1, 100_000])
def test_quoted_line_breaks_and_inch_marks_are_values(write_file, row):
    lines = make_lines(100_001)
    lines[row] = '1.5,2,"first, second, third, fourth\nfifth, sixth\n",Rome'
    lines[row + 1] = '1.5,2,a 5" nail,Rome'
    notes = open_table(write_file("\n".join(lines))).read()["note"].tolist()
    assert len(notes) == 100_001
    assert notes[row - 1 : row + 1] == ["first, second, third, fourth\nfifth, sixth\n", 'a 5" nail']


@pytest.mark.parametrize(
    "header", ["y,a,note,city", "\ufeffy,a,note,city", '"Y","A","NOTE","CITY"']
)
def test_rows_that_are_not_data_are_counted_by_reason(write_file, header):
    lines = make_lines(60)
    lines[30:30] = [header, "", ",,,", "# second export"]
    messages = []
    reader = open_table(write_file("\n".join([*lines, "Total,9,,"])), warn=messages.append)
    assert reader.read()["y"].tolist() == [f"{row}.5" for row in range(60)]
    assert reader.dropped_rows == {
        DropReason.REPEATED_HEADER: 1,
        DropReason.BLANK: 2,
        DropReason.COMMENT: 1,
        DropReason.TOTALS: 1,
    }
    assert "row 31 repeats the header" in messages[0]


def test_a_repeated_header_in_another_order_is_rejected(write_file):
    with pytest.raises(InputError, match="row 4 repeats the header with the columns in another"):
        read_table(write_file("a,b\n1,2\n3,4\nb,a\n6,5\n"))


@pytest.mark.parametrize(
    "headers",
    [
        [",Response,Response"],
        ["Your number,Do you cycle?,Where do you live?", '{"Id":1},{"Id":2},{"Id":3}'],
    ],
)
def test_the_additional_header_rows_of_a_survey_are_not_data(write_file, headers):
    rows = [f"{5000 + row},{['Yes', 'No'][row % 2]},{'NESW'[row % 4]}" for row in range(60)]
    reader = open_table(write_file("\n".join(["id,q1,q2", *headers, *rows])), warn=[].append)
    assert len(reader.read()) == 60
    assert reader.dropped_rows == {DropReason.SECOND_HEADER: len(headers)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 1.5 -0.5  2\n-2.5  0.5 30\n", {"1": [1.5, -2.5], "2": [-0.5, 0.5], "3": [2, 30]}),
        ("a b\n1 2\n3 4\n", {"a": [1, 3], "b": [2, 4]}),
        (
            '18.0   8\t"ford pinto"\n15.0   6\t"fiat"\n',
            {"1": [18, 15], "2": [8, 6], "3": ["ford pinto", "fiat"]},
        ),
        ("1.5\t\t2\n2.5\t4\n3.5\t\t\t6\n", {"1": [1.5, 2.5, 3.5], "2": [2, 4, 6]}),
        ("max power\n74 bhp\n90 bhp\n", {"max power": [74, 90]}),
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ("start time\n2024-01-01 10:00\n", {"start time": [pd.Timestamp("2024-01-01 10:00")]}),
    ],
)
def test_whitespace_delimits_columns_but_not_single_values(write_file, text, expected):
    assert read_table(write_file(text, "t.data")).to_dict("list") == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.arff", "% note\n@relation beams\n@attribute a numeric\n@data\n1\n"),
        ("t.txt", "% note\n@RELATION beams\n@attribute a numeric\n@data\n1\n"),
        ("t.csv", '{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n'),
        ("t.csv", "<!DOCTYPE html>\n<p>Sign in</p>\n"),
    ],
)
def test_another_format_is_rejected_as_unsupported(write_file, name, text):
    with pytest.raises(InputError, match="unsupported format"):
        read_table(write_file(text, name))


def test_a_merged_cell_fills_its_range_in_an_ods_file(tmp_path):
    def make_cell(text, attributes=""):
        return (
            f'<table:table-cell office:value-type="string" {attributes}>'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    def make_sheet(name, *rows):
        rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        gap = (
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
        )
        return f'<table:table table:name="{name}">{gap}{rows}</table:table>'

    repeated, merged = 'table:number-columns-repeated="2"', 'table:number-rows-spanned="2"'
    sheets = make_sheet("notes", make_cell("x"), make_cell("y", merged)) + make_sheet(
        "data",
        make_cell("a") + make_cell("b") + make_cell("region"),
        make_cell(1, repeated) + make_cell("south", merged),
        make_cell(2, repeated) + "<table:covered-table-cell/>",
        make_cell(3, repeated) + make_cell("north"),
    )
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text")
    )
    with ZipFile(path := tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}>{sheets}</office:document-content>",
        )
    expected = {"a": [1, 2, 3], "b": [1, 2, 3], "region": ["south", "south", "north"]}
    assert read_table(path, sheet="data").to_dict("list") == expected


def test_a_hidden_sheet_is_skipped_and_a_merged_cell_fills_its_range(tmp_path):
    workbook = Workbook()
    sheet = workbook.create_sheet("current")
    workbook.active.append(["old"]), workbook.active.append([1])
    workbook.active.sheet_state = "hidden"
    workbook.active = sheet
    for row in (["Title"], ["region", "a", "b"], ["south", 1, 2], [None, 3], ["north", None, 6]):
        sheet.append(row)
    for cells in ("A1:C1", "A3:A4", "B4:C4"):
        sheet.merge_cells(cells)
    workbook.save(path := tmp_path / "t.xlsx")
    expected = {"region": ["south", "south", "north"], "a": [1, 3, np.nan], "b": [2, 3, 6]}
    np.testing.assert_equal(read_table(path).to_dict("list"), expected)
    assert list(read_table(path, sheet="1")) == ["old"]


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/0.commit", "metadata/v1.metadata.json"]
)
def test_a_table_with_a_transaction_log_is_rejected(tmp_path, log):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "part-0.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match="deleted rows"):
        read_table(tmp_path)


def test_hive_partition_values_are_strings_until_they_are_parsed(tmp_path):
    table = pa.table({"a": [1, 2, 3], "label": ["007", "a/b", None], "year": [2023, 2024, 2024]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["label", "year"])
    actual = read_table(tmp_path).sort_values("a").to_dict("list")
    np.testing.assert_equal(actual, table.to_pydict() | {"label": ["007", "a/b", np.nan]})


def test_int96_timestamps_do_not_overflow(tmp_path):
    table = pa.table({"ends": [datetime(9999, 12, 31), datetime(1, 1, 1)]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t.parquet")["ends"].tolist() == table["ends"].to_pylist()


def make_random_table(rng):
    row_count = rng.integers(30, 60)
    columns = {
        "real": rng.normal(size=row_count).round(6) * 10.0 ** rng.integers(-3, 9),
        "count": rng.integers(-(10**6), 10**6, row_count).astype(float),
        "flag": rng.random(row_count) < 0.5,
        "code": rng.choice(["007", "010", "120"], row_count),
        "word": rng.choice(["a,b", 'say "hi"', "x;y", "Tromsø", "two words", "'"], row_count),
        "time": np.datetime64("1950-01-01", "us")
        + rng.integers(3e9, size=row_count).astype("m8[s]"),
    }
    frame = pd.DataFrame(columns).astype({"flag": "boolean"})
    frame = frame.mask(rng.random(frame.shape) < 0.1).assign(position=np.arange(row_count) / 2)
    return frame[rng.permutation(frame.columns)]


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False, na_rep="NA"),
    "comma.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=7),
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_tables_round_trip(tmp_path, name):
    for seed in range(8):
        expected = make_random_table(np.random.default_rng(seed))
        WRITERS[name](expected, tmp_path / name)
        actual = read_table(tmp_path / name).astype({"code": "str", "word": "str"})
        pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected, rtol=1e-14, atol=0)
