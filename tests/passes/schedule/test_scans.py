"""A call costs what its batch touches, or the report says why not."""

import json
import os
import random

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from tests.support.iterations import count_iterations
from tests.support.plans import longest_loop, planned

ids, label = sym.Variable("ids"), sym.Variable("label")
W = sym.Variable("W", shape=(10_000, 16))
GRAPH = sym.Variable("graph", shape=(10_000, 10_000), stype="csr")
ADAGRAD = graphc.optimizer.AdaGrad()

# What is reported, a word of its remedy, and the model after that remedy.
CAUSES = {
    "penalty": (W[ids].sum() + 1e-5 * (W**2).sum(), "penalty on the looked-up", W[ids].sum() + (W[ids] ** 2).sum()),
    "norm": (W[ids].sum() + sym.norm(W), "wd=", W[ids].sum()),
    "tied softmax": (
        sym.pick(sym.log_softmax(W[ids] @ W.T), ids),
        "candidate rows",
        sym.log_softmax(W[ids] @ W[(ids * 7 + 1) % 10_000].T),
    ),
    "graph": (
        sym.dot(GRAPH, sym.dot(GRAPH, W))[ids] + W[ids],
        "neighbours of the batch",
        sym.dot(sym.Variable("neighbours", shape=(2, 10_000), stype="csr"), W).sum() + W[ids],
    ),
    "statistic": ((W - W.mean(axis=0))[ids], "look the rows up first", W[ids] - W[ids].mean(axis=0)),
    "whole output": (sym.Group([sym.tanh(W)[ids], sym.BlockGrad(sym.tanh(W))]), "out of the outputs", sym.tanh(W[ids])),
    "dense gradient": (sym.Embedding(ids, W, sparse_grad=False), "sparse_grad=False", sym.Embedding(ids, W)),
    "one_hot": (sym.one_hot(ids, 10_000).max(axis=1), "with dot", sym.dot(sym.one_hot(ids, 10_000), W)),
}


@pytest.mark.parametrize("name", CAUSES)
def test_a_scan_is_reported_once_and_its_remedy_removes_it(name):
    net, remedy, remedied = CAUSES[name]
    report = net.simple_bind(optimizer=ADAGRAD, fallback="error", ids=(16,)).fallback_report()
    [scan] = report.table_scans
    assert not report and scan.height == 10_000 and scan.nbytes >= 640_000 and remedy in scan.remedy
    assert scan.location.startswith(__file__) and (scan.table == "W" or name == "one_hot")
    assert str(scan) in str(report) and json.loads(report.to_json())["table_scans"][0]["remedy"] == scan.remedy
    with pytest.raises(graphc.FallbackError, match="table_scans is 'error'") as refusal:
        net.simple_bind(optimizer=ADAGRAD, table_scans="error", ids=(16,))
    assert refusal.value.report.table_scans == (scan,)
    decaying = graphc.optimizer.AdaGrad(wd=1e-5, lazy_update=True)
    plan = planned(remedied, decaying, ids=(16,))
    assert not plan.scans and not plan.fallbacks and longest_loop(plan) <= 256


def test_a_table_that_is_given_to_bind_is_a_table_too():
    w = sym.Variable("w")
    arrays = {"w": nd.zeros((500, 4)), "ids": nd.array([1, 2])}
    [scan] = (w[ids].sum() + (w * w).sum()).bind(args=arrays).fallback_report().table_scans
    assert (scan.table, scan.height) == ("w", 500)
    assert not w[ids].bind(args=arrays, table_scans="error").fallback_report().table_scans


def test_a_product_with_csr_data_makes_a_table():
    net = sym.dot(sym.Variable("x", stype="csr"), W).sum() + sym.abs(W).sum()
    assert [scan.table for scan in planned(net, ADAGRAD, x=(16, 10_000)).scans] == ["W"]


def test_the_policy_is_checked():
    with pytest.raises(graphc.InvalidValueError, match="'report' or 'error'"):
        W[ids].simple_bind(table_scans="warn", ids=(4,))


def test_lengths_that_equal_a_height_by_chance_are_no_scans():
    table = sym.Variable("table", shape=(16, 16))
    net = sym.SoftmaxOutput(sym.FullyConnected(table[ids], num_hidden=16), label)
    assert not planned(net, ADAGRAD, ids=(16, 16)).scans


@pytest.mark.parametrize("reads_sums_again", [False, True])
def test_sums_over_a_fixed_number_of_bags_are_no_table(reads_sums_again):
    rows, bag = sym.Variable("table", shape=(5000, 8))[ids], sym.Variable("bag")
    sums = sym.segment_sum(rows, bag, 1024)
    if reads_sums_again:
        sums = sym.segment_sum(rows * sym.tanh(sums)[bag], bag, 1024)
    net = sym.FullyConnected(sym.relu(sym.FullyConnected(sums, num_hidden=16)), num_hidden=1)
    assert not planned(sym.LogisticRegressionOutput(net, label), ADAGRAD, ids=(3000,), bag=(3000,)).scans


def test_a_table_smaller_than_its_batch_is_computed_whole_and_is_no_scan():
    net = sym.tanh(sym.Variable("table", shape=(32, 16)) @ sym.Variable("P", shape=(16, 16)))[ids]
    assert not planned(net, ADAGRAD, ids=(1000,)).scans


def test_the_softmax_of_a_classifier_is_no_scan():
    net = sym.pick(sym.log_softmax(sym.FullyConnected(W[ids], num_hidden=1000)), label)
    assert not planned(net, ADAGRAD, ids=(16,)).scans


def test_a_sweep_is_a_fallback_and_no_scan():
    plan = planned(W[ids], graphc.optimizer.RMSProp(), ids=(16,))
    assert len(plan.fallbacks) == 1 and not plan.scans


def test_a_sum_over_one_hot_rows_costs_the_ids():
    hot, v = sym.one_hot(ids, 100_000), sym.Variable("v")
    exe = sym.dot(hot, v, transpose_a=True).simple_bind(table_scans="error", ids=(3,), v=(3, 2))
    [sums] = exe.forward(is_train=True, ids=[9, 4, 9], v=[[1, 2], [3, 4], [5, 6]])
    assert (sums.indices.asnumpy().tolist(), sums.data.asnumpy().tolist()) == ([4, 9], [[3, 4], [6, 8]])
    arrays = {"ids": nd.array([2, 0, 2]), "v": nd.array([[1], [3], [5]])}
    assert sym.dot(v.T, sym.one_hot(ids, 4)).eval(**arrays)[0].asnumpy().tolist() == [[3, 0, 6, 0]]
    assert sym.one_hot(ids, 4).sum(axis=0).eval(ids=arrays["ids"])[0].asnumpy().tolist() == [1, 0, 2, 0]


# Steps from one matrix of width 4 to another, given a maker of further tables.
ROW_WISE = [
    lambda t, table: t * 2,
    lambda t, table: sym.tanh(t),
    lambda t, table: t + table(),
    lambda t, table: t * table(),
    lambda t, table: t + 1,
    lambda t, table: sym.dot(t, sym.Variable("P", shape=(4, 4))),
    lambda t, table: sym.FullyConnected(t, num_hidden=4, name="layer"),
    lambda t, table: sym.concat(t, table(), dim=1)[:, 2:6],
    lambda t, table: sym.L2Normalization(t),
    lambda t, table: sym.softmax(t),
    lambda t, table: t.reshape((-1, 2, 2)).transpose((0, 2, 1)).reshape((-1, 4)),
    lambda t, table: t.T.T,
    lambda t, table: t.tostype("default"),
    lambda t, table: sym.cast_storage(t, "row_sparse"),
    lambda t, table: t * t.sum(axis=1, keepdims=True),
    lambda t, table: sym.where(t > 0, t, table()),
]
RENUMBERING = [
    lambda t, table: t,
    lambda t, table: t[1:],
    lambda t, table: t[::2],
    lambda t, table: t.reshape((-1, 2)),
    lambda t, table: t.reshape((-1, 8)),
    lambda t, table: t.reshape((-1, 3)),
    lambda t, table: sym.concat(t, table(), dim=0),
    lambda t, table: sym.concat(sym.zeros((1, 4)), t, dim=0),
    lambda t, table: sym.concat(sym.Variable("few", shape=(2, 4), stype="row_sparse"), t, dim=0),
]
LOOKUPS = [
    lambda t: t[ids],
    lambda t: sym.take(t, ids, mode="clip"),
    lambda t: sym.Embedding(ids, t),
    lambda t: sym.embedding_bag(ids.reshape((-1, 2)), t, mode="mean"),
    lambda t: t.T[:, ids],
    lambda t: t[ids, ids % 2],
    lambda t: t.reshape(-1)[ids],
    lambda t: t[ids] * t[ids + 1],
    lambda t: t[3:7].sum() + t[ids],
]
WHOLE = [
    lambda t: (t * t).sum(),
    lambda t: sym.log_softmax(t[ids] @ t.T).sum(),
    lambda t: (t - t.max(axis=0, keepdims=True))[ids].sum(),
]


def random_model(seed, height, stype):
    """A loss, and whether it does without the whole of any table."""
    rng, names = random.Random(seed), iter("ABCDEFG")

    def table():
        return sym.Variable(next(names), shape=(height, 4), stype=stype, init=graphc.init.Normal(0.5))

    t = table()
    for step in rng.choices(ROW_WISE, k=rng.randint(0, 3)):
        t = step(t, table)
    if rng.random() < 0.2:
        return sym.dot(sym.Variable("x", stype="csr"), t).sum(), True
    t = rng.choice(RENUMBERING)(t, table)
    loss = rng.choice(LOOKUPS)(t).sum()
    return (loss + t[ids].sum() + rng.choice(WHOLE)(t), False) if rng.random() < 0.25 else (loss, True)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHC_TEST_SEEDS", 20))))
@pytest.mark.sampled(10)
def test_iterations_do_not_grow_with_the_table_unless_that_is_reported(seed, stype, monkeypatch):
    counts, iterations = count_iterations(monkeypatch), []
    for height in (6_000, 18_000):
        net, local = random_model(seed, height, stype)
        batch = {"ids": np.array([5, 90, 5, 17, 33, 2]), "x": scipy.sparse.eye_array(6, height, k=3, format="csr")}
        feed = {name: value for name, value in batch.items() if name in net.list_arguments()}
        exe = net.simple_bind(optimizer=ADAGRAD, fallback="ignore", **{k: v.shape for k, v in feed.items()})
        counts.clear()
        exe.step(**feed)
        iterations.append(sum(counts))
    report = exe.fallback_report()
    assert min(iterations) > 0
    assert (iterations[0] != iterations[1]) == bool(report or report.table_scans), report
    assert local != bool(report or report.table_scans), report
