import json

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.runtime.process import counters
from tests.support import explained_models


def bag(rows):
    table = sym.Variable("table", shape=(rows, 64))
    score = sym.FullyConnected(sym.sum(table[sym.Variable("ids")], axis=1, name="bag"), num_hidden=1, name="head")
    return sym.LogisticRegressionOutput(score, sym.Variable("label"), name="click")


def test_a_billion_rows_are_explained_without_allocating_or_compiling():
    before = counters.totals.copy()
    found = bag(10**9).explain(optimizer=graphc.optimizer.AdaGrad(), ids=(2048, 20), label=(2048, 1))
    for form in (str(found), found.to_json(), found.to_html(), found.to_dot()):
        assert "table" in form
    assert counters.totals == before
    weights = (10**9 * 64 + 64 + 1) * 4
    assert found.memory["parameters"] == weights
    assert found.memory["optimizer_state"] == weights
    assert found.memory["outputs"] == 2048 * 4 and found.memory["gradients"] == 0
    assert 0 < found.memory["scratch"] < 50e6
    assert found.nbytes == sum(found.memory.values())
    assert max(kernel.nbytes for kernel in found.kernels) < 100e6


def test_values_have_shape_dtype_storage_and_bytes_in_each_phase():
    values = bag(1000).explain(optimizer=graphc.optimizer.AdaGrad(), ids=(8, 3), label=(8, 1)).values
    rows = {name: (v.phase, v.shape, v.dtype, v.stype, v.nbytes, v.estimated) for name, v in values.items()}
    assert rows["ids"] == ("forward", (8, 3), "int64", "default", 192, False)
    assert rows["bag_output"] == ("forward", (8, 64), "float32", "default", 2048, False)
    assert rows["grad(table)"] == ("backward", (1000, 64), "float32", "row_sparse", 24 * (256 + 8), True)
    assert rows["update(table)"] == ("update", *rows["grad(table)"][1:])
    assert rows["history(table)"] == ("update", (1000, 64), "float32", "default", 256000, False)


def test_an_executor_agrees_with_its_symbol_and_adds_the_code():
    net, shapes = bag(100), {"ids": (8, 3), "label": (8, 1)}
    exe = net.simple_bind(**shapes)
    planned, bound = net.explain(**shapes), exe.explain()
    assert {name: v.stype for name, v in bound.values.items()} == exe.storage_types()
    assert [(k.phase, k.kind, k.nodes) for k in bound.kernels] == [(k.phase, k.kind, k.nodes) for k in planned.kernels]
    assert all((k.code is not None) == (k.kind not in ("group", "expand", "select", "scan")) for k in bound.kernels)
    loop = next(k for k in bound.kernels if "bag" in k.nodes)
    assert "define" in loop.code and "ret" in loop.assembly()
    with pytest.raises(graphc.GraphcError, match="executor"):
        planned.kernels[0].assembly()


def test_fused_nodes_share_a_kernel_that_moves_each_array_once():
    net = sym.tanh(sym.exp(sym.Variable("x"), name="a"), name="b")
    [kernel] = net.explain(grad_req="null", x=(100, 10)).kernels
    assert set(kernel.nodes) == {"a", "b"} and kernel.nbytes == 2 * 4000


def test_the_applied_rewrites_are_listed():
    found = explained_models.factorization_machine()
    assert "push_gather" in {r.rewrite for r in found.rewrites} and "push_gather" in str(found)


def test_a_fallback_too_large_to_bind_is_explained_with_the_same_record():
    net = sym.Variable("x", stype="csr") + 1
    found = net.explain(fallback="error", x=(10**5, 10**9))
    with pytest.raises(graphc.FallbackError) as refusal:
        net.simple_bind(fallback="ignore", x=(10**5, 10**9))
    assert refusal.value.report == found.fallbacks and found.fallbacks[0].nbytes == 4 * 10**14


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x,
        lambda x: sym.split(x, num_outputs=2, axis=1),
        lambda x: x[[0, 1]] * np.ones((2, 4), "float32"),
        lambda x: sym.Dropout(sym.BatchNorm(x)),
        lambda x: sym.Group([sym.relu(x, name="same"), sym.tanh(sym.Variable("x"), name="same")]),
        lambda x: sym.Group([sym.BlockGrad(sym.Variable("unused", shape=(2,))), x]),
    ],
)
@pytest.mark.parametrize("optimizer", [None, "sgd"])
def test_unusual_graphs_have_every_format(build, optimizer):
    net = build(sym.Variable("x", shape=(3, 4)))
    found = net.explain(optimizer=optimizer)
    assert [node.name for node in found.nodes].count("x") == 1
    assert all(found.why(name) for name in found.values)
    assert all("x" in form for form in (str(found), found.to_json(), found.to_dot(), found.to_html()))


@pytest.mark.parametrize(
    "rule",
    [
        graphc.optimizer.AdaGrad(),
        graphc.optimizer.Adam(lazy_update=True),
        graphc.optimizer.SGD(momentum=0.9, wd=0.1),
        graphc.optimizer.AdaGrad(clip_global_norm=1),
    ],
)
def test_a_kernel_that_updates_a_bias_does_not_name_the_table_or_the_forward_pass(rule):
    kernels = bag(1000).explain(optimizer=rule, ids=(8, 3), label=(8, 1)).kernels
    [bias] = [k for k in kernels if "update(head_bias)" in k.nodes]
    assert not {"update(table)", "head"} & set(bias.nodes)
    assert any("update(table)" in k.nodes and k.nbytes > 24 * 256 for k in kernels)
    assert any(name.startswith("_getitem") for k in kernels if "bag" in k.nodes for name in k.nodes)


def test_work_that_all_updates_share_belongs_to_no_parameter():
    kernels = bag(1000).explain(optimizer=graphc.optimizer.Adam(lazy_update=True), ids=(8, 3), label=(8, 1)).kernels
    assert ("update(<shared>)",) in [k.nodes for k in kernels]
    assert sum("update(table)" in k.nodes for k in kernels) == 1


def test_layers_with_one_weight_are_not_named_for_each_other():
    shared = {"weight": sym.Variable("weight"), "bias": sym.Variable("bias"), "num_hidden": 4}
    net = sym.Group([sym.FullyConnected(sym.Variable(x), name=f"of_{x}", **shared) for x in "ab"])
    kernels = net.explain(grad_req="null", a=(3, 5), b=(7, 5)).kernels
    assert sorted(k.nodes for k in kernels) == [("of_a",), ("of_b",)]


def test_kernels_that_run_side_by_side_are_shown_so_in_every_format():
    a, b = sym.exp(sym.Variable("x"), name="a"), sym.exp(sym.Variable("y"), name="b")
    net = sym.Group([b, a, sym.flip(a, axis=0, name="c")])
    found = net.explain(grad_req="null", x=(3, 5), y=(7, 5))
    assert {k.nodes: k.wave for k in found.kernels} == {("a",): 0, ("b",): 0, ("c",): 1}
    assert [k["wave"] for k in json.loads(found.to_json())["kernels"]] == [0, 0, 1]
    assert "those of one wave run side by side" in str(found)
    assert "#0 (#0 to #1 run side by side)" in found.to_html() and "Runs in kernel #2.<" in found.to_html()
    assert "side by side" not in str(a.explain(grad_req="null", x=(3, 5)))


def test_a_table_scan_is_shown_in_every_format_and_is_no_fallback():
    table = sym.Variable("t<i>", shape=(1000, 4))
    net = sym.MakeLoss(table[sym.Variable("ids")].sum() + sym.sum(sym.square(table), name="penalty"))
    found = net.explain(table_scans="error", ids=(8,))
    [scan] = found.table_scans
    assert (scan.node, scan.table, scan.height) == ("penalty", "t<i>", 1000) and not found.fallbacks
    text, page, document = str(found), found.to_html(), json.loads(found.to_json())
    assert "no fallbacks, 1 table scan (" in text and "Fallbacks" not in text and text.count(scan.remedy) == 1
    assert page.count("It scans t&lt;i&gt;, of length 1000") == 2 and "t<i>" not in page
    assert "! table scan" in found.to_svg() and "! table scan" in found.to_dot()
    assert document["table_scans"] == json.loads(found.fallbacks.to_json())["table_scans"]
    assert [(n["name"], n["table_scans"]) for n in document["nodes"] if n["table_scans"]] == [("penalty", [0])]
    assert net.simple_bind(ids=(8,)).explain().table_scans == found.table_scans
    assert "table scan" not in str(bag(1000).explain(ids=(8, 3), label=(8, 1))).lower()
