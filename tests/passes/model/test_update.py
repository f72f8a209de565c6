"""One optimizer trains weights of many shapes and dtypes, whether or not they can share its rule's expansion."""

from unittest import mock

import numpy as np
import pytest

from graphc import ShapeError, sym
from graphc.optimizer import Adam, Optimizer
from graphc.passes.model import update
from tests.support.plans import planned

pytestmark = pytest.mark.generated


def optimizer_with(function):
    class Own(Optimizer):
        states = ("past",)

        def rule(self, weight, grad, past, *, lr, wd, t):
            return function(sym, weight, grad, past, lr, t)

    return Own(learning_rate=0.1)


def long_chain(xp, weight, grad, past, lr, t):
    for _ in range(150):
        grad = xp.tanh(grad) * 1.01
    return weight - lr * grad, past


RULES = {
    "shared parts": lambda xp, w, g, p, lr, t: (w - lr * g / xp.sqrt(p + g * g + 1) / t, p + g * g),
    "one operand twice": lambda xp, w, g, p, lr, t: (w - lr * (x := g + p) * x, xp.abs(g) - w),
    "swapped": lambda xp, w, g, p, lr, t: (p, w - lr * g),
    "zeros": lambda xp, w, g, p, lr, t: (xp.where(g > 0, w - lr * g, xp.zeros_like(w)), xp.ones_like(p)),
    "mean of a row": lambda xp, w, g, p, lr, t: (w - lr * g / xp.mean(xp.abs(g) + 1, axis=1, keepdims=True), p),
    "long chain": long_chain,
}


@pytest.mark.parametrize("name", RULES)
def test_every_weight_gets_numpys_update(name):
    kinds = [((5, 3), "float32"), ((4, 1), "float32"), ((1, 7), "float64"), ((6,), "float64"), ((2, 3, 2), "float32")]
    weights = [sym.var(f"w{k}", shape=shape, dtype=dtype) for k, (shape, dtype) in enumerate(kinds)]
    exe = sym.Group([(w * w).sum() for w in weights]).simple_bind(optimizer=optimizer_with(RULES[name]))
    rng = np.random.default_rng(0)
    first = {f"w{k}": rng.normal(size=shape).astype(dtype) for k, (shape, dtype) in enumerate(kinds)}
    exe.copy_params_from(first)
    for _ in range(3):
        exe.step()
    for key, start in first.items():
        weight = start.reshape(len(start), -1).astype("float64")
        past = np.zeros_like(weight)
        for t in (1, 2, 3):
            weight, past = RULES[name](np, weight, 2 * weight, past, 0.1, t)
        tolerance = 1e-4 if start.dtype == "float32" else 1e-11
        np.testing.assert_allclose(exe.arg_dict[key].asnumpy(), weight.reshape(start.shape), tolerance, tolerance)


def test_a_rule_that_needs_one_width_refuses_another():
    rule = optimizer_with(lambda xp, w, g, p, lr, t: (w - g * xp.ones((1, 3)), p))
    assert planned(sym.var("w", shape=(2, 3)).sum(), rule).program
    with pytest.raises(ShapeError, match="broadcast"):
        planned(sym.var("w", shape=(2, 4)).sum(), rule)


def test_more_weights_do_not_expand_the_rule_more_often():
    def expansions(count):
        net = sym.Group([(sym.var(f"w{k}", shape=(k + 2, 3)) ** 2).sum() for k in range(count)])
        with (
            mock.patch.object(update, "_expanded", wraps=update._expanded) as expanded,
            mock.patch.object(Adam, "_rule", autospec=True, side_effect=Adam._rule) as built,
        ):
            planned(net, Adam())
        return expanded.call_count, built.call_count

    assert expansions(12) == expansions(1) == (2, 1)
