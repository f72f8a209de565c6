import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd
from graphc.ndarray._convert import as_store
from graphc.runtime.process import counters
from tests.support.layouts import LAYOUTS, MATRIX, SPARSE_LAYOUTS, assert_holds, in_layout, tall_table


@pytest.mark.parametrize(
    ("value", "dtype"),
    [([1], "int64"), ([1.5], "float32"), (np.zeros(1), "float64"), (np.uint32([1]), "int64"), ([True], "bool")],
)
def test_an_operand_keeps_its_dtype_where_it_can(value, dtype):
    assert as_store(value).dtype == dtype


@pytest.mark.parametrize("source", [*LAYOUTS, "numpy", "scipy"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_assignment_keeps_store_layout_and_dtype(layout, source):
    target = in_layout(np.ones((5, 4), np.float64), layout)
    store, stamp = target._store, target._store.stamp
    foreign = {"numpy": MATRIX, "scipy": scipy.sparse.coo_array(MATRIX)}
    target[:] = foreign[source] if source in foreign else in_layout(MATRIX, source)
    assert_holds(target, MATRIX)
    assert target._store is store and (store.layout, store.dtype) == (layout, "float64")
    assert (store.stamp == stamp) == (layout == "dense")
    if target.stype == "row_sparse":
        assert target.indices.tolist() == [0, 2, 4]


@pytest.mark.parametrize("value", [2, [1, 0, 2, 0], [[1], [0], [0], [2], [0]], np.ones((1, 1, 4))])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_assignment_broadcasts(layout, value):
    target, expected = in_layout(MATRIX, layout), MATRIX.copy()
    target[:] = expected[:] = value
    assert_holds(target, expected)


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_assigning_zero_empties_a_sparse_array(layout):
    target = in_layout(MATRIX, layout)
    target[:] = 0
    assert target.indices.size == 0 and target._store.layout == layout


@pytest.mark.parametrize("key", [slice(None), slice(0, 5), [0, 1, 2, 3, 4]])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_failed_assignment_changes_nothing(layout, key):
    target = in_layout(MATRIX.astype(np.int32), layout)
    fraction = np.ones((5, 4))
    fraction[4, 3] = 0.5
    for value in (fraction, in_layout(fraction, "csr"), np.ones((4, 4)), in_layout(np.ones((4, 4)), "rows"), "1"):
        with pytest.raises(graphc.GraphcError):
            target[key] = value
        assert_holds(target, MATRIX)


def test_assignment_keeps_a_stored_row_of_zeros_and_shares_nothing():
    source = nd.sparse.row_sparse_array(([[0, 0], [1, 1]], [0, 1]), shape=(3, 2))
    target = in_layout(np.ones((3, 2), np.float32), "table")
    target[:] = source
    source[1] = 9
    assert (target.indices.tolist(), target.data.tolist()) == ([0, 1], [[0, 0], [1, 1]])


def test_overlapping_views_are_assigned_as_if_copied_first():
    array = nd.arange(5)
    array[1:] = array[:-1]
    assert array.tolist() == [0, 0, 1, 2, 3]


def test_a_table_is_filled_without_a_second_copy():
    table, values = in_layout(np.zeros((1 << 16, 64), np.float32), "table"), np.full((1 << 16, 64), 0.5)
    before = counters.totals["allocated_bytes"]
    tracemalloc.start()
    table[:] = values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + counters.totals["allocated_bytes"] - before < table.size
    assert table._store.is_full() and table[-1].tolist() == [0.5] * 64


def test_filling_a_table_larger_than_memory_is_refused():
    table = tall_table()
    for key in (slice(None), slice(1, None)):
        with pytest.raises(graphc.OutOfMemoryError):
            table[key] = 1
    assert table.indices.tolist() == [5, 10**9 - 1]
    table[:] = 0
    assert table.indices.size == 0
