"""Where MXNet 1.9.1 gives a sparse result, ours has the same storage type.

Each line of mxnet_storage.jsonl was recorded from it: operator, parameters, each input's storage and shape, result.
"""

import json
from pathlib import Path

from graphc import sym
from graphc.passes.operators import OPERATORS
from tests.support.operator_samples import call


def test_results_that_are_sparse_in_mxnet_have_its_storage_type():
    lines = Path(__file__).with_name("mxnet_storage.jsonl").read_text().splitlines()
    differing = []
    for name, attrs, inputs, stype in map(json.loads, lines):
        variables = [sym.var(key, stype=given, shape=shape) for key, (given, shape) in inputs.items()]
        if call(sym, OPERATORS[name], variables, attrs).infer_storage_type()[1] != [stype]:
            differing.append((name, attrs, inputs))
    assert lines and not differing
