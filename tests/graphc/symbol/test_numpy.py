"""NumPy's functions on traced values, against the same calls on NumPy's arrays."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym, value_and_grad
from tests.support import numpy_calls
from tests.support.numpy_calls import OPERANDS, assert_same, evaluated


def test_a_call_on_traced_values_gives_what_it_gives_in_numpy():
    calls, traced = numpy_calls.FUNCTIONS, []

    def loss(w, operands):
        traced.extend(evaluated(call, operands) for call in calls)
        return w

    value_and_grad(loss)(1.0, OPERANDS)
    group = sym.Group(traced)
    arrays = {f"operands[{name!r}]": nd.array(x, dtype=x.dtype) for name, x in OPERANDS.items()}
    results = group.eval(**{name: arrays[name] for name in group.list_arguments()})
    for call, result in zip(calls, results, strict=True):
        assert_same(call, result.asnumpy())


def test_a_vector_of_conditions_chooses_columns():
    loss, grad = value_and_grad(lambda x, m: np.where(m, x, 0).sum())(OPERANDS["x"], np.array([1, 0, 0]))
    assert loss.asscalar() == 9 and grad.tolist() == [[1, 0, 0]] * 3


def test_outside_a_trace_the_meaning_is_the_same():
    x, cube = sym.var("x"), sym.var("cube")
    results = sym.Group([np.dot(x, cube), np.where(OPERANDS["m"], x, 0)]).eval(
        x=nd.array(OPERANDS["x"], dtype="float64"), cube=nd.array(OPERANDS["cube"], dtype="float64")
    )
    assert_same("np.dot(x, cube)", results[0].asnumpy())
    assert_same("np.where(m, x, 0)", results[1].asnumpy())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.sum(x, initial=1), "initial"),
        (lambda x: np.mean(x, where=x > 0), "where"),
        (lambda x: np.sum(x, out=np.zeros(())), "out"),
        (lambda x: np.reshape(x, 9, order="F"), "order"),
        (lambda x: np.reshape(x, (0, 3)), "shape"),
        (lambda x: ~x, "take masks, integers"),
    ],
)
def test_what_cannot_mean_what_it_does_in_numpy_is_refused(function, message):
    with pytest.raises(graphc.GraphcError, match=message):
        value_and_grad(lambda x: function(x).sum())(OPERANDS["x"])


def test_a_mask_does_not_round_the_ids_that_it_multiplies():
    function = value_and_grad(lambda w, ids, m: w[ids * ~m % 1000].sum())
    _, grad = function(np.zeros((1000, 1)), np.array([2**24 + 1, 5]), np.array([False, True]))
    assert grad.indices.tolist() == [0, 217]
