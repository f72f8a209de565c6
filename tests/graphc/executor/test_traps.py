import inspect
import warnings

import pytest

from graphc import InvalidValueError, sym
from graphc.module import Module

x, y, c = sym.var("x"), sym.var("y"), sym.var("c", shape=(4, 1), grad_req="null")
w = sym.var("w", shape=(3, 1))
z = x @ w
click, squares = sym.LogisticRegressionOutput(z, y, name="click"), sym.MakeLoss(z * z, name="squares")


def warned(net, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        net.simple_bind(x=(4, 3), **options)
    return caught


@pytest.mark.parametrize(
    "make",
    [
        lambda: click * c,
        lambda: 0.01 * squares,
        lambda: (click + squares).reshape((-1,)) / 2,
        lambda: -squares,
        lambda: squares.mean(),
    ],
)
def test_a_factor_on_a_loss_output_is_warned_of_at_its_line_and_never_trained(make):
    [warning] = warned(make())
    assert (warning.filename, warning.lineno) == (__file__, inspect.getsourcelines(make)[1])
    assert "weight=" in str(warning.message) and "grad_scale=" in str(warning.message)
    with pytest.raises(InvalidValueError, match=f"test_traps.py:{warning.lineno}(?s:.*)grad_scale="):
        warned(make(), optimizer="sgd")


@pytest.mark.parametrize("prediction", [sym.sigmoid(z), sym.softmax(z).reshape((-1,)), z])
def test_a_prediction_beside_a_loss_is_refused_only_with_an_optimizer(prediction):
    net = sym.Group([prediction, squares])
    with pytest.raises(InvalidValueError, match="BlockGrad"):
        warned(net, optimizer="sgd")
    assert not warned(net)


@pytest.mark.parametrize(
    "net",
    [
        click + squares,
        squares.sum() + 1,
        1 - click,
        sym.MakeLoss(0.01 * z * z),
        sym.sigmoid(z),
        sym.Group([click, 100 * click]),
        sym.Group([click, sym.BlockGrad(squares * 2)]),
        sym.Group([sym.BlockGrad(sym.sigmoid(z)), squares]),
        sym.Group([sym.sigmoid(sym.BlockGrad(z)), squares]),
        sym.Group([click, 1e-3 * sym.square(w).sum()]),
        sym.Group([sym.sigmoid(x), squares]),
        sym.SoftmaxOutput(z, y, out_grad=True) * c,
    ],
)
def test_a_sound_graph_gets_no_warning(net):
    assert not warned(net, optimizer="sgd")


def test_a_binding_without_gradients_gets_no_warning():
    assert not warned(click * c, grad_req="null")


def test_a_module_refuses_when_it_gets_its_optimizer():
    model = Module(sym.Group([sym.sigmoid(z), squares]), ["x"], None)
    model.bind([("x", (4, 3))])
    model.init_params()
    with pytest.raises(InvalidValueError, match="would minimise it"):
        model.init_optimizer()
