import numpy as np
import pytest

from graphc import nd, sym


@pytest.mark.generated
def test_a_long_sum_inside_a_loop_is_still_taken_step_by_step():
    weight = sym.var("w", stype="row_sparse")  # the number of its rows is not known, so the sum is cut into blocks
    outputs, _ = sym.contrib.foreach(
        lambda x, state: (sym.tanh(x + sym.dot(state, weight)),) * 2, sym.var("x"), sym.var("first")
    )
    x, state, expected = np.random.default_rng(0).normal(size=(4, 3, 1)), np.ones((3, 1)), []
    [found] = outputs.eval(x=nd.array(x), first=nd.array(state), w=nd.array([[0.7]]).tostype("row_sparse"))
    for step in x:
        expected.append(state := np.tanh(step + 0.7 * state))
    np.testing.assert_allclose(found.asnumpy(), expected, rtol=1e-5)


def test_a_loop_with_lengths_can_be_bound_to_an_empty_batch():
    def body(item, state):
        return (following := sym.tanh(item + sym.dot(state, sym.var("weight", shape=(4, 4))))), following

    outputs, _ = sym.contrib.foreach(body, sym.var("items"), sym.var("first"), lengths=sym.var("lengths"))
    exe = outputs.simple_bind(items=(3, 0, 4), first=(0, 4), lengths=(0,), grad_req={"weight": "write"})
    assert exe.forward(is_train=True)[0].shape == (3, 0, 4)
    exe.backward()
    np.testing.assert_array_equal(exe.grad_dict["weight"].asnumpy(), np.zeros((4, 4)))
