import collections
import operator

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd
from tests.support import numpy_calls
from tests.support.layouts import LAYOUTS, MATRIX, SPARSE_LAYOUTS, assert_holds, in_layout, tall_table


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.lt])
def test_a_numpy_array_works_on_either_side(layout, function):
    array, other = in_layout(MATRIX, layout), MATRIX[::-1] + 1
    assert_holds(function(other, array), function(other, MATRIX))
    assert_holds(function(array, other), function(MATRIX, other))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_numpy_scalar_keeps_dtype_and_storage(layout):
    array = in_layout(MATRIX, layout)
    doubled = np.float64(2) * array
    assert (doubled.dtype, doubled.stype) == (np.float32, array.stype)
    assert_holds(doubled, 2 * MATRIX)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_numpy_array_is_updated_in_place(layout):
    weight = before = np.ones((5, 4))
    weight -= in_layout(MATRIX, layout)
    assert weight is before
    np.testing.assert_array_equal(weight, 1 - MATRIX)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_scipy_matrix_is_an_operand(layout):
    assert_holds(in_layout(MATRIX, layout) + scipy.sparse.coo_array(MATRIX), 2 * MATRIX)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function", [np.tanh, np.abs, np.sign, lambda a: np.rint(a / 2), lambda a: a // 2, lambda a: np.maximum(a, 0)]
)
def test_a_ufunc_that_keeps_zero_keeps_the_storage_type(layout, function):
    array = in_layout(MATRIX, layout)
    result = function(array)
    assert result.stype == array.stype
    assert_holds(result, function(MATRIX))


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_a_ufunc_that_changes_zero_is_a_fallback_at_the_users_line(layout):
    array = in_layout(MATRIX, layout)
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError, match=r"test_numpy.py(.|\n)*numpy.exp"):
        np.exp(array)
    with graphc.fallback("ignore"):
        assert_holds(np.exp(array), np.exp(MATRIX))


def test_other_forms_of_ufuncs_work_on_dense_arrays():
    array = nd.array([1.5, np.nan])
    assert np.isnan(array).tolist() == [False, True] and np.isnan(array).dtype == bool
    assert np.floor(array, out=array) is array
    np.add.at(array, [0, 0], 1)
    assert np.fmax.reduce(array) == 3
    assert [part.tolist() for part in np.modf(nd.array([2.5]))] == [[0.5], [2]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        np.sum,
        np.mean,
        np.max,
        np.linalg.norm,
        np.count_nonzero,
        np.transpose,
        np.ones_like,
        lambda a: np.sum(a, axis=0),
        lambda a: np.sum(a, 1, keepdims=True),
        lambda a: np.clip(a, -1, 2),
        lambda a: np.clip(a, None, 2),
        lambda a: np.dot(a, np.ones((4, 2), np.float32)),
        lambda a: np.concatenate([a, a]),
    ],
)
@pytest.mark.sampled(3)
def test_numpys_functions_give_what_they_give_on_the_dense_values(layout, function):
    result, expected = function(in_layout(MATRIX, layout)), function(MATRIX)
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [np.median, lambda a: np.sum(a, initial=1), lambda a: np.allclose(MATRIX, b=a), lambda a: np.vstack([a, a])],
)
def test_a_function_with_no_sparse_form_is_a_fallback_at_the_users_line(layout, function):
    array = in_layout(MATRIX, layout)
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError, match=r"test_numpy.py(.|\n)*stored values"):
        function(array)
    with graphc.fallback("ignore"):
        np.testing.assert_array_equal(function(array), function(MATRIX))
    np.testing.assert_array_equal(function(in_layout(MATRIX, "dense")), function(MATRIX))


def test_numpys_functions_do_not_make_a_table_of_terabytes_dense():
    table = tall_table()
    assert (np.shape(table), np.sum(table), np.count_nonzero(table)) == ((10**9, 1000), 3000, 2000)
    assert np.linalg.norm(table) == pytest.approx(5000**0.5)
    assert not np.isnan(table).any() and np.clip(table, 0, 1).data[:, 0].tolist() == [1, 1]


@pytest.mark.parametrize("write", [lambda a: np.copyto(a, 1), lambda a: np.add.at(a, 0, 1)])
def test_numpy_cannot_write_into_a_copy_of_a_sparse_array_unnoticed(write):
    with graphc.fallback("ignore"), pytest.raises(graphc.UnsupportedError, match="sparse"):
        write(in_layout(MATRIX, "rows"))


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("table", ["FUNCTIONS", "UNARY", "BINARY", "OTHER_UFUNCS"])
@pytest.mark.sampled(6)
def test_a_call_on_arrays_gives_what_it_gives_in_numpy(table, stype):
    operands = {
        name: x if x.dtype == bool else nd.array(x, dtype=x.dtype, stype=stype if np.isfinite(x).all() else None)
        for name, x in numpy_calls.OPERANDS.items()
    }
    for call in getattr(numpy_calls, table):
        # A comparison by Python's operator holds floats, and a sparse array's index cannot add a first axis.
        if not (">" in call and table == "FUNCTIONS") and not ("x[None" in call and stype != "default"):
            with graphc.fallback("ignore"):
                numpy_calls.assert_same(call, np.asarray(numpy_calls.evaluated(call, operands)))


@pytest.mark.parametrize(
    "mask",
    [
        lambda a: np.array([0, 2, 2]) == a,
        lambda a: a == np.array([0, 2, 2]),
        lambda a: a == 2,
        lambda a: np.equal(a.astype("float32"), 2),
        lambda a: np.equal(a.tostype("row_sparse"), 2),
        lambda a: (a > 1) & ~(a > 2),
        lambda a: (a == 2).reshape(1, 3).T.copy()[:, 0],
    ],
)
def test_a_comparison_indexes_a_numpy_array_as_a_mask(mask):
    assert np.array([10, 20, 30])[mask(nd.array([1, 2, 3], dtype="int64"))].tolist() == [20]


def test_numpys_mask_does_not_round_the_ids_that_it_multiplies():
    assert (nd.array([2**24 + 1, 5], dtype="int64") * np.array([True, False])).tolist() == [2**24 + 1, 0]


@pytest.mark.parametrize("container", [collections.deque, lambda items: pytest.importorskip("pandas").Series(items)])
def test_arrays_are_found_in_any_container(container):
    a = nd.array([1, 2])
    assert np.stack(container([a, a])).tolist() == [[1, 2], [1, 2]]
    assert np.concatenate(container([a, a])).tolist() == [1, 2, 1, 2]


class Foreign:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc.__name__

    def __array_function__(self, function, types, args, keywords):
        return function.__name__


@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_another_librarys_array_gets_its_turn(layout):
    a = in_layout(MATRIX, layout)
    assert (np.add(a, Foreign()), np.arctan2(a, Foreign()), np.exp(a, out=Foreign())) == ("add", "arctan2", "exp")
    with graphc.fallback("ignore"):
        assert np.dot(a, Foreign()) == "dot"
    assert isinstance(np.add(a, graphc.sym.var("x")), graphc.sym.Symbol)
    assert isinstance(np.dot(a, graphc.sym.var("x")), graphc.sym.Symbol)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_result_broadcasts_to_out(layout):
    out = in_layout(MATRIX, layout)
    with graphc.fallback("ignore"):
        assert np.multiply(in_layout(MATRIX[1:2], layout), 2, out=out) is out
    assert_holds(out, np.broadcast_to(2 * MATRIX[1], MATRIX.shape))
    with pytest.raises(graphc.ShapeError, match="broadcast"):
        np.add(nd.ones((1, 5, 4)), 1, out=out)
    assert np.add(1, 2, out=nd.zeros(2)).tolist() == [3, 3]
