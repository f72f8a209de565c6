"""Against the values, gradients and saved graphs that MXNet 1.9.1 gave for `sequence_cases.py`."""

import copy
import json

import numpy as np
import pytest

import graphc
from graphc import sym
from tests.graphc.gluon import sequence_cases as cases

RECORDED = {line["name"]: line for line in map(json.loads, cases.RECORD.read_text().splitlines())}


def assert_recorded(arrays, name):
    for k, (array, expected) in enumerate(zip(arrays, RECORDED[name]["values"], strict=True)):
        assert array.shape == np.shape(expected)
        np.testing.assert_allclose(array.asnumpy(), expected, rtol=2e-4, atol=1e-5, err_msg=f"result {k}")


@pytest.mark.parametrize("name", [name for name, line in RECORDED.items() if "json" in line])
@pytest.mark.sampled(5)
def test_a_graph_gives_mxnets_results_when_it_is_loaded_saved_again_or_built(name):
    loaded = sym.load_json(json.dumps(RECORDED[name]["json"]))
    shapes = {key: tuple(shape) for key, shape in RECORDED[name]["shapes"].items()}
    built = [cases.GRAPHS[name][0](sym)] if name in cases.GRAPHS else []
    for symbol in (loaded, sym.load_json(loaded.tojson()), *built):
        assert_recorded(cases.graph(graphc, symbol, shapes), name)


@pytest.mark.parametrize("name", cases.BLOCKS)
@pytest.mark.slow
def test_a_block_gives_mxnets_results(name):
    assert_recorded(cases.block(graphc, name), name)


@pytest.mark.parametrize("mode", ["gru", "lstm"])
@pytest.mark.slow
def test_an_example_with_a_length_gives_what_it_does_alone(mode):
    assert_recorded(cases.stopping(graphc, mode), f"stopping_{mode}")


@pytest.mark.parametrize(
    ("damage", "error", "match"),
    [
        (lambda loop: loop.pop("subgraphs"), graphc.FormatError, "'subgraphs' is missing"),
        (lambda loop: loop["inputs"].pop(), graphc.FormatError, "do not match"),
        (lambda loop: loop["attrs"].update(in_data_locs="[0, 99]"), graphc.FormatError, "do not match"),
        (lambda loop: loop["subgraphs"][0].update(heads=[]), graphc.FormatError, "fewer than its states"),
        (lambda loop: loop["subgraphs"][0]["nodes"][-1].update(op="ROIPooling"), graphc.UnsupportedError, "ROIPooling"),
    ],
)
def test_a_loop_that_cannot_be_loaded_is_an_error_that_says_why(damage, error, match):
    document = copy.deepcopy(RECORDED["foreach"]["json"])
    damage(document["nodes"][-1])
    with pytest.raises(error, match=match):
        sym.load_json(json.dumps(document))
