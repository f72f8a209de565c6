import operator

import numpy as np
import pytest

import graphc
from graphc import nd
from graphc.runtime.process import counters
from tests.support.layouts import LAYOUTS, MATRIX, SPARSE_LAYOUTS, assert_holds, in_layout, tall_table

OTHER = np.roll(MATRIX, 2, axis=0)


@pytest.mark.parametrize("function", [operator.iadd, operator.isub, operator.imul])
@pytest.mark.parametrize("source", LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sampled(4)
def test_the_target_keeps_its_store_and_storage_type(layout, source, function):
    target = in_layout(MATRIX, layout)
    store, stype = target._store, target.stype
    assert function(target, in_layout(OTHER, source)) is target
    assert target._store is store and target.stype == stype
    assert_holds(target, function(MATRIX.copy(), OTHER))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_with_itself_and_with_numbers(layout):
    target = in_layout(MATRIX, layout)
    target += target
    target /= 4
    target **= 2
    assert_holds(target, (MATRIX / 2) ** 2)


def test_a_view_and_a_part_are_updated_where_they_are():
    array, rows = nd.zeros((3, 2)), nd.zeros((3, 2), stype="row_sparse")
    view = array[1]
    view += np.float64([1, 2])
    array[:, 0] += 1
    rows[1] += 3
    assert array.tolist() == [[1, 0], [2, 2], [1, 0]] and rows.indices.tolist() == [1]


def test_scaling_keeps_a_stored_row_of_zeros():
    rows = nd.sparse.row_sparse_array(([[0, 0], [1, 2]], [0, 2]))
    rows *= 2
    assert (rows.indices.tolist(), rows.data.tolist()) == ([0, 2], [[0, 0], [2, 4]])


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_adding_a_number_to_a_sparse_array_is_a_fallback(layout):
    target = in_layout(MATRIX, layout)
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError):
        target += 1
    assert_holds(target, MATRIX)


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
def test_adding_a_sparse_array_allocates_nothing_of_the_targets_size(stype):
    target, addend = nd.zeros((1000, 1000)), nd.zeros((1000, 1000), stype=stype)
    addend[3, 4] = 5
    before = counters.totals["allocated_bytes"]
    target -= addend
    assert counters.totals["allocated_bytes"] - before < target.size // 4
    assert target.asnumpy().sum() == target[3, 4].item() == -5


def test_a_table_of_terabytes_is_updated_at_the_cost_of_its_stored_rows():
    table = tall_table()
    table += nd.sparse.row_sparse_array((np.ones((2, 1000), np.float32), [5, 6]), shape=table.shape)
    table *= 3
    assert table.indices.tolist() == [5, 6, 10**9 - 1] and table.data[:, 0].tolist() == [6, 3, 6]


def test_other_sizes_and_numbers_compile_nothing():
    def update(height, factor):
        weight = nd.ones((height, 3))
        weight -= factor * nd.ones((height, 3), stype="row_sparse")
        weight *= factor
        assert_holds(weight, np.full((height, 3), (1 - factor) * factor))

    update(4, 2.0)
    before = counters.totals["compilations"], counters.totals["programs"]
    update(9, 3.0)
    assert (counters.totals["compilations"], counters.totals["programs"]) == before


def test_a_result_that_does_not_fit_changes_nothing():
    ids = nd.array([1, 2], dtype="int64")
    with pytest.raises(graphc.ShapeError, match=r"\+= gives shape \(2, 2\)"):
        ids += nd.ones((2, 2))
    with pytest.raises(graphc.InvalidValueError, match="0.5"):
        ids *= nd.array([0.5, 0.5])
    assert ids.tolist() == [1, 2]


def few_of_many_rows(first):
    return nd.sparse.row_sparse_array((np.ones((128, 2), "float32"), first + 999 * np.arange(128)), shape=(10**7, 2))


def allocated_by(function):
    before = counters.totals["allocated_bytes"]
    return function(), counters.totals["allocated_bytes"] - before


def test_a_small_sum_of_sparse_rows_stays_compact():
    g = few_of_many_rows(0)
    g += few_of_many_rows(1)
    g -= few_of_many_rows(0)
    assert g._store.layout == "rows" and g.data[:, 0].tolist() == [0, 1] * 128


@pytest.mark.parametrize(
    ("operation", "total"),
    [(lambda g: g * 2, 1024), (lambda g: g.norm(), 512**0.5), (lambda g: g + g, 1024), (lambda g: g.sum(axis=0), 512)],
)
@pytest.mark.parametrize("full_height", [False, True])
def test_an_operation_on_a_sum_of_sparse_rows_costs_the_stored_rows(operation, total, full_height):
    g = few_of_many_rows(0)
    if full_height:
        g._store.make_table()
    g += few_of_many_rows(1)
    result, allocated = allocated_by(lambda: operation(g))
    assert allocated < 200_000 and np.sum(result) == pytest.approx(total)


def test_a_lookup_does_not_copy_the_stored_rows_of_a_table():
    table = nd.sparse.row_sparse_array((np.ones((10_000, 8), "float32"), np.arange(10_000)), shape=(10**6, 8))
    table._store.make_table()
    picker = nd.sparse.csr_matrix(([1], [5], [0, 1]), shape=(1, 10**6))
    for lookup in (lambda: table.take([5]), lambda: picker @ table):
        row, allocated = allocated_by(lookup)
        assert allocated < 100_000 and row.tolist() == [[1] * 8]
