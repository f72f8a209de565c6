"""The order of the passes, as `GRAPHC_DEBUG` shows it."""

import graphc
from graphc import sym
from graphc.passes import pipeline
from tests.support.plans import planned

NET = sym.Embedding(sym.var("ids"), input_dim=1000, output_dim=4, name="table").sum()


def passes_run(optimizer, capsys, monkeypatch):
    monkeypatch.setattr(pipeline.settings, "debugging", lambda: True)
    plan = planned(NET, optimizer, ids=(8,))
    lines = capsys.readouterr().err.splitlines()
    return plan, [line.removeprefix("--- after ") for line in lines if line.startswith("--- after ")]


def test_the_ir_is_printed_from_the_first_pass_to_the_last(capsys, monkeypatch):
    _, names = passes_run(graphc.optimizer.AdaGrad(), capsys, monkeypatch)
    assert names[:7] == ["expand", "rewrite", "differentiate", "merge", "deliver", "clip", "add_updates"]
    assert names[7:16] == [
        "simplify",
        "guard_ids",
        "shift_after_products",
        "insert_fallbacks",
        "skip_positions",
        "sum_distinct_neighbours",
        "merge_lookups",
        "spread_narrow_gradients",
        "lower",
    ]
    assert names[-1] == "plan_memory"


def test_a_model_with_a_lagging_weight_is_lowered_once(capsys, monkeypatch):
    plan, names = passes_run(graphc.optimizer.SGD(momentum=0.9), capsys, monkeypatch)
    assert plan.model.request.lagging == {"table_weight"} and names.count("lower") == 1


def test_a_subclass_lags_only_if_it_keeps_the_rule():
    class Renamed(graphc.optimizer.SGD):
        pass

    class Squaring(graphc.optimizer.SGD):
        def rule(self, weight, grad, *states, lr, wd, t):
            return weight * weight - lr * grad

    assert planned(NET, Renamed(wd=0.1), ids=(8,)).model.request.lagging == {"table_weight"}
    assert not planned(NET, Squaring(wd=0.1), ids=(8,)).model.request.lagging
