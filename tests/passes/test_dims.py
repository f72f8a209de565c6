"""Dimensions that may change: when one program serves them, and when another is needed."""

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.runtime import counters

pytestmark = pytest.mark.generated


def test_a_computed_dimension_that_happens_to_be_one_broadcasts():
    x, y = sym.Variable("x"), sym.Variable("y")
    exe = (x.reshape((4, -1)) * y).simple_bind(x=(4, 1), y=(4, 40))
    given = np.arange(160.0).reshape(4, 40)
    column = np.array([[1.0], [2], [3], [4]])
    np.testing.assert_array_equal(exe.forward(is_train=True, x=column, y=given)[0].asnumpy(), column * given)
    exe.backward()
    np.testing.assert_array_equal(exe.grad_dict["x"].asnumpy(), given.sum(axis=1, keepdims=True))


def test_a_batch_size_written_into_the_graph_is_planned_again_or_refused():
    exe = sym.Variable("x").reshape((2, -1))[:, :3].sum(axis=1).simple_bind(grad_req="null", x=(2, 1))
    for batch in (2, 4, 10, 12):
        x = np.arange(batch, dtype="float32")[:, None]
        np.testing.assert_array_equal(exe.forward(x=x)[0].asnumpy(), x.reshape(2, -1)[:, :3].sum(axis=1))
    before = counters.totals["programs"]
    exe.forward(x=np.ones((100, 1)))
    assert counters.totals["programs"] == before
    with pytest.raises(graphc.ShapeError, match="reshape"):
        exe.forward(x=np.ones((5, 1)))


def test_a_mean_over_the_batch_follows_the_batch_size():
    exe = sym.Variable("x").mean(axis=0).simple_bind(x=(1, 2))
    for batch in (1, 7, 1000):
        x = np.arange(2.0 * batch).reshape(batch, 2)
        np.testing.assert_allclose(exe.forward(is_train=True, x=x)[0].asnumpy(), x.mean(axis=0), rtol=1e-6)
        exe.backward()
        np.testing.assert_allclose(exe.grad_dict["x"].asnumpy(), np.full((batch, 2), 1 / batch), rtol=1e-6)
