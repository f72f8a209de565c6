import decimal
import enum
import itertools
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphc
from graphc.io import Categories, FrameIter, Keys, Numbers

A, B, C, GAP = Keys("x").encode(["a", "b", "c", None]).tolist()


def read(tmp_path, text, description, **options):
    (tmp_path / "a.csv").write_text(text)
    return next(FrameIter(tmp_path / "a.csv", description, **options)).data[0].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b| c", None, "a||c", " NA ", ""],
        [["a", "b", "c"], None, ["a", None, "c"], [], np.nan],
        ["['a', 'b', 'c']", "[]", '["a",null,"c"]', None, ""],
        ["['a' 'b'\n 'c']", "", "a|None|c", "[]", ""],
    ],
)
def test_lists_are_padded_and_cut_and_a_gap_keeps_its_place(cells):
    def rows(**options):
        found = Keys("x", split="|", **options).encode(cells).tolist()
        assert not any(map(any, (found[1], *found[3:])))
        return found[0], found[2]

    assert rows() == ([A, B, C], [A, GAP, C])
    assert rows(max_length=2, keep="first") == ([A, B], [A, GAP])
    assert rows(max_length=2, keep="last") == ([B, C], [GAP, C])
    with pytest.raises(ValueError, match="row 1, column 'x': the list has 3 items"):
        rows(max_length=2)


def test_several_spaces_between_words_are_one():
    assert Keys("x", split=" ").encode([" a  b ", "c"]).tolist() == [[A, B], [C, 0]]


@pytest.mark.parametrize(("cell", "split"), [("[3, 8, 21]", ","), ("[ 3  8 21]", " "), ("[3. 8. 21.]", "|")])
def test_a_list_as_pandas_writes_it_has_the_keys_of_its_items(cell, split):
    assert Keys("x", split=split).encode([cell]).tolist() == Keys("x").encode([[3, 8, 21]]).tolist()


@pytest.mark.parametrize(("cell", "split"), [("[a, b]", ","), ("{3,8}", ","), ("(3, 8)", ", "), ("[1 2 ... 9]", " ")])
def test_other_lists_in_brackets_are_refused(cell, split):
    with pytest.raises(graphc.FormatError, match="row 2, column 'x': .* has brackets"):
        Keys("x", split=split).encode(["a", cell])


def test_brackets_that_are_part_of_an_item_stay():
    cells = ["(no genres listed)", "[deleted]"]
    assert Keys("x", split="|").encode(cells).tolist() == [[key] for key in Keys("x").encode(cells).tolist()]


def test_a_batch_of_empty_lists_has_one_place():
    assert Keys("x", split="|").encode([None, None]).tolist() == [[0], [0]]


def test_one_long_list_widens_only_its_own_batch():
    frame = pa.table({"x": [[1, 2, 3]] * 100_000 + [list(range(1000))]})
    Keys("x").encode(frame[:1])
    tracemalloc.start()
    try:
        widths = [batch.data[0].shape[1] for batch in FrameIter(frame, Keys("x"), batch_size=256, shuffle=True)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(widths)[-2:] == [3, 1000] and peak < 20e6


def test_lists_of_numbers():
    assert Numbers("x").encode([[0.75, 0.25], [1.0]]).tolist() == [[0.75, 0.25], [1, 0]]
    dwell = Numbers("x", split="|", max_length=2, keep="last", missing=-1)
    assert dwell.encode(["1|2|3", "|4", None, "[5]"]).tolist() == [[2, 3], [-1, 4], [0, 0], [5, 0]]
    with pytest.raises(graphc.FormatError, match="row 2, column 'x': the value is missing"):
        Numbers("x").encode([[1, 2], [3, None]])


@pytest.mark.parametrize(
    "cells",
    [
        [1_700_000_001, None, 2**63 - 1],
        ["1700000001.0", "NA", f" {2**63 - 1}"],
        pa.array([1_700_000_001, None, 2**63 - 1], pa.uint64()),
    ],
)
def test_integers_are_exact(cells):
    assert Numbers("x", dtype="int64", missing=-1).encode(cells).tolist() == [1_700_000_001, -1, 2**63 - 1]


@pytest.mark.parametrize(("cell", "message"), [(1.5, "not an int64"), (str(2**63), "not an int64"), (1e18, "rounded")])
def test_what_is_no_exact_integer_is_refused(cell, message):
    with pytest.raises(graphc.FormatError, match=f"column 'x': .*{message}"):
        Numbers("x", dtype="int64").encode([cell])


def test_a_number_that_stands_for_a_missing_one_does_so_in_a_frame_too():
    batches = FrameIter(pd.DataFrame({"x": [-999.0, 2]}), Numbers("x", missing=0), missing_values=["-999"])
    assert next(batches).data[0].tolist() == [0, 2]


def test_unknown_values_may_have_a_place_of_their_own():
    assert Categories("x", ["a", "b"], unknown=2).encode(["b", "z", None]).tolist() == [1, 2, 2]
    assert Categories("x", {"a": 1, None: 2}, unknown=0.5).encode(["z", "NA"]).tolist() == [0.5, 2]
    with pytest.raises(graphc.FormatError, match="column 'x': .* another kind"):
        Categories("x", [False, True], unknown=2).encode([0, 1])


def test_a_category_is_no_missing_value_whatever_its_name(tmp_path):
    assert read(tmp_path, "x,y\nNA,1\n,1\nnull,1\n", Categories("x", [None, "NA"])) == [1, 0, 0]


def test_categories_keep_the_spelling_of_text_and_compare_numbers_as_numbers():
    assert Categories("x", ["1.1", "1.10"]).encode(["1.10", "1.1"]).tolist() == [1, 0]
    assert Categories("x", ["01", "02"]).encode([2, 1]).tolist() == [1, 0]
    assert Categories("x", [1, 2.5]).encode(["2.50", "01"]).tolist() == [1, 0]
    with pytest.raises(
        graphc.FormatError, match=re.escape("column 'x': it holds numbers, and as such values has '1.1")
    ):
        Categories("x", ["1.1", "1.10"]).encode([1.1])


def test_encode_takes_the_values_of_one_column_or_a_frame_of_several():
    both = Keys(["x", "y"], namespace="x")
    for values in ({"x": ["a"], "y": ["b"]}, {"x": "a", "y": "b"}, pd.DataFrame({"y": ["b"], "x": ["a"]})):
        assert both.encode(values).tolist() == [[A, B]]
    for values in (
        ("a", "b"),
        np.array(["a", "b"]),
        pd.Series(["a", "b"], name="other"),
        pa.chunked_array([["a"], ["b"]]),
    ):
        assert Keys("x").encode(values).tolist() == [A, B]
    assert Keys("x").encode([]).shape == (0,) and Keys("x", max_length=2).encode([]).shape == (0, 2)
    with pytest.raises(graphc.InvalidTypeError, match="expected a list of values"):
        Keys("x").encode("ab")


def test_the_columns_of_an_iterator_hold_later_values_to_what_it_has_read_and_the_users_own_do_not():
    own = Keys("x")
    list(train := FrameIter({"x": [7]}, own))
    remembering = pickle.loads(pickle.dumps(train.columns["data"]))
    assert remembering == own
    assert remembering.encode(["007"]).tolist() == own.encode([7]).tolist() != own.encode(["007"]).tolist()


def test_a_key_does_not_depend_on_the_types_of_the_values_beside_it():
    values = [1, 1.5, True, np.True_, np.float16(0.1), "a", b"x", decimal.Decimal("1.10"), np.datetime64("2024-01-31")]
    alone = [Keys("x").encode([value]).item() for value in values]
    for j, k in itertools.product(range(len(values)), repeat=2):
        assert Keys("x").encode([values[j], None, values[k]]).tolist() == [alone[j], GAP, alone[k]]
        assert Keys("x").encode([[values[j]], None, [values[k]]]).tolist() == [[alone[j]], [0], [alone[k]]]


def test_arrays_of_other_libraries_and_their_elements_give_the_keys_of_their_numbers():
    torch = pytest.importorskip("torch")
    one, two = Keys("x").encode([1, 2]).tolist()
    for array in (torch.tensor, graphc.nd.array, np.ma.array):
        assert Keys("x").encode(array([1, 2])).tolist() == [one, two] == Keys("x").encode([array(1), array(2)]).tolist()
        assert Keys("x").encode(array([[1, 2]])).tolist() == [[one, two]] == Keys("x").encode([array([1, 2])]).tolist()
    assert Keys("x").encode(np.ma.array([[1, 2]], mask=[[0, 1]])).tolist() == [[one, GAP]]
    assert Keys("x").encode([np.ma.masked, 2]).tolist() == [GAP, two]


def test_categories_may_be_listed_as_bytes_or_as_members_of_an_enum():
    letter = enum.Enum("Letter", {"A": "a"}, type=str).A
    assert Categories("x", [letter, b"b"], unknown=2).encode([letter, "a", b"b", "b"]).tolist() == [0, 0, 1, 1]
