"""The models whose explanations the tests read."""

import graphc
from graphc import sym


def factorization_machine(features=1_000_000):
    x = sym.Variable("x", stype="csr")
    w = sym.Variable("w", shape=(features, 1), stype="row_sparse")
    v = sym.Variable("v", shape=(features, 16), stype="row_sparse")
    pairs = sym.square(sym.dot(x, v)) - sym.dot(sym.square(x), sym.square(v))
    score = sym.dot(x, w) + 0.5 * pairs.sum(axis=1, keepdims=True)
    net = sym.LogisticRegressionOutput(score, sym.Variable("label"), name="click")
    return net.explain(optimizer=graphc.optimizer.AdaGrad(), x=(1024, features))


def three_fallbacks():
    x, ids = sym.Variable("x", stype="csr"), sym.Variable("ids")
    shifted = x + 1
    wide = sym.FullyConnected(shifted, num_hidden=8, name="wide")
    tags = sym.Variable("tags", stype="csr")
    joined = sym.concat(tags, wide, dim=1, name="joined")
    table = sym.Variable("table", shape=(2_000_000, 8))
    score = sym.FullyConnected(joined, num_hidden=8, name="mix") + table[ids]
    net = sym.LinearRegressionOutput(score, sym.Variable("label"), name="loss")
    return net.explain(optimizer=graphc.optimizer.Ftrl(), x=(1024, 100_000), tags=(1024, 5000), ids=(1024,))


def many_tables(count=26):
    bags = []
    for k in range(count):
        table = sym.Variable(f"table{k}", shape=(1000 * (k + 1) ** 3, 16))
        bags.append(table[sym.Variable(f"ids{k}")].sum(axis=1))
    penalty = sym.MakeLoss(sym.square(table).sum(), name="penalty")
    bottom = sym.relu(sym.FullyConnected(sym.Variable("numbers"), num_hidden=16, name="bottom"))
    hidden = sym.relu(sym.FullyConnected(sym.concat(bottom, *bags, dim=1), num_hidden=64, name="top"))
    score = sym.FullyConnected(hidden, num_hidden=1, name="head")
    net = sym.Group([sym.LogisticRegressionOutput(score, sym.Variable("label"), name="click"), penalty])
    shapes = {f"ids{k}": (2048, 4) for k in range(count)}
    return net.explain(optimizer=graphc.optimizer.AdaGrad(), numbers=(2048, 13), **shapes)


def long_chain(layers=250):
    x = sym.Variable("x", stype="csr")
    h = first = sym.exp(x, name="dense_x")
    for k in range(layers):
        h = sym.tanh(h + first, name=f"layer{k}")
    return h.explain(grad_req="null", x=(4, 8))
