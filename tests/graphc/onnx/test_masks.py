"""Masks as inputs, indices and outputs of an exported model."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from tests.support.onnx_runs import as_dense, exported, run

X = np.float32([[1, 0, 3], [0, 0, 0], [-2, 5, 0], [4, 4, 0]])
CALLS = [
    "x[x > 2]",
    "x[keep].sum(axis=0)",
    "x[:, x.sum(axis=0) > 2]",
    "(x > 0) & ~(x > 3)",
    "(x > 0).sum(axis=1)",
    "np.any(x > 3, axis=0)",
    "np.all(x > 0, axis=0)",
    "np.triu(x > 0)",
    "np.where(x > 3, 1 - (x > 4), x)",
]


@pytest.mark.parametrize("stype", ["default", "csr"])
def test_an_exported_model_reads_masks_as_numpy_does(stype, tmp_path):
    variables = {"x": sym.var("x", stype=stype), "keep": sym.var("keep", dtype="bool")}
    net = sym.Group([sym.identity(eval(call, {"np": np}, variables), name=f"r{k}") for k, call in enumerate(CALLS)])
    with graphc.fallback("ignore"):
        session = exported(net.simple_bind(grad_req="null", x=X.shape, keep=(4,)), tmp_path)
    for x in (X, X[1:3], X[:0]):
        keep = x[:, 0] > 0
        results = run(session, x=nd.array(x, stype=stype), keep=keep)
        for k, call in enumerate(CALLS):
            expected = eval(call, {"np": np}, {"x": x, "keep": keep})
            found = as_dense(results, f"r{k}_output", expected.shape)
            assert (found.tolist(), found.dtype == bool) == (expected.tolist(), expected.dtype == bool), call
