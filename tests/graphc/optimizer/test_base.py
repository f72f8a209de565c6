"""The options that all optimizers share."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym
from graphc.optimizer import SGD, Adam, Ftrl, Optimizer, create, get_updater
from graphc.runtime.process import counters
from tests.support.gradients import again, assert_rows
from tests.support.optimizers import START, Loop, adam, batch, bound, sgd


def test_new_rates_decays_and_scales_compile_nothing():
    optimizers = [Adam(wd=0.1, lazy_update=True) for _ in range(2)]
    fused, apart, update = bound("rows", optimizers[0]), bound("rows"), get_updater(optimizers[1])
    loop, rng, programs = Loop(adam), np.random.default_rng(0), set()
    for lr, wd, rescale in rng.uniform(0.01, 0.5, (5, 3)):
        for optimizer in optimizers:
            optimizer.learning_rate, optimizer.wd, optimizer.rescale_grad = lr, wd, rescale
        feed, grad, stored = batch("rows", rng)
        loop.step(grad, lr, wd, rescale, where=stored)
        fused.step(**feed)
        again(apart, **feed)
        update("w", apart.grad_dict["w"], apart.arg_dict["w"])
        programs.add((counters.totals["programs"], counters.totals["compilations"]))
    assert len(programs) == 1
    for exe in fused, apart:
        assert_allclose(exe.arg_dict["w"].asnumpy(), loop.weight)


def test_a_schedule_is_asked_once_for_each_step_of_all_parameters():
    optimizer = SGD(lr_scheduler=lambda step: 10.0**-step, begin_num_update=1)
    update, weights = get_updater(optimizer), [nd.zeros(1), nd.zeros(1)]
    for _ in range(2):
        update([0, 1], [nd.ones(1), nd.ones(1)], weights)
    assert_allclose([w.asscalar() for w in weights], -0.011, rtol=1e-6)
    assert (optimizer.num_update, optimizer.learning_rate) == (3, 0.001)
    with pytest.raises(graphc.InvalidValueError, match="lr_scheduler"):
        optimizer.set_learning_rate(0.1)


def test_multipliers_come_from_the_variable_unless_the_optimizer_has_its_own():
    optimizer = SGD(learning_rate=0.1, wd=0.2)
    exe, loop, rng = bound("rows", optimizer, lr_mult=2, wd_mult=0.5), Loop(sgd), np.random.default_rng(0)
    for lr_mult, wd_mult in (2, 0.5), (3, 0), (0, 1):
        if lr_mult != 2:
            optimizer.set_lr_mult({"w": lr_mult})
            optimizer.set_wd_mult({"w": wd_mult})
        feed, grad, _ = batch("rows", rng)
        loop.step(grad, 0.1 * lr_mult, 0.2 * wd_mult)
        exe.step(**feed)
    assert_allclose(exe.arg_dict["w"].asnumpy(), loop.weight)


def test_with_parameter_names_only_weights_decay():
    net = sym.var("a_weight", lr_mult=2) + sym.var("a_bias")
    update = get_updater(SGD(learning_rate=0.1, wd=1, sym=net, param_idx2name={0: "a_weight", 1: "a_bias"}))
    weights = [nd.ones(1), nd.ones(1)]
    update([0, 1], [nd.zeros(1), nd.zeros(1)], weights)
    assert_allclose([w.asscalar() for w in weights], [0.8, 1])


@pytest.mark.parametrize("limit", [0.5, 100])
def test_clip_global_norm_in_a_step_equals_the_call_before_an_update(limit):
    w, b = sym.var("w", shape=(4, 2), init=graphc.init.Zero()), sym.var("b", shape=(2,), init=graphc.init.Zero())
    net, ids = w[sym.var("ids")] + b, np.array([1, 1, 3])
    fused = net.simple_bind(optimizer=SGD(learning_rate=1, rescale_grad=2, clip_global_norm=limit), ids=(3,))
    apart, update = net.simple_bind(ids=(3,)), get_updater(SGD(learning_rate=1, rescale_grad=2))
    fused.step(ids=ids)
    again(apart, ids=ids)
    assert_allclose(graphc.clip_global_norm(apart.grad_arrays, limit), 28**0.5)
    scale = -2 * min(1, limit / 28**0.5)
    for name, expected in ("w", [[0, 0], [2, 2], [0, 0], [1, 1]]), ("b", [3, 3]):
        update(name, apart.grad_dict[name], apart.arg_dict[name])
        for exe in fused, apart:
            assert_allclose(exe.arg_dict[name].asnumpy(), scale * np.array(expected), rtol=1e-6)
    with pytest.raises(graphc.InvalidValueError, match="all the gradients at once"):
        get_updater(SGD(clip_global_norm=limit))("w", apart.grad_dict["w"], apart.arg_dict["w"])


@pytest.mark.parametrize("make", [lambda: Adam(lazy_update=True), Adam, lambda: SGD(momentum=0.9, wd=0.1)])
@pytest.mark.sampled(2)
def test_a_bad_id_leaves_weights_states_and_counts_as_they_were(make):
    def train(bad):
        optimizer, rng = make(), np.random.default_rng(0)
        exe = bound("rows", optimizer)
        for _ in range(3):
            feed = batch("rows", rng)[0]
            if bad:
                with pytest.raises(graphc.IdError):
                    exe.step(ids=np.array([0, 1, 7]), g=feed["g"])
            exe.step(**feed)
        assert optimizer.num_update == 3
        return exe.arg_dict["w"].asnumpy()

    assert_array_equal(train(bad=True), train(bad=False))


@pytest.mark.parametrize("shape", [(4,), (4, 2, 3)])
@pytest.mark.parametrize("name", ["adagrad", "groupadagrad"])
def test_weights_of_any_rank_are_updated_by_rows(name, shape):
    weight, grad = nd.zeros(shape, stype="row_sparse"), np.zeros(shape, "float32")
    grad[2] = 3
    get_updater(create(name, learning_rate=0.5))(0, nd.array(grad, stype="row_sparse"), weight)
    assert_rows(weight, {2: -0.5})


def test_a_pickled_updater_carries_on():
    update, weight, grad = get_updater(Adam(learning_rate=0.1)), nd.zeros(2), nd.array([1.0, -2.0])
    update(0, grad, weight)
    other, copy = pickle.loads(pickle.dumps((update, weight)))
    update(0, grad * 3, weight)
    other(0, grad * 3, copy)
    assert_array_equal(copy.asnumpy(), weight.asnumpy())


@pytest.mark.parametrize("none", [0, -1, np.inf])
def test_mxnets_spellings_of_no_clipping_do_not_clip(none):
    weight = nd.zeros(1)
    get_updater(SGD(learning_rate=1, clip_gradient=none))(0, nd.array([5.0]), weight)
    assert weight.asscalar() == -5


def test_momentum_that_is_turned_on_later_is_not_ignored():
    optimizer = SGD()
    exe = bound("rows", optimizer)
    optimizer.momentum = 0.9
    with pytest.raises(graphc.InvalidValueError, match="bind again"):
        exe.step()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: SGD(0.1), "keyword arguments only"),
        (lambda: SGD(momentun=0.9), "Did you mean 'momentum'"),
        (lambda: SGD(learning_rate=-1), "learning_rate is -1"),
        (lambda: Adam(beta1=1), "beta1 is 1"),
        (lambda: setattr(SGD(), "wd", np.nan), "wd is nan"),
        (lambda: create("adma"), "Did you mean 'adam'"),
        (lambda: bound("rows", Ftrl(), lr_mult=0), "divides by the learning rate"),
        (lambda: bound("rows", Ftrl(learning_rate=0)).step(), "divides by the learning rate"),
        (lambda: bound("rows", SGD(lr_scheduler=lambda step: np.nan)).step(), "learning rate is nan"),
        (lambda: bound("rows", Optimizer()), "has to define rule"),
        (lambda: bound("rows", type("Own", (SGD,), {"update": print})(clip_global_norm=1)), "overrides update"),
        (lambda: SGD().__setstate__({"_format": 2}), "format version 2"),
    ],
)
def test_a_bad_option_is_named(action, message):
    with pytest.raises(graphc.GraphcError, match=message):
        action()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda w, g: w - g / sym.norm(g), "mixes rows"),
        (lambda w, g: w - g.mean(axis=0), "mixes rows"),
        (lambda w, g: (w, g), "has to return symbols for weight"),
        (lambda w, g: (w - g).sum(axis=1, keepdims=True), "the shape"),
        (lambda w, g: w - sym.var("other") * g, "not one of its arguments"),
    ],
)
def test_a_rule_that_cannot_be_compiled_says_why(rule, message):
    own = type("Own", (Optimizer,), {"rule": lambda self, weight, grad, **_: rule(weight, grad)})
    with pytest.raises(graphc.GraphcError, match=message):
        bound("rows", own())


def test_a_refused_update_changes_nothing():
    optimizer, weight = Adam(), nd.array(START)
    mean, var = optimizer.create_state(0, weight)
    for grad, state, message in [
        (nd.ones((7, 4)), (mean, var), "has shape"),
        (nd.ones((7, 5)), mean, "create_state"),
        (nd.ones((7, 5)), (mean, mean), "share memory"),
        (weight, (mean, var), "share memory"),
    ]:
        with pytest.raises(graphc.GraphcError, match=message):
            optimizer.update(0, weight, grad, state)
    with pytest.raises(graphc.InvalidTypeError, match="updated in place"):
        optimizer.update(0, START, START, (mean, var))
    assert optimizer.num_update == 0 and not mean.asnumpy().any()
    assert_array_equal(weight.asnumpy(), START.astype("float32"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lr_scheduler": lambda step: None}, "learning rate is None"),
        ({"lr_scheduler": lambda step: np.array([0.1])}, "learning rate is array"),
        ({"param_idx2name": [1]}, "param_idx2name"),
        ({"sym": 3}, "expected a symbol"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(options, words):
    with pytest.raises(graphc.InvalidTypeError, match=words):
        get_updater(SGD(**options))(0, nd.ones(1), nd.ones(1))
