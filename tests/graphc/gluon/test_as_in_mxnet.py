"""Against values that MXNet 1.9.1 gave for `peer_cases.py`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from tests.graphc.gluon import peer_cases

RECORDED = json.loads((peer_cases.HERE / "mxnet_values.json").read_text())
CASES = [case for case in peer_cases.CASES if case[1] != "selu"]


def assert_recorded(arrays, name):
    for array, expected in zip(arrays, RECORDED[name], strict=True):
        assert_allclose(array.asnumpy(), expected, rtol=2e-4, atol=5e-6, strict=False)


@pytest.mark.parametrize(("run", "name"), CASES, ids=[name for _, name in CASES])
@pytest.mark.sampled(6)
def test_values_gradients_and_updates(run, name):
    assert_recorded(run(graphc, name), name)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_a_step_after_a_gradient_was_read(name):
    assert_recorded(peer_cases.trainer(graphc, name, read_gradients=True), name)


def test_selu_has_mxnets_values_and_the_true_gradient():
    """Below zero MXNet's gradient is `scale * (y + alpha)`, and the derivative is `y + scale * alpha`."""
    y, grad, _ = (x.asnumpy() for x in peer_cases.layer(graphc, "selu"))
    scale, alpha, head = 1.05070098, 1.67326324, np.random.RandomState(1).randn(8, 3)[4:]
    assert_allclose(y, RECORDED["selu"][0], rtol=1e-5)
    assert_allclose(grad, head * np.where(y > 0, scale, y + scale * alpha), rtol=1e-4)
    assert_allclose(RECORDED["selu"][1], head * scale * np.where(y > 0, 1, y + alpha), rtol=1e-4)


def test_a_file_of_parameters():
    net = peer_cases.model(graphc)
    net.load_parameters(peer_cases.HERE / "mxnet_block.params")
    assert_recorded([net(graphc.nd.array([[1, 7], [3, 3]]))], "saved")
