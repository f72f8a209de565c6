import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym
from graphc.passes.ir.choices import without
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Kernel, steps_of
from tests.support.plans import planned

NODES = 5000
NET = sym.tanh(sym.dot(sym.var("graph", shape=(NODES, NODES), stype="csr"), sym.var("nodes", shape=(NODES, 32))))
NET, BINDING = NET[sym.var("ids")], {"ids": (300,), "grad_req": {"nodes": "write"}}


@pytest.mark.generated
def test_repeated_ids_get_their_nodes_sums_and_gradients():
    rng = np.random.default_rng(0)
    graph, nodes = scipy.sparse.random(NODES, NODES, 0.001, "csr", "float32", rng), rng.normal(size=(NODES, 32))
    exe = NET.simple_bind(fallback="error", **BINDING)
    exe.copy_params_from({"graph": nd.sparse.csr_matrix(graph), "nodes": nodes})
    for ids in (rng.integers(0, 20, 300) ** 2, np.arange(7), np.zeros(0, int)):
        expected = np.tanh(graph[ids] @ nodes)
        np.testing.assert_allclose(exe.forward(is_train=True, ids=ids)[0].asnumpy(), expected, atol=1e-5)
        exe.backward()
        np.testing.assert_allclose(exe.grad_dict["nodes"].asnumpy(), graph[ids].T @ (1 - expected**2), atol=1e-4)


def rows_that_sum():
    steps = (step for wave in planned(NET, **BINDING).program.phases["forward"] for t in wave for step in steps_of(t))
    summing = (k for k in steps if isinstance(k, Kernel) and any(b.name == "graph" for b in k.reads))
    return {size.value.name for k in summing for size in expr.walk(k.row.value.extent) if size.op == "size"}


def test_the_sums_run_over_the_distinct_ids():
    assert rows_that_sum() == {"distinct"}
    with without("sum_distinct_neighbours"):
        assert rows_that_sum() == {"ids.0"}
