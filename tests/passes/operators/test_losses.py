import numpy as np
import pytest

from graphc import GraphcError, nd, sym

Z, WEIGHTS = np.array([[0, 0], [1, 1], [2, 2]], np.float32), np.array([2, 0, 0.5], np.float32)
TARGETS = np.array([[1, 0], [0, 1], [1, 0]], np.float32)


@pytest.mark.parametrize(
    ("loss", "label", "unweighted"),
    [
        (sym.LinearRegressionOutput, TARGETS, (Z - TARGETS) / 2),
        (sym.MAERegressionOutput, TARGETS, np.sign(Z - TARGETS) / 2),
        (sym.LogisticRegressionOutput, TARGETS, (1 / (1 + np.exp(-Z)) - TARGETS) / 2),
        (sym.SoftmaxOutput, TARGETS.argmax(axis=1), 0.5 - TARGETS),
        (sym.MakeLoss, None, np.ones((3, 2))),
    ],
)
def test_a_weight_scales_each_examples_gradient_and_is_not_needed_to_predict(loss, label, unweighted):
    labels = {} if label is None else {"y": label}
    net = loss(sym.var("z"), *map(sym.var, labels), 3.0, weight=sym.var("w"))  # grad_scale keeps its position
    exe = sym.load_json(net.tojson()).simple_bind(z=(3, 2))
    assert exe.forward(z=Z[:2])[0].shape == (2, 2) and exe.grad_dict["w"] is None
    exe.forward(is_train=True, z=Z, w=WEIGHTS, **labels)
    exe.backward()
    np.testing.assert_allclose(exe.grad_dict["z"].asnumpy(), 3 * unweighted * WEIGHTS[:, None], rtol=1e-5)
    assert exe.forward(z=np.tile(Z, (2, 1)))[0].shape == (6, 2)


def test_training_without_the_weights_or_with_too_few_is_refused():
    net = sym.LinearRegressionOutput(sym.var("x") * sym.var("a", shape=(1, 2)), sym.var("y"), weight=sym.var("w"))
    with pytest.raises(GraphcError, match="missing input: 'w'"):
        net.simple_bind(x=(3, 2), optimizer="sgd").step(x=Z, y=TARGETS)
    with pytest.raises(GraphcError, match=r"weight has shape \(2,\); expected \(3,\)"):
        net.simple_bind(x=(3, 2), w=(2,))


def test_a_weight_leaves_the_output_alone():
    assert nd.MakeLoss(nd.array(Z), weight=nd.array(WEIGHTS)).tolist() == Z.tolist()
