"""Which conversions are fallbacks, and which are a result that is written dense at once."""

import pytest

import graphc
from graphc import sym
from tests.support.plans import planned

x, d = sym.Variable("x", stype="csr"), sym.Variable("d")


def fallbacks(net, **shapes):
    return [(f.origin.op, f.origin.phase) for f in planned(net, **shapes).fallbacks]


@pytest.mark.parametrize("consumer", [sym.exp, sym.softmax, lambda t: sym.FullyConnected(t, num_hidden=2)])
def test_a_dense_consumer_absorbs_a_sparse_product_but_not_a_sparse_input(consumer):
    assert fallbacks(consumer(sym.dot(x, d, transpose_a=True)), x=(4, 50), d=(4, 3)) == []
    assert [phase for _, phase in fallbacks(consumer(sym.Variable("r", stype="row_sparse")), r=(50, 3))] == ["forward"]


def test_a_gradient_that_turns_dense_is_reported_for_a_table_and_not_for_an_activation():
    ids, table = sym.Variable("ids"), sym.Variable("table", shape=(3, 50, 4))
    assert fallbacks(sym.take(table, ids, axis=1), ids=(3,)) == [("take", "backward")]
    assert fallbacks(sym.take(sym.tanh(d), ids, axis=1), d=(3, 50, 4), ids=(3,)) == []


def test_intermediate_values_that_cannot_fit_are_an_error_that_names_the_node():
    scores = sym.dot(d, sym.Variable("table", shape=(16, 10**6)), name="scores")
    exe = sym.dot(scores, scores).sum().simple_bind(grad_req="null", d=(10**6, 16))  # no tile can do without all of it
    with pytest.raises(graphc.OutOfMemoryError, match=r"scores.*\(1000000, 1000000\)"):
        exe.forward()
