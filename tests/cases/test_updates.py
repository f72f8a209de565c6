"""Accumulation, clipping and optimizers, on inputs small enough to work out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from graphc import nd, sym
from graphc.optimizer import SGD, AdaGrad, Adam, get_updater
from graphc.runtime.process import counters
from tests.support.gradients import again, assert_rows, backward


def lookup(rows=6, **settings):
    return sym.Variable("w", shape=(rows, 2), **settings)[sym.Variable("ids")]


def trained(optimizer, start=0.0):
    """Returns the executor, and a step in which each of `ids` gets that gradient."""
    net = lookup(init=graphc.init.Constant(start)) * sym.Variable("g")
    exe = net.simple_bind(optimizer=optimizer, fallback="ignore", ids=(1,), g=(1, 1))
    return exe, lambda ids, g: exe.step(ids=np.array(ids), g=np.full((len(ids), 1), g, "float32"))[0].asnumpy()


def test_added_gradients_are_the_union_of_their_rows_until_they_are_zeroed():
    exe = backward(lookup(), "add", ids=np.array([1, 3]))
    again(exe, ids=np.array([3, 5]))
    assert_rows(exe.grad_dict["w"], {1: 1, 3: 2, 5: 1})
    exe.grad_dict["w"][:] = 0
    assert_rows(exe.grad_dict["w"], {})
    again(exe, ids=np.array([0, 0]))
    assert_rows(exe.grad_dict["w"], {0: 2})


def test_adding_into_a_dense_gradient_costs_the_batch():
    exe = lookup(1_000_000, grad_stype="default").simple_bind(grad_req="add", ids=(2,))
    exe.grad_dict["w"][7] = -0.0  # which a sweep that adds zeros would turn into 0.0
    before = counters.totals["allocated_bytes"]
    again(exe, ids=np.array([1, 3]))
    again(exe, ids=np.array([3, 5]))
    assert counters.totals["allocated_bytes"] - before < 1_000_000 and not exe.fallback_report()
    grad = exe.grad_dict["w"][:8].asnumpy()[:, 0]
    assert grad.tolist() == [0, 1, 0, 2, 0, 1, 0, 0] and np.signbit(grad[7])


def test_a_repeated_id_gives_one_row():
    assert_rows(backward(lookup(), ids=np.array([2, 2, 2])).grad_dict["w"], {2: 3})


def test_micro_batches_are_summed_before_adagrad_squares_them():
    exe = backward(lookup(stype="row_sparse") * 2, "add", ids=np.array([4]))
    again(exe, ids=np.array([4]))
    update = get_updater(AdaGrad(learning_rate=0.1))
    update(0, exe.grad_dict["w"], exe.arg_dict["w"])
    assert_rows(update.states[0], {4: 16})
    assert_rows(exe.arg_dict["w"], {4: -0.1})


def test_repeats_are_summed_before_they_are_clipped():
    exe, step = trained(SGD(learning_rate=1, clip_gradient=1))
    step([3, 3], 0.8)
    assert_allclose(exe.arg_dict["w"].asnumpy()[3], -1)


def test_the_global_norm_spans_sparse_and_dense_gradients():
    sparse, dense = nd.sparse.row_sparse_array(([[3.0]], [2]), shape=(5, 1)), nd.array([4.0])
    assert graphc.clip_global_norm([sparse, dense], 1) == 5
    assert_rows(sparse, {2: 0.6})
    assert_allclose(dense.asnumpy(), 0.8)


@pytest.mark.parametrize(("lazy", "expected"), [(None, -0.16701), (True, -0.1)])
def test_adam_moves_an_absent_row_unless_it_is_lazy(lazy, expected):
    exe, step = trained(Adam(learning_rate=0.1, lazy_update=lazy))
    step([1], 1)
    step([0], 1)
    assert_allclose(exe.arg_dict["w"].asnumpy()[1], expected, atol=1e-5)


@pytest.mark.parametrize(("lazy", "read", "final"), [(None, 0.9025, 0.757375), (True, 1, 0.85)])
def test_an_absent_row_decays_unless_sgd_is_lazy(lazy, read, final):
    exe, step = trained(SGD(learning_rate=0.1, wd=0.5, lazy_update=lazy), start=1.0)
    step([0], 1)
    step([0], 1)
    assert_allclose(step([1], 1), read, rtol=1e-6)
    assert_allclose(exe.arg_dict["w"].asnumpy()[1], final, rtol=1e-6)
    assert not exe.fallback_report()


def test_a_stored_zero_is_updated_by_lazy_momentum():
    exe, step = trained(SGD(learning_rate=0.1, momentum=0.9, lazy_update=True))
    step([1], 1)
    step([1], 0)
    assert_allclose(exe.arg_dict["w"].asnumpy()[1], -0.19, rtol=1e-6)
