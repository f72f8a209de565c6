import numpy as np
import pytest

import graphc
from graphc import nd
from graphc.runtime.process import counters
from tests.support.layouts import LAYOUTS, MATRIX, SPARSE_LAYOUTS, assert_holds, in_layout, tall_table

S = np.s_
PER_AXIS = [2, -1, S[:], S[1:3], S[::2], S[::-1], S[3:0:-2], S[3:1], S[2:99], S[1::99], [2, 0, 2], [-1, 1, 0], []]
KEYS = [
    *PER_AXIS,
    *(
        (a, b)
        for a in PER_AXIS
        for b in PER_AXIS
        if not (isinstance(a, list) and isinstance(b, list) and len(a) != len(b))
    ),
    (..., 1),
    np.int32(1),
    MATRIX > 1,
    MATRIX[:, 0] == 0,
    (np.array([[0], [2]]), np.array([2, 0])),
]


def as_graphc_shapes_it(expected, key, layout):
    """One element has shape (1,), and a csr array keeps both axes unless elements are picked."""
    full = key if isinstance(key, tuple) else (key, S[:]) if getattr(key, "ndim", 0) < 2 else ()
    if layout == "csr" and expected.ndim == 1 and any(isinstance(item, slice) or item is ... for item in full):
        return expected[None] if isinstance(full[0], int | np.integer) else expected[:, None]
    return np.atleast_1d(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reading_agrees_with_numpy_and_compiles_nothing(layout):
    array, before = in_layout(MATRIX, layout), counters.totals["programs"]
    for key in KEYS:
        assert_holds(array[key], as_graphc_shapes_it(MATRIX[key], key, layout))
    assert counters.totals["programs"] == before


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sampled(2)
def test_writing_agrees_with_numpy(layout):
    generator = np.random.default_rng(0)
    for key in KEYS:
        shape = MATRIX[key].shape
        whole = generator.integers(0, 3, shape).astype(np.float32)
        values = [0, 7, whole, *([whole[0]] if len(shape) == 2 and shape[0] else [])]
        cases = [(value, value) for value in values]
        if len(shape) == 2:
            cases += [(in_layout(whole, source), whole) for source in SPARSE_LAYOUTS]
        for value, plain in cases:
            array, expected = in_layout(MATRIX, layout), MATRIX.copy()
            array[key], expected[key] = value, plain
            assert_holds(array, expected)
            assert array._store.layout == layout


@pytest.mark.parametrize("layout", ["dense", "rows", "table"])
@pytest.mark.parametrize("key", [S[1:, :, 0], S[:, [1, 0], [0, 1]], S[[2, 0], :, [0, 1]], S[2, None], S[::-1, None, 1]])
def test_three_axes(layout, key):
    values = MATRIX.reshape(5, 2, 2).copy()
    array = in_layout(values, layout)
    assert_holds(array[key], values[key])
    array[key] = values[key] = 9
    assert_holds(array, values)


def test_what_storage_a_part_has():
    rows, csr = in_layout(MATRIX, "table"), in_layout(MATRIX, "csr")
    assert [rows[key].stype for key in (S[1:3], S[:, 1], 0, [0, 1])] == ["row_sparse"] * 2 + ["default"] * 2
    assert [csr[key].stype for key in (0, S[:, 1], [0, 1], (0, 1))] == ["csr"] * 3 + ["default"]
    assert rows[:] is rows and csr[...] is csr


def test_contiguous_parts_of_a_dense_array_are_views_and_others_are_copies():
    array = nd.zeros((3, 2))
    array[1][:] = 1
    array[2:][0, 1][:] = 2
    array[:, 0][:] = 5
    array[[0]][:] = 5
    assert array.tolist() == [[0, 0], [1, 1], [0, 2]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ids_may_be_an_ndarray_of_whole_floats(layout):
    assert_holds(in_layout(MATRIX, layout)[nd.array([4, 0])], MATRIX[[4, 0]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("key", "message"),
    [
        (5, "index 5 is out of range for axis 0"),
        (10**30, "out of range"),
        ((0, -5), "index -5 is out of range for axis 1"),
        ([0, 9], r"index\[1\] is 9"),
        ([0.5], r"index\[0\] is 0.5"),
        ((0, 0, 0), "too many"),
        (S[0.5:], "integers"),
        (S[::0], "step"),
        ("a", "real numbers"),
        (np.ones(2, bool), "mask"),
        (([0, 1], [0, 1, 2]), "broadcast"),
    ],
)
def test_a_bad_index_is_named_and_nothing_is_written(layout, key, message):
    array = in_layout(MATRIX, layout)
    with pytest.raises(graphc.IdError, match=message):
        array[key]
    with pytest.raises(graphc.IdError, match=message):
        array[key] = 1
    assert_holds(array, MATRIX)


def test_a_table_of_terabytes_is_indexed_at_the_cost_of_its_stored_rows():
    table = tall_table()
    stamp = table._store.stamp
    table[7, 1] = 3
    assert table._store.stamp != stamp
    assert table[[5, 6, 7, -1], 1].tolist() == [1, 0, 3, 2]
    assert table[6:].indices.tolist() == [1, 10**9 - 7]
    table[6:] = 0
    assert table.indices.tolist() == [5]


def test_a_very_wide_csr_is_indexed_at_the_cost_of_its_stored_values():
    wide = nd.sparse.csr_matrix(([3], [10**15], [0, 1, 1]), shape=(2, 10**16))
    wide[1, -1] = 4
    assert wide[:, [-1, 10**15]].tolist() == [[0, 3], [4, 0]]
    wide[0] = 0
    assert wide[:, 1:].indices.tolist() == [10**16 - 2]
