"""Every optimizer, in a compiled step and through an updater, against a NumPy loop."""

import itertools
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from graphc import nd
from graphc.optimizer import create, get_updater
from tests.support.gradients import again
from tests.support.optimizers import KINDS, Loop, batch, bound, make

pytestmark = pytest.mark.generated

FORMS = list(itertools.product(["rows", "columns", "entries", "dense"], ["default", "row_sparse"], [None, True, False]))
OPTIONS = {"wd": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.6}
# Every optimizer meets every kind of gradient, and every form is met by some optimizers.
CASES = [(kind, *form) for k, kind in enumerate(KINDS) for j, form in enumerate(FORMS) if (j + j // 6 + k) % 6 == 0]
if os.environ.get("GRAPHC_TEST_EXHAUSTIVE"):
    CASES = [(kind, *form) for kind in KINDS for form in FORMS]


def changed(kind, stored, stype, lazy):
    if not (stype == "row_sparse" if lazy is None else lazy):
        return True
    return stored.any(axis=1, keepdims=True) if kind == "groupadagrad" else stored


@pytest.mark.parametrize(("kind", "pattern", "stype", "lazy"), CASES)
@pytest.mark.sampled(9)
def test_a_step_and_an_updater_both_equal_the_numpy_loop(kind, pattern, stype, lazy):
    fused = bound(pattern, make(kind, learning_rate=0.1, lazy_update=lazy, **OPTIONS), stype=stype)
    apart, update = bound(pattern, stype=stype), get_updater(make(kind, learning_rate=0.1, lazy_update=lazy, **OPTIONS))
    loop, rng = Loop(KINDS[kind][0], **KINDS[kind][1]), np.random.default_rng(1)
    for _ in range(6):
        feed, grad, stored = batch(pattern, rng)
        loop.step(grad, 0.1, **OPTIONS, where=changed(kind, stored, stype, lazy))
        fused.step(**feed)
        again(apart, **feed)
        with graphc.fallback("ignore"):
            update(0, apart.grad_dict["w"], apart.arg_dict["w"])
    assert apart.grad_dict["w"].stype == {"dense": "default", "rows": "row_sparse"}.get(pattern, "csr")
    for exe in fused, apart:
        assert exe.arg_dict["w"].stype == stype
        assert_allclose(exe.arg_dict["w"].asnumpy(), loop.weight, rtol=1e-9, atol=1e-12)
    states = update.states[0] if isinstance(update.states[0], tuple) else [update.states[0]]
    for state, expected in zip(states, loop.states, strict=False):
        if state is not None:
            assert state.stype == stype
            assert_allclose(np.broadcast_to(state.asnumpy(), expected.shape), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(4)
def test_without_decay_a_table_is_swept_only_if_the_rule_moves_untouched_rows(kind):
    exe = bound("rows", make(kind, learning_rate=0.1, wd=0))
    loop, rng = Loop(KINDS[kind][0], **KINDS[kind][1]), np.random.default_rng(1)
    for _ in range(4):
        feed, grad, _ = batch("rows", rng)
        loop.step(grad, 0.1)
        exe.step(**feed)
    assert_allclose(exe.arg_dict["w"].asnumpy(), loop.weight, rtol=1e-9, atol=1e-12)
    sweeps = kind not in ("sgd", "momentum", "adagrad", "groupadagrad", "adam", "adamw")
    assert [(r.phase, "lazy_update=True" in r.remedy) for r in exe.fallback_report()] == [("update", True)] * sweeps


STEADY = [0.7, 1.3, 3, 11]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rmsprop", {"centered": True}),
        ("rmsprop", {"centered": True, "epsilon": 0}),
        ("rmsprop", {"epsilon": 0}),
        ("adagrad", {"eps": 1e-60}),
        ("groupadagrad", {"eps": 0}),
        ("adam", {"epsilon": 0, "beta1": 1 - 1e-9, "beta2": 1 - 1e-9}),
        ("adamw", {"epsilon": 0, "beta1": 1 - 1e-9, "beta2": 1 - 1e-9}),
        ("ftrl", {"beta": 0, "lamda1": 0}),
    ],
)
def test_rounding_spoils_no_root_and_no_division(name, options):
    """The gradients are steady, zero, and so small that their squares are zero."""
    weight, update = nd.zeros((3, 4)), get_updater(create(name, **options))
    grad = nd.array([STEADY, [0] * 4, [1e-30] * 4])
    for _ in range(400):
        update(0, grad, weight)
    steady, untouched, tiny = weight.asnumpy()
    assert np.isfinite(steady).all() and (steady < 0).all()
    assert not untouched.any() and (abs(tiny) < 1).all()


def test_the_centred_update_operator_stays_finite_on_a_steady_gradient():
    weight, *states = (nd.zeros(4) for _ in range(4))
    for _ in range(400):
        nd.rmspropalex_update(weight, nd.array(STEADY), *states, lr=0.001, gamma1=0.9, out=weight)
    assert np.isfinite(weight.asnumpy()).all() and (weight.asnumpy() < 0).all()
