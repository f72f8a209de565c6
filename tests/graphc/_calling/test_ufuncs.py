"""NumPy's ufuncs on traced values, against the same calls on NumPy's arrays."""

import numpy as np
import pytest
import scipy.special

import graphc
from graphc import nd, sym, value_and_grad
from tests.support import numpy_calls
from tests.support.numpy_calls import OPERANDS, assert_same, evaluated


@pytest.mark.parametrize("table", ["UNARY", "BINARY", "OTHER_UFUNCS"])
def test_a_call_on_traced_values_gives_what_it_gives_in_numpy(table):
    calls, traced = getattr(numpy_calls, table), []

    def loss(w, operands):
        traced.extend(evaluated(call, operands) for call in calls)
        return w

    value_and_grad(loss)(1.0, OPERANDS)
    group = sym.Group(traced)
    arrays = {
        f"operands[{name!r}]": nd.array(x, dtype=None if x.dtype == bool else x.dtype) for name, x in OPERANDS.items()
    }
    results = group.eval(**{name: arrays[name] for name in group.list_arguments()})
    for call, result in zip(calls, results, strict=True):
        assert_same(call, result.asnumpy())


def test_logaddexp_has_a_gradient_far_from_zero():
    loss, grad = value_and_grad(lambda s: np.logaddexp(0, s).sum())(np.float32([-200, 0, 200]))
    assert loss.asscalar() == pytest.approx(200 + np.log(2)) and grad.tolist() == [0, 0.5, 1]


def test_scipys_functions_mean_what_they_do_in_scipy():
    x = np.array([0.5, 1.5, 2.5])
    loss, _ = value_and_grad(lambda x: (scipy.special.round(x) + scipy.special.erf(x)).sum())(x)
    assert loss.asscalar() == pytest.approx(4 + scipy.special.erf(x).sum())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.arctan2(x, x), "arctan2"),
        (np.add.reduce, "add.reduce"),
        (lambda x: np.exp(x, where=True), "where="),
    ],
)
def test_a_ufunc_that_no_operator_computes_is_named(function, message):
    with pytest.raises(graphc.InvalidTypeError, match=message):
        function(sym.var("x"))


def test_a_symbol_of_unknown_dtype_is_compared_exactly():
    [same] = np.equal(np.array([2**53, 2**53 + 1]), sym.var("ids")).eval(ids=nd.array([2**53 + 1], dtype="int64"))
    assert same.tolist() == [0, 1]
