import operator

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd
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
def test_numpys_functions_give_what_they_give_on_the_dense_values(layout, function):
    result, expected = function(in_layout(MATRIX, layout)), function(MATRIX)
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [np.median, lambda a: np.sum(a, 1, np.float64), lambda a: np.allclose(MATRIX, b=a), lambda a: np.stack([a, a])],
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
