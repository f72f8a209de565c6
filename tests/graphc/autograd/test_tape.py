"""An array is one leaf however it is shared, and states change as if each operation had run when it was recorded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from graphc import autograd, gluon, nd
from graphc.autograd import _recorder
from graphc.gluon import nn
from graphc.runtime.process import counters


@pytest.fixture(params=["copied", "read in place"])
def any_size(request, monkeypatch):
    if request.param == "read in place":
        monkeypatch.setattr(_recorder, "_LARGEST_COPY", 0)


def shared(values, grad_req="write"):
    x = nd.from_numpy(np.array(values, "float32"))
    x.attach_grad(grad_req)
    return x


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_both_lookups_train_a_table_that_numpy_sees(any_size, sparse_grad):
    table = nn.Embedding(4, 2, sparse_grad=sparse_grad)
    table.initialize(graphc.init.One())
    seen, trainer = np.asarray(table.weight.data()), gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 1})
    with graphc.fallback("ignore"):
        with autograd.record():
            loss = (table(nd.array([1])) * table(nd.array([2]))).sum()
        loss.backward()
        trainer.step(1)
    assert seen[:, 0].tolist() == [1, 0, 0, 1]


def test_a_detached_array_is_a_constant(any_size):
    x = shared([1, 2, 3])
    with autograd.record():
        y = x * x.detach()
    y.backward()
    assert x.grad.tolist() == [1, 2, 3]


def test_two_scopes_share_a_leaf(any_size):
    x = shared([1, 2, 3])
    with autograd.record():
        a = x * 2
    with autograd.record():
        b = x * 3
    autograd.backward([a, b])
    assert x.grad.tolist() == [5, 5, 5]


@pytest.mark.parametrize("feed", [nd.from_numpy, lambda buffer: buffer], ids=["shared", "numpy"])
@pytest.mark.parametrize("looks_up", [False, True])
def test_a_buffer_that_is_filled_again_gives_each_pass_its_own_values(any_size, feed, looks_up):
    buffer, w = np.ones((3, 1), "float32"), nd.ones((1,))
    w.attach_grad("add")
    data = feed(buffer)
    for value in (1, 7):
        buffer[:] = value
        with autograd.record():
            y = (nd.take(data, nd.array([0, 1, 2])) if looks_up else data) * w
        y.backward()
    assert w.grad.tolist() == [24]


def test_numpy_sees_a_gradient_that_it_held_before_the_backward_pass():
    x = nd.array([1, 2])
    x.attach_grad()
    seen = np.asarray(x.grad)
    with autograd.record():
        y = x * x
    y.backward()
    assert seen.tolist() == [2, 4]


@pytest.mark.parametrize("loss", [lambda u, v: u * v, lambda u, v: v * u, lambda u, v: u, lambda u, v: v])
@pytest.mark.parametrize("steps", [False, True])
def test_running_means_move_in_the_order_of_the_calls(loss, steps):
    norm = nn.BatchNorm(momentum=0.5, in_channels=1)
    norm.initialize()
    trainer = gluon.Trainer(norm.collect_params(), "sgd")
    with autograd.record():
        y = loss(norm(nd.array([[0], [2]])), norm(nd.array([[100], [102]])))
    y.backward()
    if steps:
        trainer.step(1)
    assert norm.running_mean.data().tolist() == [50.75]


def keyed(**settings):
    table = nn.KeyedEmbedding(2, weight_initializer=graphc.init.One(), **settings)
    table.initialize()
    return table, gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 1})


@pytest.mark.parametrize("reads", [False, True])
def test_a_key_counts_once_in_a_step_whatever_is_read(reads):
    (table, trainer), keys, rows = keyed(min_count=2), nd.array([7], dtype="int64"), []
    for _ in range(2):
        with autograd.record():
            first = table(keys)
            if reads:
                first.asnumpy()
            loss = first + table(keys)
        loss.backward()
        trainer.step(1)
        rows.append(len(table.weight.data().indices))
    assert rows == [0, 1]


@pytest.mark.parametrize("reads", [False, True])
def test_a_recorded_key_gains_its_row_in_either_mode(reads):
    (table, trainer), keys = keyed(), nd.array([7], dtype="int64")
    with autograd.record(train_mode=False):
        loss = table(keys) * 3
        if reads:
            assert loss.tolist() == [[3, 3]]
    loss.backward()
    trainer.step(1)
    assert table(keys).tolist() == [[-2, -2]]


@pytest.mark.parametrize("steps", [False, True])
def test_histories_of_any_width_share_their_programs(steps):
    table = nn.Embedding(10, 2, sparse_grad=True)
    table.initialize(graphc.init.One())
    trainer = gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 0})

    def train(width):
        ids = nd.array(np.full((3, width), 4), dtype="int64")
        with autograd.record():
            loss = (table(ids) * (ids > 0).astype("float32").expand_dims(2)).sum(axis=1) / width
        loss.backward()
        if steps:
            trainer.step(3)
        assert_allclose(table.weight.grad().asnumpy()[4], [3, 3], rtol=1e-5)

    for width in (5, 6, 1):
        train(width)
    before = counters.totals["programs"]
    for width in (*range(1, 20), 300):
        train(width)
    assert counters.totals["programs"] == before
