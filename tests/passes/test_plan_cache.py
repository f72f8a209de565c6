"""A plan that comes from the disk does what a new one does, and serves only the graph that it was made from."""

import random

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.passes import pipeline, plan_cache
from graphc.passes.ir import choices
from tests.support.random_graphs import RandomGraph


@pytest.fixture
def planned(monkeypatch):
    """The list of the plans that have been made anew."""
    entries, made, make = {}, [], pipeline._planned
    monkeypatch.delenv("GRAPHC_CHECK", raising=False)
    monkeypatch.setattr(pipeline, "verifying", False)
    monkeypatch.setattr(pipeline, "_planned", lambda *arguments: made.append(1) or make(*arguments))
    monkeypatch.setattr(plan_cache, "_FEWEST_NODES", 0)
    monkeypatch.setattr(plan_cache, "cache", type("Cache", (), {"load": entries.get, "save": entries.__setitem__}))
    return made


def test_a_second_bind_plans_nothing(planned):
    net = sym.sum(sym.tanh(sym.var("table_weight", shape=(5000, 3))[sym.var("ids")]))
    first, second = (net.simple_bind(ids=(4, 2), optimizer="adagrad") for _ in range(2))
    assert len(planned) == 1
    assert str(first.explain()) == str(second.explain())
    with pytest.raises(graphc.IdError, match="5000"):
        second.step(ids=np.full((7, 2), 5000))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, options, stype",
    [("adam", {}, "row_sparse"), ("adam", {"wd": 0.1}, "default"), ("sgd", {"momentum": 0.5}, "default")],
)
def test_tables_of_one_shape_share_the_plan_that_catches_up(planned, name, options, stype):
    def trained(dense):
        tables = [sym.var(table, shape=(1 << 18, 4), stype=stype, init="ones") for table in "abc"]
        loss = sum(sym.sum(sym.square(table[sym.var("ids")])) * (k + 1) for k, table in enumerate(tables))
        optimizer = graphc.optimizer.create(name, learning_rate=0.01, lazy_update=False, **options)
        loss += sum(map(sym.sum, tables)) * 0 if dense else 0
        exe = loss.simple_bind(ids=(2,), optimizer=optimizer, fallback="ignore")
        for step in range(3):
            exe.step(ids=np.array([step, 7]))
        planned.clear()
        return [exe.arg_dict[table].asnumpy()[:9] for table in "abc"]

    found = trained(False)
    assert len(planned) == 1
    np.testing.assert_allclose(found, trained(True), rtol=1e-5)


def test_another_number_shape_choice_or_compiler_is_planned_anew(planned, monkeypatch):
    table = sym.var("table_weight", shape=(50, 3))

    net = sym.sum(sym.tanh(table[sym.var("ids")]))
    for batch in (4, 4, 500):
        net.simple_bind(ids=(batch,), optimizer="sgd")
    assert len(planned) == 2
    with choices.without("fuse"):
        net.simple_bind(ids=(4,), optimizer="sgd")
    for momentum in (0.5, 0.5, 0.9):
        net.simple_bind(ids=(4,), optimizer=graphc.optimizer.SGD(momentum=momentum))
    monkeypatch.setattr(plan_cache, "_compiler", lambda: "another")
    net.simple_bind(ids=(4,), optimizer="sgd")
    assert len(planned) == 6


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_give_the_same_bits_from_the_cache(seed, planned):
    graph, results = RandomGraph(random.Random(seed)), []
    data = [graph.fill(np.random.default_rng(seed), batch) for batch in (4, 9)]
    for _ in range(2):
        planned.clear()
        exe = graph.symbol.simple_bind(fallback="ignore", **{name: x.shape for name, x in data[0].arrays.items()})
        exe.copy_params_from(data[0].arrays)
        exe.forward(is_train=True, **{name: data[1].arrays[name] for name in graph.in_batch})
        exe.backward()
        arrays = (*exe.outputs, *(grad for grad in exe.grad_arrays if grad is not None))
        results.append([*(x.asnumpy().tobytes() for x in arrays), str(exe.fallback_report())])
    assert results[0] == results[1] and not planned
