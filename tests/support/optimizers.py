"""The optimizers' formulas in NumPy, and a model whose gradient is whatever the test feeds it."""

import numpy as np

import graphc
from graphc import sym
from graphc.optimizer import Optimizer

SHAPE = (7, 5)
START = np.random.default_rng(0).normal(size=SHAPE)


class Signum(Optimizer):
    """A user's own."""

    states = ("mom",)

    def rule(self, weight, grad, mom, *, lr, wd, t):
        mom = 0.8 * mom + grad / t
        return weight - lr * (sym.sign(mom) + wd * weight), mom


def sgd(w, g, s, lr, wd, t, momentum=0.0):
    mom = momentum * s[0] - lr * (g + wd * w)
    return w + mom, mom


def adagrad(w, g, s, lr, wd, t, eps=1e-7):
    h = s[0] + g**2
    return w - lr * (g / np.sqrt(h + eps) + wd * w), h


def groupadagrad(w, g, s, lr, wd, t, eps=1e-5):
    h = s[0] + (g**2).mean(axis=1, keepdims=True)
    return w - lr * (g / np.sqrt(h + eps) + wd * w), h


def rmsprop(w, g, s, lr, wd, t, gamma1=0.9, gamma2=0.9, centered=False, clip_weights=np.inf):
    n, mean = gamma1 * s[0] + (1 - gamma1) * g**2, centered * (gamma1 * s[1] + (1 - gamma1) * g)
    delta = centered * gamma2 * s[2] - lr * g / np.sqrt(n - mean**2 + 1e-8)
    return np.clip(w + delta, -clip_weights, clip_weights), n, mean, delta


def adam(w, g, s, lr, wd, t):
    m, v = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return w - lr * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8), m, v


def adamw(w, g, s, lr, wd, t):
    m, v = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return w - lr * wd * w - lr * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def ftrl(w, g, s, lr, wd, t, lamda1=0.01):
    z, n = s[0] + g - (np.sqrt(s[1] + g**2) - np.sqrt(s[1])) * w / lr, s[1] + g**2
    return (np.sign(z) * lamda1 - z) / ((1 + np.sqrt(n)) / lr + wd) * (abs(z) > lamda1), z, n


def signum(w, g, s, lr, wd, t):
    mom = 0.8 * s[0] + g / t
    return w - lr * (np.sign(mom) + wd * w), mom


KINDS = {
    "sgd": (sgd, {}),
    "momentum": (sgd, {"momentum": 0.9}),
    "adagrad": (adagrad, {}),
    "groupadagrad": (groupadagrad, {}),
    "rmsprop": (rmsprop, {"clip_weights": 1.5}),
    "centered": (rmsprop, {"centered": True, "gamma2": 0.7}),
    "adam": (adam, {}),
    "adamw": (adamw, {}),
    "ftrl": (ftrl, {"lamda1": 0.3}),
    "own": (signum, {}),
}


def make(kind, **options):
    formula, own = KINDS[kind]
    return Signum(**options) if kind == "own" else graphc.optimizer.create(formula.__name__, **own, **options)


class Loop:
    """A weight and three states of its shape, of which a formula uses the first few."""

    def __init__(self, formula, start=START, **options):
        self.formula, self.options, self.t = formula, options, 0
        self.weight, self.states = np.array(start, float), [np.zeros(np.shape(start)) for _ in range(3)]

    def step(self, grad, lr, wd=0.0, rescale_grad=1.0, clip_gradient=np.inf, where=True):
        self.t += 1
        grad = rescale_grad * grad + (wd * self.weight if self.formula in (adam, rmsprop) else 0)
        grad = np.clip(grad, -clip_gradient, clip_gradient)
        new = self.formula(self.weight, grad, self.states, lr, wd, self.t, **self.options)
        for old, value in zip([self.weight, *self.states], new, strict=False):
            np.copyto(old, value, where=where)


def model(pattern, **settings):
    """Its gradient is `g`, summed into the rows, columns or entries at `ids`, or dense."""
    w, ids = sym.Variable("w", shape=SHAPE, dtype="float64", **settings), sym.Variable("ids")
    read = {"dense": lambda: sym.dot(sym.var("mix"), w), "rows": lambda: w[ids], "columns": lambda: w[:, ids]}
    return read.get(pattern, lambda: sym.pick(w, ids, axis=1))() * sym.Variable("g")


def batch(pattern, rng):
    """A feed for `model`, the gradient that it gives, and where that is stored."""
    ids = rng.integers(0, SHAPE[pattern != "rows"], SHAPE[0] if pattern == "entries" else 3)
    at = {"dense": np.s_[:], "rows": ids, "columns": np.s_[:, ids], "entries": (np.arange(len(ids)), ids)}[pattern]
    grad, stored = np.zeros(SHAPE), np.zeros(SHAPE, bool)
    g = rng.normal(size=grad[at].shape)
    np.add.at(grad, at, g)
    stored[at] = True
    return {"g": g, **({"mix": np.eye(SHAPE[0])} if pattern == "dense" else {"ids": ids})}, grad, stored


def bound(pattern, optimizer=None, fallback="ignore", **settings):
    feed = batch(pattern, np.random.default_rng(0))[0]
    shapes = {name: value.shape for name, value in feed.items()}
    exe = model(pattern, **settings).simple_bind(
        grad_req={"w": "write"}, optimizer=optimizer, fallback=fallback, **shapes
    )
    exe.arg_dict["w"][:] = START
    return exe
