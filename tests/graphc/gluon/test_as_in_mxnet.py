"""Against values that MXNet 1.9.1 gave for `peer_cases.py`."""

import json

import pytest
from numpy.testing import assert_allclose

import graphc
from tests.graphc.gluon import peer_cases

RECORDED = json.loads((peer_cases.HERE / "mxnet_values.json").read_text())


def assert_recorded(arrays, name):
    for array, expected in zip(arrays, RECORDED[name], strict=True):
        assert_allclose(array.asnumpy(), expected, rtol=2e-4, atol=5e-6, strict=False)


@pytest.mark.parametrize(("run", "name"), peer_cases.CASES, ids=[name for _, name in peer_cases.CASES])
def test_values_gradients_and_updates(run, name):
    assert_recorded(run(graphc, name), name)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_a_step_after_a_gradient_was_read(name):
    assert_recorded(peer_cases.trainer(graphc, name, read_gradients=True), name)


def test_a_file_of_parameters():
    net = peer_cases.model(graphc)
    net.load_parameters(peer_cases.HERE / "mxnet_block.params")
    assert_recorded([net(graphc.nd.array([[1, 7], [3, 3]]))], "saved")
