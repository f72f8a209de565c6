"""A logarithm of a probability is finite wherever the mathematics is."""

import numpy as np
import pytest
from scipy import special

from graphc import sym

S = np.array([[-120.0, 0.5, 120.0]])
SOFTPLUS = {
    "log(sigmoid)": (lambda s: sym.log(sym.sigmoid(s)), -1, -1),
    "log(Activation)": (lambda s: sym.log(sym.Activation(s, act_type="sigmoid")), -1, -1),
    "log(sigmoid), by hand": (lambda s: sym.log(1 / (1 + sym.exp(-s))), -1, -1),
    "log(1 - sigmoid)": (lambda s: sym.log(1 - sym.sigmoid(s)), -1, 1),
    "log(1 + exp)": (lambda s: sym.log(1 + sym.exp(s)), 1, 1),
    "log1p(exp)": (lambda s: sym.log1p(sym.exp(s)), 1, 1),
    "log of a moved sigmoid": (lambda s: sym.log(sym.sigmoid(s).reshape((3, 1))).T, -1, -1),
}


def value_gradient_and_rewrites(net):
    exe = net.simple_bind(s=S.shape)
    [value] = exe.forward(is_train=True, s=S)
    exe.backward()
    return value.asnumpy(), exe.grad_dict["s"].asnumpy(), str(exe.explain())


@pytest.mark.parametrize("name", SOFTPLUS)
def test_a_softplus_in_any_spelling(name):
    spelling, a, b = SOFTPLUS[name]
    value, gradient, rewrites = value_gradient_and_rewrites(spelling(sym.Variable("s")))
    np.testing.assert_allclose(value, a * np.logaddexp(0, b * S), rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(gradient, a * b * special.expit(b * S), rtol=1e-6, atol=1e-30)
    assert "log_to_softplus" in rewrites


@pytest.mark.parametrize(
    "spelling",
    [
        lambda s: sym.log(sym.softmax(s))[:, 0],
        lambda s: sym.log(sym.pick(sym.softmax(s), np.array([0]))),
        lambda s: sym.log(sym.exp(s) / sym.exp(s).sum(axis=1, keepdims=True))[:, 0],
    ],
)
def test_the_log_of_a_softmax(spelling):
    value, gradient, rewrites = value_gradient_and_rewrites(spelling(sym.Variable("s")))
    assert value.tolist() == [-240]
    np.testing.assert_allclose(gradient, [[1, 0, -1]], atol=1e-6)
    assert "log_to_log_softmax" in rewrites


def test_a_guarded_logarithm_is_left_as_it_is_written():
    value, _, _ = value_gradient_and_rewrites(sym.log(sym.sigmoid(sym.Variable("s")) + 1e-7))
    np.testing.assert_allclose(value[0, 0], np.log(1e-7), rtol=1e-6)
