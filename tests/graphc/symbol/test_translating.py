import json
from pathlib import Path

import numpy as np
import pytest

from graphc import nd, sym
from graphc.passes.operators import OPERATORS
from graphc.symbol._translating import RENAMED

# Graphs that MXNet 1.9.1 made in NumPy mode, and what it computed from these inputs.
RECORDED = [json.loads(line) for line in Path(__file__).with_name("mxnet_numpy_mode.jsonl").read_text().splitlines()]
INPUTS = {"x": [[1, -2, 3], [4, 0.5, -6], [0, 8, 2]], "y": [[2, 1, 4], [0.5, 3, 1], [1, 2, 5]]}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["source"])
def test_a_graph_from_numpy_mode_computes_what_mxnet_did(case):
    net = sym.load_json(sym.load_json(json.dumps(case["symbol"])).tojson())
    [result] = net.eval(**{name: nd.array(INPUTS[name]) for name in net.list_arguments()})
    assert (result.shape, result.dtype) == (np.shape(case["result"]), case["dtype"])
    np.testing.assert_allclose(result.asnumpy(), case["result"], rtol=1e-5, atol=1e-5)


def test_every_other_name_stands_for_an_operator():
    assert {name for name in RENAMED.values() if name not in OPERATORS} == set()
