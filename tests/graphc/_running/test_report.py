import json
import os
import re

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import optimizer, sym
from graphc._running.report import readable, source_line
from graphc.passes.ir.fallback import REMEDIES
from graphc.runtime.errors import Location
from tests.support import explained_models

x = sym.Variable("x", stype="csr", shape=(8, 100))
dense = sym.Variable("dense", shape=(8, 100))
bias = sym.Variable("bias", shape=(1, 100))
ids = sym.Variable("ids", shape=(8, 3))


def weight(shape=(100, 4), **settings):
    return sym.Variable("w", shape=shape, **settings)


def report(net, **binding):
    return net.explain(**binding).fallbacks


def fed_csr(**binding):
    exe = (dense * 2).simple_bind(fallback="error", **binding)
    try:
        exe.forward(dense=scipy.sparse.eye(8, 100, format="csr", dtype="float32"))
    except graphc.FallbackError as error:
        return error.report
    return []


def viewed(keep, **settings):
    exe = weight()[ids].simple_bind(optimizer=optimizer.SGD(wd=0.1, **settings), fallback="ignore", ids=(8, 3))
    view = np.from_dlpack(exe.arg_dict["w"])
    if not keep:
        del view
    exe.step(ids=np.zeros((8, 3), "int64"))
    return exe.fallback_report()


def product(value):
    return sym.dot(value, weight())


def by_hand():
    return x.tostype("default")


def softmax_of_nonzeros():
    powers = sym.where(x, sym.exp(x), sym.zeros_like(x))
    return powers / powers.sum(axis=1, keepdims=True)


def test_the_remedy_for_a_softmax_is_a_softmax():
    data = scipy.sparse.csr_array(([1.0, 1 + np.log(3)], ([0, 0], [4, 7])), shape=(8, 100), dtype="float32")
    [result] = softmax_of_nonzeros().eval(x=data)
    np.testing.assert_allclose(result.data.asnumpy(), [0.25, 0.75], rtol=1e-6)


# For each remedy: a model that is given it, and that model after each thing that the remedy proposes.
CASES = {
    "scatter_add": lambda: map(report, [product(x + 1), product(sym.sparse.scatter_add(x, 1)), product(x) + 1]),
    "stored_values": lambda: map(
        report, [product(sym.exp(x)), product(sym.where(x, sym.exp(x), sym.zeros_like(x))), sym.exp(by_hand())]
    ),
    "stored_values with a weight": lambda: map(report, [x + bias, sym.where(x, x + bias, sym.zeros_like(x))]),
    "stored_result": lambda: map(
        report,
        [product(sym.cos(x + 1)), product(sym.where(x, sym.cos(x + 1), sym.zeros_like(x))), sym.cos(by_hand() + 1)],
    ),
    "log1p": lambda: map(report, [product(sym.log(x + 1)), product(sym.log1p(x))]),
    "expm1": lambda: map(report, [product(sym.exp(x) - 1), product(sym.expm1(x))]),
    "softmax": lambda: map(report, [sym.softmax(x), softmax_of_nonzeros(), sym.softmax(by_hand())]),
    "statistic": lambda: map(report, [sym.LayerNorm(x), sym.L2Normalization(x), sym.LayerNorm(by_hand())]),
    "two_axes": lambda: map(report, [x.reshape((8, 10, 10)), x.reshape((80, 10)), by_hand().reshape((8, 10, 10))]),
    "convert": lambda: map(report, [weight()[x], weight()[by_hand()]]),
    "first_axis": lambda: map(
        report, [weight((4, 100, 5))[:, ids], weight((100, 4, 5))[ids], weight((20, 100))[:, ids]]
    ),
    "sparse_parts": lambda: map(
        report, [sym.concat(x, dense), sym.concat(x, dense.tostype("csr")), product(x) + product(dense)]
    ),
    "flat_ids": lambda: map(report, [x[ids], x[ids.reshape(-1)]]),
    "dense_gradient": lambda: map(
        report,
        [sym.dot(dense, weight(grad_stype="row_sparse")), sym.dot(x, weight(grad_stype="row_sparse")), product(dense)],
    ),
    "lazy_update": lambda: (report(weight()[ids], optimizer=optimizer.RMSProp(lazy_update=v)) for v in (None, True)),
    "dense_weight": lambda: (
        report(sym.dot(data, weight(stype=stype)), optimizer="sgd")
        for data, stype in ((dense, "row_sparse"), (x, "row_sparse"), (dense, None))
    ),
    "row_rule": lambda: [
        report(weight((4, 100))[:, ids], optimizer="groupadagrad"),
        report(weight()[ids], optimizer="groupadagrad"),
        report(weight((4, 100))[:, ids], optimizer="adagrad"),
    ],
    "declare": lambda: [fed_csr(), fed_csr(stype_dict={"dense": "csr"})],
    "exported": lambda: [viewed(True), viewed(False), viewed(True, lazy_update=True)],
}


def test_every_remedy_for_one_process_has_a_case():
    assert {name.split()[0] for name in CASES} == set(REMEDIES) - {"replicated", "edited"}  # the second is for PyTorch


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(2)
def test_the_remedy_removes_the_fallback(name):
    [record], *mended = CASES[name]()
    advice = REMEDIES[name.split()[0]].format(value=record.value, node=record.node, later="cos")
    assert re.sub(r"cos\d+", "cos", record.remedy) == advice
    assert [list(found) for found in mended] == [[]] * len(mended)


def test_a_record_reads_as_line_effect_reason_and_remedy():
    shifted = sym.Variable("x", stype="csr") + 1
    [record] = report(shifted, x=(1024, 10**6))
    assert record.location.startswith(f"{__file__}:")
    assert str(record).splitlines() == [
        f'{record.location}  shifted = sym.Variable("x", stype="csr") + 1',
        f"  {shifted.name} (_plus_scalar, forward) turns x from csr into a dense 1024 x 1000000 float32 array: 4.1 GB.",
        "  Why: it turns every zero into 1.",
        "  Try: sym.sparse.scatter_add to change the stored values only, or add after the product or sum that makes x "
        "small.",
    ]


@pytest.mark.parametrize(
    ("net", "value", "reason"),
    [(x + bias, "x", "broadcasts bias"), (sym.LayerNorm(x), "x", "statistic"), (x[ids], "the rows read from x", "ids")],
)
def test_a_record_uses_the_models_names(net, value, reason):
    [record] = report(net, grad_req="null")
    assert record.value == value and reason in record.reason


@pytest.mark.parametrize(
    ("setting", "phase", "order"),
    [
        ("grad_stype", "backward", 1),
        ("grad_stype", "backward", -1),
        ("stype", "update", -1),
        ("stype", "update", 1),
    ],
)
def test_a_later_phase_cites_the_forward_line_that_is_to_blame(setting, phase, order):
    w = weight(**{setting: "row_sparse"})
    innocent = w[ids].sum()
    guilty = sym.dot(dense, w).sum()
    [record] = report(sym.Group([innocent, guilty][::order]), optimizer="sgd")
    assert record.phase == phase and record.source.startswith("guilty")


def test_a_report_is_sorted_by_cost_and_dumps_as_versioned_json(tmp_path):
    found = explained_models.three_fallbacks().fallbacks
    assert [r.nbytes for r in found] == [1024 * 100_000 * 4, 3 * 2_000_000 * 8 * 4, 1024 * 5000 * 4]
    found.dump(tmp_path / "report.json")
    document = json.loads((tmp_path / "report.json").read_text())
    assert document["version"] == 1 and [r["phase"] for r in document["fallbacks"]] == ["forward", "update", "forward"]


def test_a_location_that_is_no_plain_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert source_line(Location(str(tmp_path / "pipe"), 1)) == ""


@pytest.mark.parametrize(("nbytes", "text"), [(0, "0 B"), (999, "999 B"), (999_999, "1.0 MB"), (4e15, "4.0 PB")])
def test_bytes_are_readable(nbytes, text):
    assert readable(nbytes) == text
