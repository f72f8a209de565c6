import operator

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.runtime.process import counters
from tests.support.layouts import MATRIX


def compilations():
    return counters.totals["programs"]


def test_out_receives_the_result_in_its_own_storage():
    out = nd.sparse.zeros("csr", MATRIX.shape)
    assert nd.square(nd.array(MATRIX), out=out) is out and out.stype == "csr"
    np.testing.assert_array_equal(out.asnumpy(), MATRIX**2)


def test_no_out_is_written_if_one_does_not_fit():
    outs = [nd.zeros((5, 2)), nd.zeros((5, 3))]
    with pytest.raises(graphc.ShapeError, match=r"out has shape \(5, 3\)"):
        nd.split(nd.array(MATRIX), 2, out=outs)
    assert not outs[0].asnumpy().any()


def test_numpy_scipy_lists_and_numbers_are_inputs():
    product = nd.dot(scipy.sparse.csr_matrix(MATRIX), [1, 1, 1, 0.5])
    np.testing.assert_array_equal(product.asnumpy(), [3, 0, -1, 0, 5])
    np.testing.assert_array_equal(nd.where(MATRIX, MATRIX, 7.0).asnumpy(), np.where(MATRIX, MATRIX, 7))
    np.testing.assert_array_equal(nd.subtract(1, nd.array(MATRIX)).asnumpy(), 1 - MATRIX)


def test_a_list_keeps_the_precision_of_a_float64_array():
    assert nd.multiply(nd.ones((1,), dtype="float64"), [0.1]).asscalar() == 0.1


def test_arithmetic_on_ids_stays_exact():
    ids = nd.array([2**53 + 1, -7], dtype="int64")
    assert ((ids + 2) * 1 // 1).asnumpy().tolist() == [2**53 + 3, -5]
    assert (ids % 5).asnumpy().tolist() == [(2**53 + 1) % 5, 3]


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
def test_other_sizes_and_factors_do_not_compile_again(stype):
    def scaled(values, factor):
        result = nd.square(nd.array(values, stype=stype)) * factor
        assert result.stype == stype
        np.testing.assert_array_equal(result.asnumpy(), values**2 * factor)

    scaled(MATRIX, 2)
    before = compilations()
    scaled(np.tile(MATRIX, (3, 2)), 0.25)
    assert compilations() == before


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, k: f.slice_axis(x, axis=-1, begin=k - 3, end=k + 1),
        lambda f, x, k: f.clip(x, -0.0, k / 3),
        lambda f, x, k: f.reshape(x, shape=(k + 1, -1)),
        lambda f, x, k: f.tile(x, reps=(k + 1, 1, 2)),
        lambda f, x, k: f.one_hot(f.isnan(x), depth=k + 2),
    ],
)
def test_a_new_bound_on_a_small_array_needs_no_program_and_gives_the_compiled_bits(call):
    x = nd.array([[-1, 0.0, -0.0, np.nan, 0.4, np.inf]] * 2)
    call(nd, x, 0)
    for k in range(1, 4):
        before = counters.totals["programs"]
        found = call(nd, x, k)
        assert counters.totals["programs"] == before
        [expected] = call(sym, sym.Variable("x"), k).bind(args={"x": x}, grad_req="null").forward()
        assert (found.shape, found.asnumpy().tobytes()) == (expected.shape, expected.asnumpy().tobytes())
        found[:] = 7
    assert x.max(axis=0).asnumpy()[0] == -1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_on_small_arrays_gives_what_compiled_code_gives(combine, dtype):
    values = [0.0, -0.0, 1 / 3, -7.1, 3e38, 1e-40, np.inf, np.nan]
    a, b = (nd.array(x, dtype=dtype) for x in np.meshgrid(values, values))
    [expected] = combine(sym.Variable("a"), sym.Variable("b")).bind(args={"a": a, "b": b}, grad_req="null").forward()
    assert repr(combine(a, b).asnumpy().tolist()) == repr(expected.asnumpy().tolist())
