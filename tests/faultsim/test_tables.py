"""The one CSV reader and its writer. Fault lists and inputs test their own spellings."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faultsim import InputError
from faultsim.io.tables import read_table, write_table


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


@given(st.lists(st.tuples(st.text(" \t\r\n,;|\"'=+-@#a1é", max_size=6), st.floats()), min_size=1))
def test_any_text_and_number_come_back_and_none_is_a_formula(path, rows):
    texts, numbers = zip(*rows, strict=True)
    write_table(path, {"text": np.array(texts, object), "number": numbers})
    table = read_table(path, columns=["text", "number"])
    assert table.text("text").tolist() == list(texts)
    np.testing.assert_array_equal(table.numbers("number"), numbers)
    with path.open(newline="", encoding="utf-8") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r")) and not cell[1:].isdigit()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,234 0,5", [1.234, 0.5]),
        ("1.234 0.5", [1.234, 0.5]),
        ("1,234 7", [1.234, 7]),
        ("0.125 7", [0.125, 7]),
    ],
)
def test_a_mark_is_decimal_where_the_file_shows_it(cells, expected):
    text = "a;b\n" + "".join(f"{cell};x\n" for cell in cells.split())
    assert read_table(text.encode(), columns=["a", "b"]).numbers("a").tolist() == expected


@pytest.mark.parametrize("cell", ["1.234", "1.234,5", "1 234", "1_000", "50%", "#REF!"])
def test_a_number_that_could_be_misread_is_refused(cell):
    with pytest.raises(InputError, match="line 3: in column 'a'"):
        read_table(f"a;b\n7;x\n{cell};x\n".encode(), columns=["a", "b"]).numbers("a")


def test_lines_are_counted_past_titles_empty_rows_and_long_cells():
    table = read_table(b'Title\n\nA, Long-Name \n1,"two\nlines"\n,\n2,x\n', columns=["a", "long_name"])
    assert table.lines.tolist() == [4, 7]
    assert table.text("long name").tolist() == ["two\nlines", "x"]


def test_a_folder_or_a_missing_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "none.csv"):
        with pytest.raises(InputError, match="cannot read"):
            read_table(path, columns=None)
