import gzip
import math
from pathlib import Path

import pytest

from trimtab.core import tables
from trimtab.core.errors import UserError
from trimtab.core.tables import read_table


def numbers(text):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(Path("t.csv"), ["a", "b"]).numbers(["a", "b"]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n0.5,2\n-1,30\n",
        "\ufeffa,b\r\n0.5,2\r\n-1,30",
        "A;B\n0,5;2\n-1;30\n",
        "a\tb\n0.5\t2\n-1\t3e1\n",
        "My inputs\n\n b , a ,\n2, 0.5,\n,,\n30,−1,\n\n",
        'a,b\n"0,5",2\na,b\n-1,30\n',
    ],
)
def test_files_as_people_save_them(text):
    assert numbers(text) == [[0.5, -1], [2, 30]]


def test_an_empty_cell_is_missing():
    assert all(math.isnan(column[0]) for column in numbers("a,b,c\n,N/A,x\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,two\n", "line 2: 'two' in column 'b' is not a number"),
        ('a,b\n"1,234",2\n', "may be a decimal or a thousand"),
        ("a,b\n1,2,3\n", "line 2: more cells"),
        ("a,c\n1,2\n", "no column 'b'"),
        ("a,b,b\n1,2,3\n", "2 columns named 'b'"),
        ("", "no column 'a'"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_name_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        numbers(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"2,079,005",1\n"265,689","1,000.5"\n', [[2079005, 265689], [1, 1000.5]]),
        ("a;b\n2.079.005;0,5\n265.689;1,250\n", [[2079005, 265689], [0.5, 1.25]]),
        ("a;b\n265\xa0689;1'000\n", [[265689], [1000]]),
        ("a;b;c\n1,234;2;0,5\n", [[1.234], [2]]),
        ("a\tb\n1.234\t2\n", [[1.234], [2]]),
        ("```csv\na,b\n1,2\n```\n", [[1], [2]]),
    ],
)
def test_the_file_shows_what_its_marks_mean(text, expected):
    assert numbers(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\tc\n1.234\t2\t0,5\n", "line 2: '1.234' in column 'a' may be a decimal or a thousand"),
        ("a;b\n1.234;2\n", "may be a decimal or a thousand"),
        ('a,b,c\n1,2,"5 inch\n3,4,x\n', "line 2: a quote is never closed"),
        ('a,b\n"1\n2",3\n', "line 2: '1\n2' in column 'a' is not a number"),
        ("a,b\n1,2\n3,İnf\n", "line 3: 'İnf' in column 'b' is not a number"),
        ("a,b\n1_0,2\n", "'1_0' in column 'a' is not a number"),
        ("a;b\n" + "1" * 100_000 + "x;2\n", "is not a number"),
        ("a,b" + ",c" * 10_000 + "\n" + "1\n" * 10_000, "more than the limit of 67,108,864 cells"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_what_would_be_misread_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        numbers(text)


def test_a_header_longer_than_any_cell_may_be():
    assert numbers("a;b" + ";column" * 20_000 + "\n1;2\n") == [[1], [2]]


def test_rows_keep_their_order_text_and_lines_over_many_pieces(monkeypatch):
    monkeypatch.setattr(tables, "PIECE_CELLS", 8)
    rows = [[str(i), f"a label too long to be held in place, {i}"] for i in range(50)]
    Path("t.csv").write_text("a;b\n" + "".join(";".join(row) + "\n\n" for row in rows) + "x;y\n")
    table = read_table(Path("t.csv"), ["a"])
    assert table.rows[:-1].tolist() == rows
    assert table.only(slice(50)).numbers(["a"]).tolist() == [list(range(50))]
    with pytest.raises(UserError, match="line 102: 'x'"):
        table.numbers(["a"])


def test_a_packed_table_is_measured_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 2**20)
    Path("t.csv.gz").write_bytes(gzip.compress(b"a\n1\t2\n" + b"\n" * 2**20))
    with pytest.raises(UserError, match="larger than the limit of 1 MiB"):
        read_table(Path("t.csv.gz"), ["a"])
