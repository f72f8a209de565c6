"""The scripts in examples/scenarios, and the neighbouring facts that they leave out."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym
from graphc.optimizer import AdaGrad, Adam, get_updater
from tests.support.gradients import assert_rows, backward


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "scenarios" / f"{name}.py"))


def some_rows():
    return nd.sparse.row_sparse_array(([[2.0, 0.0], [-1.0, 3.0]], [1, 3]), shape=(5, 2))


def test_a_parameter_looked_up_in_either_spelling_gets_one_row():
    executors = run("row_sparse_parameter")["executors"]
    assert len(executors) == 2
    for exe in executors.values():
        assert exe.outputs[0].shape == (32, 32, 32) and not exe.fallback_report()
        assert_rows(exe.grad_dict["weight"], {1: 1024})


def test_take_keeps_its_gradient_sparse():
    exe = run("sparse_take")["exe"]
    assert_rows(exe.grad_dict["weight"], {0: 40})
    assert_allclose(exe.arg_dict["weight"].asnumpy(), [[-4, -4]] + [[0, 0]] * 99, rtol=1e-6)
    assert not exe.fallback_report()


def test_sparse_adagrad_changes_only_the_rows_of_its_gradient():
    script, expected = run("sparse_adagrad"), np.ones((5, 2))
    expected[[1, 3]] = [[0.85, 0.95], [1.05, 0.85]]
    for weight, history in (("built_in", "history"), ("by_hand", "own_history")):
        assert script[weight].stype == "row_sparse"
        assert_allclose(script[weight].asnumpy(), expected, rtol=1e-6)
        assert_rows(script[history], {1: [4, 0], 3: [1, 9]})


def test_a_dense_bias_trains_beside_a_row_sparse_weight():
    net = sym.var("w", shape=(5, 2), stype="row_sparse", init=graphc.init.Zero())[sym.var("ids")] + sym.var(
        "bias", shape=(1,)
    )
    exe = net.simple_bind(optimizer=AdaGrad(learning_rate=0.1), ids=(1,))
    exe.step(ids=np.array([3]))
    assert_allclose(exe.arg_dict["w"].asnumpy()[:, 0], [0, 0, 0, -0.1, 0], rtol=1e-6)
    assert_allclose(exe.arg_dict["bias"].asnumpy(), [-0.1], rtol=1e-6)


@pytest.mark.parametrize(("weight_stype", "grad_stype"), [("default", "row_sparse"), ("row_sparse", "default")])
def test_adagrad_on_mixed_storage_gives_the_dense_result_and_reports_it(weight_stype, grad_stype):
    weight = nd.ones((5, 2)).tostype(weight_stype)
    with pytest.warns(graphc.FallbackWarning, match="sweeps the whole 5 x 2"):
        get_updater(AdaGrad(learning_rate=0.1, wd=0.5))(0, some_rows().tostype(grad_stype), weight)
    assert_allclose(weight.asnumpy(), 0.95 - 0.1 * np.sign(some_rows().asnumpy()), rtol=1e-6)


def test_the_scatter_operators_act_on_stored_values():
    x, twos = some_rows(), nd.full((5, 2), 2)
    for plus in nd.sparse.scatter_add(x, 1), nd._internal._scatter_plus_scalar(x, 1):
        assert_rows(plus, {1: [3, 1], 3: [0, 4]})
    assert_rows(nd._internal._scatter_minus_scalar(x, 1), {1: [1, -1], 3: [-2, 2]})
    for half in nd.sparse.scatter_div(x, twos), nd._internal._scatter_elemwise_div(x, twos):
        assert_rows(half, {1: [1, 0], 3: [-0.5, 1.5]})


@pytest.mark.parametrize(
    ("function", "stype"),
    [
        (lambda x: x.clip(-1, 1), "row_sparse"),
        (lambda x: x.clip(1, 2), "default"),
        (lambda x: x + 0, "row_sparse"),
        (lambda x: x - 0, "row_sparse"),
        (lambda x: x + 1, "default"),
        (lambda x: x - 1, "default"),
    ],
)
def test_storage_is_kept_exactly_where_zero_stays_zero(function, stype):
    with graphc.fallback("ignore"):
        result = function(some_rows())
    assert result.stype == stype
    assert_array_equal(result.asnumpy(), function(some_rows().asnumpy()))


@pytest.mark.parametrize(("name", "rate"), [("sgd", 0.1), ("adam", 0.02), ("adagrad", 0.1)])
def test_a_factorization_machine_converges(name, rate):
    rng = np.random.default_rng(0)
    data = scipy.sparse.random(200, 30, 0.15, "csr", "float32", rng)
    factors, dense = rng.normal(0, 0.5, (30, 2)), data.toarray()
    label = dense @ rng.normal(size=(30, 1)) + 0.5 * ((dense @ factors) ** 2 - dense**2 @ factors**2).sum(1)[:, None]
    x, init = sym.Variable("x", stype="csr"), graphc.init.Normal(0.1)
    w, v = (sym.Variable(n, shape=(30, k), stype="row_sparse", init=init) for n, k in (("w", 1), ("v", 4)))
    pairs = (sym.dot(x, v) ** 2 - sym.dot(x * x, v * v)).sum(axis=1, keepdims=True)
    loss = ((sym.dot(x, w) + sym.Variable("bias", shape=(1,)) + 0.5 * pairs - sym.Variable("y")) ** 2).mean()
    graphc.random.seed(0)
    exe = loss.simple_bind(optimizer=graphc.optimizer.create(name, learning_rate=rate), x=(200, 30), y=(200, 1))
    losses = [exe.step(x=data, y=label)[0].asscalar() for _ in range(1000)]
    assert losses[-1] < 0.05 * losses[0] and not exe.fallback_report()


def test_an_embedding_works_with_the_default_grad_req(capsys):
    script = run("default_embedding")
    assert_rows(script["exe"].grad_dict["embed_weight"], {0: 0.5 * 24_000})
    assert "ids have no gradient" in capsys.readouterr().out
    exe = backward(script["embed"], {"data": "null", "embed_weight": "write"}, data=np.ones((8, 30, 100)))
    assert_rows(exe.grad_dict["embed_weight"], {1: 24_000})


def test_gradients_add_average_clip_and_update():
    script = run("gradient_arithmetic")
    assert script["total"].stype != "default" and script["averaged"].stype == "row_sparse"
    assert_array_equal(script["total"].asnumpy(), [[2, 0, 0], [0, 0, 0], [0, 0, 0]])
    expected = 2 * script["table"].asnumpy() * np.bincount(script["ids"], minlength=100)[:, None] / 128
    assert_allclose(script["averaged"].asnumpy(), expected, rtol=1e-5)
    assert_allclose(script["whole"].asnumpy(), expected, rtol=1e-5)
    assert_allclose(script["clipped"].asnumpy(), np.full((2, 2), 0.05), rtol=1e-6)
    assert_allclose(script["weight"].asnumpy(), np.full((2, 2), -0.1), rtol=1e-4)


def test_a_gradient_of_columns_is_known_at_bind_and_can_be_clipped_and_applied():
    exe = sym.Variable("w", shape=(2, 5))[:, sym.var("ids")].simple_bind(ids=(2,))
    assert exe.storage_types()["grad(w)"] == "csr"
    exe.forward(is_train=True, ids=np.array([3, 1]))
    exe.backward()
    grad, touched = exe.grad_dict["w"], np.array([[0, 1, 0, 1, 0]] * 2)
    assert graphc.clip_global_norm([grad], 0.1) == 2
    assert_allclose(grad.asnumpy(), 0.05 * touched, rtol=1e-6)
    get_updater(Adam(learning_rate=0.1, lazy_update=True))(0, grad, exe.arg_dict["w"])
    assert_allclose(exe.arg_dict["w"].asnumpy(), -0.1 * touched, rtol=1e-4)


def test_a_block_looks_up_its_parameter():
    found = run("block_with_embedding")
    assert found["vectors"].shape == (32, 32, 32)
    assert_array_equal(found["vectors"].asnumpy()[5, 7], found["model"].weight.data().asnumpy()[1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["block_with_take", "embedding_layer"])
def test_a_trainer_lowers_the_one_row_that_was_looked_up(name):
    found = run(name)
    weight, before = found["model"].weight, found["before"]
    assert_rows(weight.grad(), {0: 40})
    assert_allclose(weight.data().asnumpy()[0], before[0] - 4, rtol=1e-5)
    assert_array_equal(weight.data().asnumpy()[1:], before[1:])
