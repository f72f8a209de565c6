"""Random graphs, each built twice: as symbols, and as NumPy values with their own reverse-mode gradients."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphc import nd, sym


@dataclass(eq=False)
class Value:
    symbol: object
    array: np.ndarray
    parents: list = field(default_factory=list)  # (value, function from this one's gradient to that one's)

    @property
    def shape(self):
        return self.array.shape


def _unbroadcast(g, shape):
    g = g.sum(axis=tuple(range(g.ndim - len(shape))))
    return g.sum(axis=tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True)


def _moved(symbol, move, *inputs):
    """Any operator that only moves elements: its gradient follows from moving their positions."""
    starts = np.cumsum([0, *(x.array.size for x in inputs)])
    sources = move(
        *(start + np.arange(x.array.size).reshape(x.shape) for start, x in zip(starts, inputs, strict=False))
    )

    def back(k):
        return lambda g: np.bincount(sources.ravel(), g.ravel(), starts[-1])[starts[k] : starts[k + 1]].reshape(
            inputs[k].shape
        )

    return Value(symbol, move(*(x.array for x in inputs)), [(x, back(k)) for k, x in enumerate(inputs)])


_UNARY = [
    (sym.tanh, np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    (sym.square, np.square, lambda x: 2 * x),
    (sym.sin, np.sin, np.cos),
    (sym.cos, np.cos, lambda x: -np.sin(x)),
    (sym.sigmoid, lambda x: 1 / (1 + np.exp(-x)), lambda x: 0.25 / np.cosh(x / 2) ** 2),
    (lambda x: x * -0.75, lambda x: x * -0.75, lambda x: -0.75),
    (lambda x: x + 0.5, lambda x: x + 0.5, lambda x: 1),
    (lambda x: sym.clip(x, -0.4321, 0.6789), lambda x: x.clip(-0.4321, 0.6789), lambda x: (x > -0.4321) & (x < 0.6789)),
    (sym.stop_gradient, lambda x: x, lambda x: 0),
]
_BINARY = [
    (lambda a, b: a + b, lambda a, b: (1, 1)),
    (lambda a, b: a - b, lambda a, b: (1, -1)),
    (lambda a, b: a * b, lambda a, b: (b, a)),
    (lambda a, b: a / (b * b + 1), lambda a, b: (1 / (b * b + 1), -2 * a * b / (b * b + 1) ** 2)),
]


class RandomGraph:
    """`choices` decides the graph, and `seed` the data, so that one graph can be filled twice."""

    LENGTHS = (1, 2, 3, 4, 6, 9, 17, 40, 120)

    def __init__(self, choices, seed, operators=12):
        self.choose, self.rng = choices, np.random.default_rng(seed)
        self.arrays, self.variables, self.values = {}, {}, []
        self.values.append(self.variable(self.lengths(choices.choice([1, 2, 2, 2, 2, 3]))))
        steps = [self.unary, self.binary, self.binary, self.dot, self.dot, self.take, self.take, self.reduce,
                 self.reshape, self.transpose, self.slice, self.concat, self.pick, self.convert,
                 self.one_hot]  # fmt: skip
        for _ in range(choices.randint(1, operators)):
            x = self.values[-1] if choices.random() < 0.7 else choices.choice(self.values)
            made = choices.choice(steps)(x)
            if made is not None and made.array.size <= 20000:
                self.values.append(made)
        used = {parent for value in self.values for parent, _ in value.parents}
        self.outputs = [value for value in self.values if value not in used]
        self.symbol = sym.Group([value.symbol for value in self.outputs])
        self.arrays = {name: self.arrays[name] for name in self.symbol.list_arguments()}

    def lengths(self, count):
        return tuple(self.choose.choice(self.LENGTHS) for _ in range(count))

    def variable(self, shape):
        stype = self.choose.choice(["default", "row_sparse", *["csr"] * (len(shape) == 2)])
        array = self.rng.uniform(-1, 1, shape)
        if stype != "default":
            kept = shape if stype == "csr" else shape[:1] + (1,) * (len(shape) - 1)
            array = np.where(self.rng.random(kept) < self.rng.choice([0, 0.3, 0.6, 0.6, 1]), array, 0)
        name = f"v{len(self.arrays)}"
        self.arrays[name] = nd.array(array, dtype="float64").tostype(stype)
        self.variables[name] = Value(sym.Variable(name, stype=stype, dtype="float64"), array)
        return self.variables[name]

    def ids(self, shape, limit):
        name, ids = f"ids{len(self.arrays)}", self.rng.integers(0, limit, shape)
        self.arrays[name] = nd.array(ids, dtype="int64")
        return sym.Variable(name), ids

    def shaped(self, shape):
        known = [value for value in (*self.values, *self.variables.values()) if value.shape == shape]
        return self.choose.choice(known) if known and self.choose.random() < 0.6 else self.variable(shape)

    def unary(self, x):
        symbolic, function, slope = self.choose.choice(_UNARY)
        return Value(symbolic(x.symbol), function(x.array), [(x, lambda g: g * slope(x.array))])

    def binary(self, a):
        shape = tuple(1 if self.choose.random() < 0.15 else n for n in a.shape)
        b = self.shaped(shape[len(shape) > 1 and self.choose.random() < 0.1 :])
        a, b = (a, b) if self.choose.random() < 0.5 else (b, a)
        function, slopes = self.choose.choice(_BINARY)
        back = [
            lambda g, k=k, x=x: _unbroadcast(g * slopes(a.array, b.array)[k], x.shape) for k, x in enumerate((a, b))
        ]
        return Value(function(a.symbol, b.symbol), function(a.array, b.array), list(zip((a, b), back, strict=True)))

    def dot(self, x):
        if len(x.shape) != 2:
            return None
        flips, first = [self.choose.random() < 0.35 for _ in range(2)], self.choose.random() < 0.5
        inner = x.shape[not flips[0]] if first else x.shape[flips[1]]
        other = (inner, *self.lengths(1))[:: -1 if (flips[1] if first else not flips[0]) else 1]
        a, b = (x, self.shaped(other)) if first else (self.shaped(other), x)
        left, right = (v.array.T if flip else v.array for v, flip in zip((a, b), flips, strict=True))
        parents = [
            (a, lambda g: right @ g.T if flips[0] else g @ right.T),
            (b, lambda g: g.T @ left if flips[1] else left.T @ g),
        ]
        return Value(sym.dot(a.symbol, b.symbol, transpose_a=flips[0], transpose_b=flips[1]), left @ right, parents)

    def one_hot(self, x):
        if len(x.shape) != 2:
            return None
        symbol, ids = self.ids(self.lengths(2), x.shape[0])
        counts = np.eye(x.shape[0])[ids].sum(axis=1)
        product = sym.dot(sym.one_hot(symbol, x.shape[0], dtype="float64").sum(axis=1), x.symbol)
        return Value(product, counts @ x.array, [(x, lambda g: counts.T @ g)])

    def axis(self, x):
        return self.choose.choice([0, *range(len(x.shape))])

    def take(self, x):
        axis = self.axis(x)
        symbol, ids = self.ids(self.lengths(self.choose.choice([1, 1, 2]) if len(x.shape) < 3 else 1), x.shape[axis])
        return _moved(sym.take(x.symbol, symbol, axis=axis), lambda a: a.take(ids, axis), x)

    def pick(self, x):
        if len(x.shape) < 2:
            return None
        symbol, ids = self.ids(x.shape[:-1], x.shape[-1])
        picked = sym.pick(x.symbol, symbol, axis=-1, keepdims=True)
        return _moved(picked, lambda a: np.take_along_axis(a, ids[..., None], -1), x)

    def reduce(self, x):
        axes = tuple(sorted({self.choose.randrange(len(x.shape)) for _ in range(self.choose.choice([1, 1, 2]))}))
        keep = len(axes) == len(x.shape) or self.choose.random() < 0.5
        name = self.choose.choice(["sum", "sum", "mean", "max", "min"])
        kept = getattr(np, name)(x.array, axis=axes, keepdims=True)
        symbol = getattr(sym, name)(x.symbol, axis=axes, keepdims=keep)
        if name in ("max", "min"):  # which of two nearly equal values wins is a matter of rounding
            symbol, weight = sym.stop_gradient(symbol), 0
        else:
            weight = 1 if name == "sum" else kept.size / x.array.size
        back = [(x, lambda g: np.broadcast_to(g.reshape(kept.shape) * weight, x.shape))]
        return Value(symbol, kept if keep else kept.squeeze(axes), back)

    def reshape(self, x):
        shape, left = [], x.array.size
        for _ in range(self.choose.choice([0, 1, 1, 1, 2])):
            shape.append(self.choose.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        assert math.prod(shape) * left == x.array.size
        return _moved(sym.reshape(x.symbol, shape=(*shape, -1)), lambda a: a.reshape(*shape, left), x)

    def transpose(self, x):
        axes = self.choose.sample(range(len(x.shape)), len(x.shape)) if len(x.shape) != 2 else [1, 0]
        return _moved(sym.transpose(x.symbol, axes=axes), lambda a: a.transpose(axes), x)

    def slice(self, x):
        axis = self.axis(x)
        start = self.choose.randrange(x.shape[axis])
        step = self.choose.choice([1, 1, 1, 2, -1, -3])
        stop = self.choose.randint(start + 1, x.shape[axis]) if step > 0 else None
        key = (*[slice(None)] * axis, slice(start, stop, step), ...)
        return _moved(x.symbol[key], lambda a: a[key], x)

    def concat(self, x):
        axis = self.axis(x)
        parts = [x]
        for _ in range(self.choose.choice([1, 1, 2])):
            length = self.choose.choice([x.shape[axis], 1, 5])
            parts.insert(self.choose.randrange(2), self.shaped((*x.shape[:axis], length, *x.shape[axis + 1 :])))
        return _moved(sym.concat(*(p.symbol for p in parts), dim=axis), lambda *a: np.concatenate(a, axis), *parts)

    def convert(self, x):
        stype = self.choose.choice(["default", "row_sparse", *["csr"] * (len(x.shape) == 2)])
        return _moved(sym.cast_storage(x.symbol, stype=stype), lambda a: a, x)

    def gradients(self, heads):
        totals = {value: np.zeros(value.shape) for value in (*self.variables.values(), *self.values)}
        for output, head in zip(self.outputs, heads, strict=True):
            totals[output] += head
        for value in reversed(self.values):
            for parent, back in value.parents:
                totals[parent] += back(totals[value])
        return {name: totals[value] for name, value in self.variables.items() if name in self.arrays}
