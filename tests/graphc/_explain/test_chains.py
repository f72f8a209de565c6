import inspect

import pytest

import graphc
from graphc import sym


def line():
    return inspect.currentframe().f_back.f_lineno


def sentences(text):
    return [row for row in text.splitlines() if not row.startswith(" ")]


def table(**settings):
    w = sym.Variable("w", shape=(1000, 4), **settings)
    return w, w[sym.Variable("ids", shape=(8,))]


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("lookup_first", [True, False])
def test_a_dense_product_beside_lookups_is_pointed_out(lookup_first, grad_req):
    w, rows = table()
    scores, at = sym.dot(sym.Variable("h", shape=(8, 4)), w.T, name="scores"), line()
    parts = [rows.sum(), scores.sum()]
    found = sym.Group(parts if lookup_first else parts[::-1]).explain(grad_req=grad_req)
    [sentence] = sentences(found.why("grad(w)"))
    assert sentence.startswith(f"grad(w) is dense because line {at} also uses w in a dense product")
    [note] = found.notes
    assert (note.value, note.nbytes, note.location) == ("grad(w)", 16000, f"{__file__}:{at}")
    assert "sym.dot" in note.source and note.reason in str(found) and not found.fallbacks


def test_a_penalty_on_the_whole_table_is_pointed_out_and_one_on_its_rows_is_not():
    w, rows = table()
    found = (rows.sum() + sym.sum(sym.square(w, name="squares"), name="penalty")).explain()
    assert "also reads every element of w (squares, then penalty)" in found.notes[0].reason
    mended = (rows.sum() + sym.square(rows).sum()).explain()
    assert not mended.notes and mended.values["grad(w)"].stype == "row_sparse"


def test_a_weight_without_lookups_is_not_pointed_out():
    found = sym.FullyConnected(sym.Variable("x"), num_hidden=2, name="fc").explain(x=(4, 3))
    assert not found.notes
    assert "uses fc_weight in a dense product (fc)" in found.why("grad(fc_weight)")
    assert "also" not in found.why("grad(fc_weight)")


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_a_pinned_gradient_cites_the_pin(grad_req):
    found = table(grad_stype="default")[1].explain(grad_req=grad_req)
    assert "grad_stype" in sentences(found.why("grad(w)"))[0] and not found.notes


def test_sparse_grad_false_is_named_as_the_cause():
    net = sym.Embedding(sym.Variable("ids"), input_dim=10, output_dim=2, sparse_grad=False, name="e")
    assert "asks for a dense gradient of e_weight (e)" in net.explain(ids=(4,)).why("grad(e_weight)")


def test_a_chain_leads_through_the_fallback_to_the_sparse_variable():
    x, other = sym.Variable("x", stype="csr"), sym.Variable("other")
    net = sym.elemwise_add(other, sym.tanh(sym.exp(sym.square(x, name="a"), name="b"), name="c"), name="d")
    assert sentences(net.explain(x=(2, 3), other=(2, 3)).why("d")) == [
        "d_output is dense because its inputs are dense.",
        "c_output is dense because its inputs are dense.",
        "b_output is dense because it turns every zero into 1, which is a fallback.",
        "a_output is csr because it is zero wherever its input is.",
        "x is csr because the variable has that storage type.",
    ]


def test_a_long_chain_keeps_its_two_ends():
    h = sym.exp(sym.Variable("x", stype="csr"))
    for k in range(40):
        h = sym.tanh(h, name=f"t{k}")
    chain = sentences(h.explain(x=(2, 3)).why("t39"))
    assert len(chain) < 10 and chain[0].startswith("t39_output") and "fallback" in chain[-2]


def test_a_sparse_gradient_and_its_update_cite_the_lookup():
    found = table()[1].explain(optimizer=graphc.optimizer.AdaGrad())
    assert "only the rows that were looked up" in found.why("grad(w)")
    assert "AdaGrad writes only what grad(w) stores" in found.why("update(w)")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(graphc.GraphcError, match=r"Did you mean 'grad\(w\)'"):
        table()[1].explain().why("grad(W)")
