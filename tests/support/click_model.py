"""A bag of ids under a logistic head, and the same in NumPy."""

import numpy as np

import graphc
from graphc import sym


def network(rows=50, width=4, **table):
    weights = sym.Variable("table", shape=(rows, width), **{"init": graphc.init.Normal(0.5), **table})
    head = sym.Variable("head", shape=(1, width), init=graphc.init.Normal(0.5))
    score = sym.FullyConnected(weights[sym.Variable("ids")].sum(axis=1), head, num_hidden=1, no_bias=True)
    return sym.LogisticRegressionOutput(score, sym.Variable("label"), name="click")


def bound(rows=50, width=4, **binding):
    """All that are bound one after the other start from the same values."""
    graphc.random.seed(0)
    return network(rows, width).simple_bind(ids=(6, 3), label=(6, 1), **binding)


def batch(seed=0, size=6, rows=50, bag=3):
    random = np.random.default_rng(seed)
    return {"ids": random.integers(0, rows, (size, bag)), "label": random.integers(0, 2, (size, 1)).astype("float32")}


def weights(exe):
    return {name: exe.arg_dict[name].asnumpy() for name in ("table", "head")}


def reference(table, head, ids, label):
    """The predictions, and the gradients by name."""
    bags = table.astype("float64")[ids].sum(axis=1)
    predicted = 1 / (1 + np.exp(-bags @ head.T))
    error, gradient = predicted - label, np.zeros(table.shape)
    np.add.at(gradient, ids, (error @ head)[:, None])
    return predicted, {"table": gradient, "head": error.T @ bags}


def assert_close(array, expected):
    np.testing.assert_allclose(array.asnumpy(), expected, rtol=2e-4, atol=2e-5)


def assert_sgd_step_is_right(exe, feed, given=None):
    """One step of plain SGD on `given`, which holds the numbers of `feed` in another form."""
    before = weights(exe)
    predicted, gradients = reference(**before, **feed)
    assert_close(exe.step(**(given or feed))[0], predicted)
    for name, gradient in gradients.items():
        assert_close(exe.arg_dict[name], before[name] - RATE * gradient)


RATE = 0.05


def sgd(**settings):
    return graphc.optimizer.SGD(learning_rate=RATE, **settings)
