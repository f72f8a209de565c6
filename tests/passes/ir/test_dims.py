"""Dimensions that may change: when one program serves them, and when another is needed."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc.runtime.process import counters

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


@pytest.mark.slow
def test_the_storage_of_a_result_does_not_depend_on_earlier_calls():
    one, two = (nd.array(np.eye(n, 3)).tostype("csr") for n in (1, 2))
    with graphc.fallback("ignore"):
        assert (two + one).asnumpy().tolist() == [[2, 0, 0], [1, 1, 0]]
    assert (one + one).stype == "csr"


def test_a_csr_matrix_too_large_to_number_is_refused_by_a_program_made_for_small_ones():
    small, wide = (nd.sparse.csr_matrix(([1.0], [1], [0, 1, 1, 1, 1]), shape=(4, n)) for n in (3, 2**60))
    assert nd.concat(small, small, dim=0).shape == (8, 3)
    with pytest.raises(graphc.ShapeError, match=r"2\*\*63"):
        nd.concat(wide, wide, dim=0)


@pytest.mark.parametrize(("bound", "fed"), [(2, 5), (5, 2)])
def test_a_program_planned_for_other_shapes_keeps_the_promised_storage(bound, fed):
    exe = (sym.Variable("x")[-3:] * 2).simple_bind(fallback="ignore", x=(bound, 2))
    exe.forward(is_train=True, x=np.ones((fed, 2)))
    exe.backward()
    assert exe.grad_dict["x"].stype == exe.storage_types()["grad(x)"]
    assert exe.grad_dict["x"].asnumpy()[:, 0].tolist() == [0, 0, 2, 2, 2][-fed:]


def test_an_input_that_lends_only_its_shape_still_counts():
    exe = (sym.Variable("x") + sym.ones_like(sym.Variable("y"))).simple_bind(x=(4, 2), y=(4, 2))
    assert exe.forward(x=np.ones((1, 2)))[0].asnumpy().tolist() == [[2, 2]] * 4
