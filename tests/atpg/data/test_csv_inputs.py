"""Inputs as CSV files, as programs and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest

from atpg.data import load_inputs
from faultsim import InputError
from tests.support.mutation import count_refusals, damaged
from tests.support.plain_models import taking

MODEL = taking((3,))
VALUES = [[0.5, -1.25, 3], [0, 2, 0.75]]
SPELLINGS = {
    "bare": "0.5,-1.25,3\n0,2,0.75",
    "header": "a,b,c\n0.5,-1.25,3\n0,2,0.75\n",
    "European": "\ufeffA;B;C\r\n0,5;-1,25;3\r\n0;2;0,75\r\n",
    "title and empty rows": "Bench run 7;;\r\n;;\r\na;b;c\r\n0,5;-1,25;3\r\n;;\r\n0;2;0,75\r\n;;\r\n",
    "quoted commas": '"0,5","-1,25",3\n0,2,"0,75"\n',
    "spaces": " 0.5 , -1.25 , 3 \n\n 0 , 2 , 0.75 \n",
    "tabs": "0.5\t-1.25\t3\n0\t2\t0.75\n",
    "savetxt": "5.0e-01 -1.25e+00 3.0e+00\n0.0e+00 2.0e+00 7.5E-01\n",
    "labels": "ID,a,b,c, Label \n1,0.5,-1.25,3,cat\n2,0,2,0.75,dog\n",
    "y as an input": "x,y,z,label\n0.5,-1.25,3,7\n0,2,0.75,1\n",
    "y as the label": "x0,x1,x2,y\n0.5,-1.25,3,7\n0,2,0.75,1\n",
    "pandas": pd.DataFrame(VALUES).to_csv(),
}


@pytest.fixture
def load(tmp_path):
    def load(text, model=MODEL, **options):
        (tmp_path / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_inputs(tmp_path / "x.csv", model, **options)

    return load


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_inputs(load, name):
    assert load(SPELLINGS[name]).tolist() == VALUES
    assert load(SPELLINGS[name], limit=1).tolist() == VALUES[:1]


def test_the_numbers_that_pandas_writes_as_titles_are_no_input(load):
    values = np.random.default_rng(0).random((2, 9), np.float32)
    np.testing.assert_array_equal(load(pd.DataFrame(values).to_csv(index=False), taking((9,))), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\r\n,,\r\n", "is empty"),
        ("a,b,c\n", "no row of numbers"),
        ("0.5,1,2\n0.5,1\n", "line 2: in column 3, a number is missing"),
        ("0.5,1,2\n\n0.5,1,2,3\n", "line 3: 4 cells, where 3 are expected"),
        ("O.5,1,2\n0.5,1,2\n", "line 1: in column 1, 'O.5' is not a number"),
        ("a,b,c\n0.5,#N/A,2\n", "line 2: in column 'b'"),
        ("#DIV/0!,1,2\n0.5,1,2\n", "line 1: in column 1, '#DIV/0!' is not a number"),
        ("x1,x10,x2\n0.5,1,2\n", "the column 'x10' before 'x2'"),
        ("0.5,1,2\n1,inf,2\n", "line 2: an input is NaN or infinite"),
        ("7,0.5,1,2\n", "line 1: a row has 4 values, and the model takes 3: to leave out"),
        ("label,a,b\n7,0.5,1\n", "line 2: a row has 2 values beside the columns 'label'"),
        ("0,1,2\n0.5,1,2\n", "line 1: this row could be an input or a header"),
        ("1.234;0,5;1\n", "line 1: .* could be thousands or a fraction"),
        ("0,128,255\n", "whole numbers from 0 to 255, .* --scale 1/255"),
        ("0.5,1,2\n".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_refused_with_its_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("name", ["title and empty rows", "labels", "pandas", "quoted commas", "savetxt"])
def test_a_damaged_file_is_read_or_refused(load, name, count=150):
    assert 0 < count_refusals(load, damaged(SPELLINGS[name].encode(), count)) < count
