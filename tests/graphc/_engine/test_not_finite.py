"""The search names the cause of a NaN, and passes over an infinity that the graph asks for."""

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.io import NDArrayIter


def test_fit_names_the_batch_and_the_operator_that_made_an_infinity():
    counts = np.ones((12, 1), "float32")
    counts[6] = -1
    rows = sym.var("table", shape=(3, 1))[sym.var("ids")]
    net = sym.LogisticRegressionOutput(rows * sym.log1p(sym.var("n")), sym.var("label"))
    model = graphc.mod.Module(net, ["ids", "n"], ["label"])
    data = NDArrayIter({"ids": np.arange(12) % 3, "n": counts}, {"label": np.ones((12, 1))}, 4)
    with pytest.raises(graphc.InvalidValueError, match=r"batch 1: .*\(log1p\) holds -inf in row 2"):
        model.fit(data, num_epoch=1, progress=False)
    assert np.isfinite(model.get_params()[0]["table"].asnumpy()).all()


MASKS = {
    "where": lambda x, keep: sym.where(keep, x, sym.zeros_like(x) - np.inf),
    "added": lambda x, keep: x * keep + np.array([0, -np.inf], "float32"),
    "logarithm": lambda x, keep: x + sym.log(keep),
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_passed_over_and_the_first_nan_is_named(mask):
    weights = sym.softmax(MASKS[mask](sym.var("x"), sym.var("keep")))
    exe = (weights * sym.sqrt(sym.var("v"), name="root")).simple_bind(grad_req="null", x=(1, 2), keep=(1, 2), v=(1, 2))
    assert exe.find_not_finite(x=[[1, 2]], keep=[[1, 0]], v=[[1, 1]]) is None
    found = exe.find_not_finite(x=[[1, 2]], keep=[[1, 0]], v=[[1, -1]])
    assert (found.name, found.operator, str(found.value)) == ("root", "sqrt", "nan")


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_not_blamed_for_a_gradient(mask):
    weights = sym.softmax(MASKS[mask](sym.sqrt(sym.var("x")), sym.var("keep")))
    exe = (weights**2).simple_bind(grad_req={"x": "write"}, x=(1, 2), keep=(1, 2))
    assert exe.find_not_finite(x=[[0, 2]], keep=[[1, 0]]).name == "grad(x)"
