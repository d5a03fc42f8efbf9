import math
from pathlib import Path

import pytest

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
