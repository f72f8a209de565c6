"""Random graphs, each built twice: as symbols, and as NumPy functions with their own reverse-mode gradients."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.special

from graphc import nd, sym

# While a graph is built, an axis of this length is the batch. No other length is a multiple of it.
BATCH = 7


@dataclass(eq=False)
class Value:
    """`rule` takes the inputs' arrays. It gives this one's, and a function from its gradient to each of theirs."""

    symbol: object
    shape: tuple
    inputs: tuple = ()
    rule: Callable | None = None
    exact: bool = False  # its elements are copies of arguments', so that they tie in graphc where they do in NumPy


class _Unsuitable(Exception):
    """The step that was drawn does not apply to this value."""


def _require(condition):
    if not condition:
        raise _Unsuitable


def _made(symbol, rule, *inputs, exact=False):
    shape = rule(*(np.zeros(x.shape, int) for x in inputs))[0].shape
    _require(math.prod(shape) <= 20000 and len(shape) <= 4)
    return Value(symbol, shape, inputs, rule, exact)


def _unbroadcast(g, shape):
    g = g.sum(axis=tuple(range(g.ndim - len(shape))))
    return g.sum(axis=tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True)


def _moved(symbol, move, *inputs, ids=()):
    """Any operator that only moves elements: its gradient follows from moving their positions."""

    def rule(*arrays):
        data, indices = arrays[: len(inputs)], arrays[len(inputs) :]
        starts = np.cumsum([0, *(x.size for x in data)])
        sources = move(*(starts[k] + np.arange(x.size).reshape(x.shape) for k, x in enumerate(data)), *indices)

        def back(g):
            parts = np.split(np.bincount(sources.ravel(), g.ravel(), starts[-1]), starts[1:-1])
            return [part.reshape(x.shape) for part, x in zip(parts, data, strict=True)]

        return move(*arrays), back

    return _made(symbol, rule, *inputs, *ids, exact=all(x.exact for x in inputs))


def _unwindowed(windows, x, g):
    """The gradient of `x`, from that of `windows(x)`, in which the padding is at position 0."""
    sources = windows(np.arange(1, x.size + 1).reshape(x.shape))
    return np.bincount(sources.ravel(), g.ravel(), x.size + 1)[1:].reshape(x.shape)


def _product(operator, a, b, flips):
    def flipped(x, flip=True):
        return x.swapaxes(-1, -2) if flip else x

    def rule(p, q):
        left, right = flipped(p, flips[0]), flipped(q, flips[1])
        return left @ right, lambda g: [flipped(g @ flipped(right), flips[0]), flipped(flipped(left) @ g, flips[1])]

    return _made(operator(a.symbol, b.symbol, transpose_a=flips[0], transpose_b=flips[1]), rule, a, b)


_UNARY = [
    (sym.tanh, np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    (sym.square, np.square, lambda x: 2 * x),
    (sym.sin, np.sin, np.cos),
    (sym.cos, np.cos, lambda x: -np.sin(x)),
    (sym.sigmoid, scipy.special.expit, lambda x: scipy.special.expit(x) * scipy.special.expit(-x)),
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
# Each makes an id below n from two below 2**40, whose neighbours float32 cannot tell apart.
_BUCKETS = [
    lambda a, b, n: (a * 100003 + b) % n,
    lambda a, b, n: (a - b) % n,
    lambda a, b, n: (a // 1000 + b // 3) % n,
    lambda a, b, n: (a % 1000003) * (b % 999983) % n,
    lambda a, b, n: (a + b) - (a + b) // n * n,
]


class RandomGraph:
    """`choices` decides the graph, and `fill` gives it data. A batched one has inputs whose first axis may change."""

    LENGTHS = (1, 1, 2, 3, 4, 5, 6, 9, 15, 16, 17, 33, 40, 65, 120)

    def __init__(self, choices, operators=12, first=None):
        """`first` names the step that the graph starts with."""
        self.choose, self.dtype = choices, choices.choice(["float32", "float64"])
        self.batched, self.smallest_batch = choices.random() < 0.5, 0
        self.arguments, self.draws, self.stypes = {}, {}, {}
        shape = self.lengths(choices.choice([1, 2, 2, 2, 2, 3, 3, 4]))
        self.values = [self.variable(self.maybe_batch(shape))]
        steps = [self.unary, self.binary, self.binary, self.dot, self.dot, self.take, self.take, self.reduce,
                 self.reshape, self.transpose, self.slice, self.concat, self.pick, self.convert, self.one_hot,
                 self.batch_dot, self.batch_dot, self.softmax, self.extreme, self.everything, self.masked,
                 self.layer, self.selected, self.loop, self.convolution, self.pooling]  # fmt: skip
        while first and len(self.values) == 1:
            with contextlib.suppress(_Unsuitable):
                x = self.variable(
                    self.maybe_batch(self.lengths(choices.choice([3, 3, 4]))), choices.choice([None, "default"])
                )
                self.values = [x, getattr(self, first)(x)]
        count = choices.randint(1, operators)
        while len(self.values) <= count:
            x = self.values[-1] if choices.random() < 0.7 else choices.choice(self.values)
            with contextlib.suppress(_Unsuitable):
                self.values.append(choices.choice(steps)(x))
        if wide := [x for x in self.values if sum(n > 1 for n in x.shape) > 2]:
            self.values.append(self.everything(choices.choice(wide)))
        used = {x for value in self.values for x in _ancestors(value)}
        self.outputs = [value for value in self.values if value not in used]
        self.symbol = sym.Group([value.symbol for value in self.outputs])
        self.arguments = {name: self.arguments[name] for name in self.symbol.list_arguments()}
        self.variables = [name for name in self.arguments if name in self.stypes]
        self.in_batch = [name for name, value in self.arguments.items() if value.shape[0] == BATCH]

    def fill(self, rng, batch):
        def sized(n):
            return batch if n == BATCH else n

        data = {name: self.draws[name](rng, tuple(map(sized, x.shape)), sized) for name, x in self.arguments.items()}
        return Filled(self, data)

    def lengths(self, count):
        shape = []
        for _ in range(count):
            shape.insert(self.choose.randint(0, len(shape)), self.length(4000 // math.prod(shape)))
        return tuple(shape)

    def length(self, most):
        return self.choose.choice([n for n in self.LENGTHS if n <= most])

    def maybe_batch(self, shape):
        return (BATCH, *shape[1:]) if self.batched and self.choose.random() < 0.7 else shape

    def argument(self, prefix, shape, draw, **settings):
        _require(BATCH not in shape[1:])
        name = f"{prefix}{len(self.arguments)}"
        self.arguments[name], self.draws[name] = Value(sym.Variable(name, **settings), shape, exact=True), draw
        return self.arguments[name]

    def variable(self, shape, stype=None):
        stype = stype or self.choose.choice(["default", "row_sparse", *["csr"] * (len(shape) == 2)])

        def draw(rng, shape, _):
            array = rng.uniform(-1, 1, shape).astype(self.dtype).astype(float)
            kept = shape if stype == "csr" else shape[:1] + (1,) * (len(shape) - 1)
            share = 1 if stype == "default" else rng.choice([0, 0.3, 0.6, 0.6, 1])
            return np.where(rng.random(kept) < share, array, 0)

        value = self.argument("v", shape, draw, stype=stype, dtype=self.dtype)
        self.stypes[value.symbol.name] = stype
        return value

    def ids(self, shape, limit):
        if limit == BATCH:
            self.smallest_batch = 1
        elif self.choose.random() < 0.3:
            a, b = (self.keys(shape), self.keys(shape))
            bucket = self.choose.choice(_BUCKETS)
            return _made(bucket(a.symbol, b.symbol, limit), lambda p, q: (bucket(p, q, limit), lambda g: []), a, b)
        return self.argument("ids", shape, lambda rng, shape, sized: rng.integers(0, sized(limit), shape))

    def keys(self, shape):
        return self.argument("keys", shape, lambda rng, shape, _: rng.integers(0, 2**40, shape), dtype="int64")

    def shaped(self, shape):
        variables = (self.arguments[name] for name in self.stypes)
        known = [value for value in (*self.values, *variables) if value.shape == shape]
        return self.choose.choice(known) if known and self.choose.random() < 0.6 else self.variable(shape)

    def unary(self, x):
        symbolic, function, slope = self.choose.choice(_UNARY)
        return _made(symbolic(x.symbol), lambda a: (function(a), lambda g: [g * slope(a)]), x)

    def binary(self, a):
        shape = tuple(1 if self.choose.random() < 0.15 else n for n in a.shape)
        b = self.shaped(shape[len(shape) > 1 and self.choose.random() < 0.1 :])
        return self.combined(*self.choose.sample([a, b], 2), *self.choose.choice(_BINARY))

    def combined(self, a, b, function, slopes):
        def rule(p, q):
            return function(p, q), lambda g: [_unbroadcast(g * slopes(p, q)[k], x.shape) for k, x in enumerate((p, q))]

        return _made(function(a.symbol, b.symbol), rule, a, b)

    def dot(self, x):
        _require(len(x.shape) == 2)
        return self.product(sym.dot, x)

    def batch_dot(self, x):
        _require(len(x.shape) > 2)
        return self.product(sym.batch_dot, x)

    def product(self, operator, x):
        flips, first = [self.choose.random() < 0.35 for _ in range(2)], self.choose.random() < 0.5
        stack, matrix = x.shape[:-2], x.shape[-2:]
        inner = matrix[not flips[0]] if first else matrix[flips[1]]
        outer = self.length(max(20000 // math.prod(stack) // max(matrix), 1))
        other = self.shaped((*stack, *(inner, outer)[:: -1 if (flips[1] if first else not flips[0]) else 1]))
        return _product(operator, *((x, other) if first else (other, x)), flips)

    def one_hot(self, x):
        _require(len(x.shape) == 2 and x.shape[0] != BATCH)
        depth = x.shape[0]
        ids = self.ids(self.maybe_batch(self.lengths(2)), depth)
        symbol = sym.one_hot(ids.symbol, depth, dtype=self.dtype).sum(axis=1)
        counts = _made(symbol, lambda i: (np.eye(depth)[i].sum(axis=1), lambda g: []), ids)
        return _product(sym.dot, counts, x, (False, False))

    def axis(self, x):
        return self.choose.choice([0, *range(len(x.shape))])

    def take(self, x):
        axis = self.axis(x)
        shape = self.maybe_batch(self.lengths(self.choose.choice([1, 1, 2]) if len(x.shape) < 4 else 1))
        _require(math.prod(shape) * math.prod(x.shape) <= 20000 * x.shape[axis])
        ids = self.ids(shape, x.shape[axis])
        return _moved(sym.take(x.symbol, ids.symbol, axis=axis), lambda a, i: a.take(i, axis), x, ids=[ids])

    def pick(self, x):
        _require(len(x.shape) > 1)
        ids = self.ids(x.shape[:-1], x.shape[-1])
        picked = sym.pick(x.symbol, ids.symbol, axis=-1, keepdims=True)
        return _moved(picked, lambda a, i: np.take_along_axis(a, i[..., None], -1), x, ids=[ids])

    def reduction(self, x, name, weights):
        """`weights(array, result)` is the slope of the result, with its axes kept, in each element."""
        axes = tuple(sorted({self.choose.randrange(len(x.shape)) for _ in range(self.choose.choice([1, 1, 2]))}))
        keep = len(axes) == len(x.shape) or self.choose.random() < 0.5
        if name != "sum" and any(x.shape[k] == BATCH for k in axes):
            self.smallest_batch = 1

        def rule(a):
            kept = getattr(np, name)(a, axis=axes, keepdims=True)
            slopes = weights(a, kept) * np.ones(a.shape)
            return kept if keep else kept.squeeze(axes), lambda g: [g.reshape(kept.shape) * slopes]

        return _made(getattr(sym, name)(x.symbol, axis=axes, keepdims=keep), rule, x)

    def reduce(self, x):
        if self.choose.random() < 0.35:
            return self.reduction(x, "mean", lambda a, kept: kept.size / max(a.size, 1))
        return self.reduction(x, "sum", lambda a, kept: 1)

    def everything(self, x):
        """A reduction over all axes, whose gradient is one number spread back over them."""
        name = self.choose.choice(["sum", "mean"])
        if name == "mean" and BATCH in x.shape:
            self.smallest_batch = 1

        def rule(a):
            return getattr(np, name)(a).reshape(1), lambda g: [
                np.full(a.shape, g[0] / (a.size if name == "mean" else 1))
            ]

        return _made(getattr(x.symbol, name)(), rule, x)

    def mask(self, shape):
        """It holds nowhere, everywhere, or at random. Its symbol is a comparison."""

        def draw(rng, shape, _):
            return (rng.random(shape) < rng.choice([0, 0.3, 0.3, 0.7, 1])).astype(int)

        flags = self.argument("flags", shape, draw, dtype="int64")
        return _made(flags.symbol > 0, lambda a: (a > 0, lambda g: []), flags)

    def by_position(self, x):
        """A few layers, of which only some positions are read."""
        _require(len(x.shape) == 3 and min(x.shape[:2]) > 3 and BATCH not in x.shape[1:])
        x = self.loop(x) if self.choose.random() < 0.3 else x
        for _ in range(self.choose.randint(1, 4)):
            x = self.choose.choice([self.unary, self.binary, self.layer, self.repeating])(self.layer(x))
        if self.choose.random() < 0.3:
            x = _moved(sym.swapaxes(x.symbol, 0, 1), lambda a: a.swapaxes(0, 1), x)
        _require(len(x.shape) == 3)
        if (kind := self.choose.random()) < 0.6:
            return self.masked(x, 2)
        _require(x.shape[1] != BATCH)
        if kind < 0.8:
            return _moved(x.symbol[:, -1], lambda a: a[:, -1], x)
        ids = self.ids((x.shape[0], 1), x.shape[1])
        picked = sym.pick(sym.swapaxes(x.symbol, 1, 2), sym.broadcast_axis(ids.symbol, 1, x.shape[2]), axis=-1)
        return _moved(picked, lambda a, i: a[np.arange(len(a)), i[:, 0]], x, ids=[ids])

    def repeating(self, x):
        """Sibling layers over a concatenation of a value, a broadcast one, their difference, and a lookup."""
        _require(len(x.shape) > 2 and x.shape[-1] != BATCH)
        small = self.shaped((x.shape[0], *[1] * (len(x.shape) - 2), x.shape[-1]))
        symbol = sym.broadcast_like(small.symbol, x.symbol)
        wide = _made(symbol, lambda a, b: (a + 0 * b, lambda g: [_unbroadcast(g, a.shape), 0 * b]), small, x)
        table, ids = self.variable((self.choose.choice([3, 401]), 5), "default"), self.ids(x.shape[:-1], 3)
        rows = _moved(table.symbol[ids.symbol], lambda a, i: a[i], table, ids=[ids])
        parts = [x, wide, self.combined(*self.choose.sample([x, wide], 2), *self.choose.choice(_BINARY)), rows]
        parts = self.choose.sample(parts, self.choose.randint(2, 4))
        _require(sum(part.shape[-1] for part in parts) % BATCH)
        joined = _moved(sym.concat(*(p.symbol for p in parts), dim=-1), lambda *a: np.concatenate(a, -1), *parts)
        first, second = self.layer(joined), self.layer(joined)
        return self.combined(first, second, *_BINARY[2]) if first.shape == second.shape else first

    def masked(self, x, kept=None):
        kept = kept or self.choose.randint(1, len(x.shape))
        mask = self.mask(x.shape[:kept] + (1,) * (len(x.shape) - kept))
        fill = self.choose.choice([None, 0.0, -1.5])
        symbol = x.symbol * mask.symbol if fill is None else np.where(mask.symbol, x.symbol, fill)
        return _made(symbol, lambda a, m: (np.where(m, a, fill or 0.0), lambda g: [g * m]), x, mask)

    def selected(self, x):
        """`x[mask]`, whose length is found in the step. Two selections by one mask meet, and are summed along it."""
        first = self.choose.choice([0, 0, self.axis(x) % len(x.shape)])
        last = self.choose.randint(first + 1, len(x.shape))
        mask, other = self.mask(x.shape[first:last]), self.shaped(x.shape)
        before = (slice(None),) * first
        product = sym.sin(x.symbol[(*before, mask.symbol)]) * other.symbol[(*before, mask.symbol)]

        def rule(a, b, m):
            key = (*before, m.astype(bool))

            def back(g):
                spread = np.zeros(a.shape)
                spread[key] = g
                return [spread * np.cos(a) * b, spread * np.sin(a)]

            return (np.sin(a[key]) * b[key]).sum(first, keepdims=True), back

        return _made(product.sum(axis=first, keepdims=True), rule, x, other, mask)

    def layer(self, x):
        """A dense layer along the last axis, wide enough for register tiles."""
        _require(len(x.shape) > 1 and x.shape[-1] != BATCH)
        weight = self.variable((x.shape[-1], self.choose.choice([9, 16, 33])), "default")

        def rule(a, w):
            rows = a.reshape(-1, w.shape[0])
            return a @ w, lambda g: [g @ w.T, rows.T @ g.reshape(-1, w.shape[1])]

        return _made(sym.dot(x.symbol, weight.symbol), rule, x, weight)

    def loop(self, x):
        """A recurrence along the second axis, in which each example may stop early."""
        _require(len(x.shape) == 3 and BATCH not in x.shape[1:] and x.shape[1] <= 17 and x.shape[2] <= 40)
        count, steps, width = x.shape
        weight, first = self.variable((width, width)), self.shaped((count, width))
        lengths = self.argument("lengths", (count,), lambda rng, shape, _: rng.integers(0, steps + 1, shape))
        stops = [lengths] if self.choose.random() < 0.7 else []

        def body(item, state):
            following = sym.tanh(item + sym.dot(state, weight.symbol) / width)
            return following * item, following

        outputs, last = sym.contrib.foreach(
            body, sym.swapaxes(x.symbol, 0, 1), first.symbol, lengths=lengths.symbol if stops else None
        )

        def rule(a, w, state, n=None):
            alive, states = (np.arange(steps) < (n[:, None] if stops else steps))[..., None], [state]
            alive = np.broadcast_to(alive, a.shape)
            for t in range(steps):
                states.append(np.where(alive[:, t], np.tanh(a[:, t] + states[-1] @ w / width), states[-1]))
            later = np.stack(states[1:], 1)

            def back(g):
                of_a, of_w, carried = g * alive * later, np.zeros(w.shape), g.sum(1)
                for t in reversed(range(steps)):
                    inner = alive[:, t] * (carried + g[:, t] * a[:, t]) * (1 - later[:, t] ** 2)
                    of_a[:, t] += inner
                    of_w += states[t].T @ inner / width
                    carried = np.where(alive[:, t], inner @ w.T / width, carried)
                return [of_a, of_w, carried]

            return later * a * alive + states[-1][:, None], back

        return _made(sym.swapaxes(outputs, 0, 1) + sym.expand_dims(last, 1), rule, x, weight, first, *stops)

    def window(self, x, dilations):
        """An operator's settings for the axes after the second, and the function that lists each window's elements."""
        _require(len(x.shape) > 2 and BATCH not in x.shape[1:])
        kernel = [self.choose.randint(1, min(n, 3)) for n in x.shape[2:]]
        stride, pad = [self.choose.choice([1, 1, 2]) for _ in kernel], [self.choose.randrange(k) for k in kernel]
        dilate = [self.choose.choice(dilations) for _ in kernel]
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilate, strict=True)]
        _require(all(span <= n + 2 * p for span, n, p in zip(spans, x.shape[2:], pad, strict=True)))

        def windows(a):
            padded = np.pad(a, [(0, 0), (0, 0), *((p, p) for p in pad)])
            views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, a.ndim))
            views = views[(..., *(slice(None, None, n) for n in (*stride, *dilate)))]
            return views.reshape(*views.shape[: a.ndim], math.prod(kernel))

        _require(all(n % BATCH for n in windows(np.zeros(x.shape)).shape[2:-1]))
        return {"kernel": kernel, "stride": stride, "pad": pad, "dilate": dilate}, windows

    def convolution(self, x):
        settings, windows = self.window(x, [1, 1, 2])
        groups, filters = self.choose.choice([n for n in (1, 1, 2, 3) if x.shape[1] % n == 0]), self.length(17)
        weight = self.variable((groups * filters, x.shape[1] // groups, *settings["kernel"]), "default")

        def rule(a, w):
            seen = windows(a)
            grouped = seen.reshape(len(a), groups, w.shape[1], math.prod(seen.shape[2:-1]), seen.shape[-1])
            kernels = w.reshape(groups, filters, w.shape[1], -1)
            result = np.einsum("ngcpk,gfck->ngfp", grouped, kernels)

            def back(g):
                g = g.reshape(result.shape)
                of_seen, of_w = np.einsum("ngfp,gfck->ngcpk", g, kernels), np.einsum("ngfp,ngcpk->gfck", g, grouped)
                return [_unwindowed(windows, a, of_seen), of_w.reshape(w.shape)]

            return result.reshape(len(a), len(w), *seen.shape[2:-1]), back

        options = {"num_filter": groups * filters, "num_group": groups, "no_bias": True}
        return _made(sym.Convolution(x.symbol, weight.symbol, **options, **settings), rule, x, weight)

    def pooling(self, x):
        settings, windows = self.window(x, [1])
        del settings["dilate"]

        def rule(a):
            seen = windows(a)
            return seen.mean(-1), lambda g: [_unwindowed(windows, a, g[..., None] / seen.shape[-1] + 0 * seen)]

        return _made(sym.Pooling(x.symbol, pool_type="avg", **settings), rule, x)

    def extreme(self, x):
        """Which of two nearly equal values wins is a matter of rounding, so those are parted or given no gradient."""
        if not x.exact and BATCH not in x.shape[1:] and self.choose.random() < 0.6:
            x = self.combined(x, self.variable(x.shape, "default"), *_BINARY[0])
        elif not x.exact:
            x = _made(sym.stop_gradient(x.symbol), lambda a: (a, lambda g: [0 * g]), x)
        return self.reduction(x, self.choose.choice(["max", "max", "min"]), lambda a, kept: a == kept)

    def softmax(self, x):
        axis, logarithm = self.choose.choice([-1, *range(len(x.shape))]), self.choose.random() < 0.3

        def rule(a):
            logs = scipy.special.log_softmax(a, axis) if a.size else a
            shares = np.exp(logs)
            if logarithm:
                return logs, lambda g: [g - shares * g.sum(axis, keepdims=True)]
            return shares, lambda g: [shares * (g - (g * shares).sum(axis, keepdims=True))]

        return _made((sym.log_softmax if logarithm else sym.softmax)(x.symbol, axis=axis), rule, x)

    def reshape(self, x):
        _require(BATCH not in x.shape[1:])
        shape, left = [], math.prod(x.shape[x.shape[0] == BATCH :])
        for _ in range(self.choose.choice([0, 1, 1, 1, 2, 3])):
            shape.append(self.choose.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        target = (-1, *shape, left) if x.shape[0] == BATCH else (*shape, -1)
        return _moved(sym.reshape(x.symbol, shape=target), lambda a: a.reshape(target), x)

    def transpose(self, x):
        axes = self.choose.sample(range(len(x.shape)), len(x.shape)) if len(x.shape) != 2 else [1, 0]
        return _moved(sym.transpose(x.symbol, axes=axes), lambda a: a.transpose(axes), x)

    def slice(self, x):
        axis = self.axis(x)
        start = self.choose.randrange(x.shape[axis])
        step = self.choose.choice([1, 1, 1, 2, -1, -3])
        stop = self.choose.randint(start + 1, x.shape[axis]) if step > 0 else None
        _require(x.shape[axis] != BATCH and len(range(x.shape[axis])[start:stop:step]) % BATCH)
        key = (*[slice(None)] * axis, slice(start, stop, step), ...)
        return _moved(x.symbol[key], lambda a: a[key], x)

    def concat(self, x):
        axis = self.axis(x)
        _require(x.shape[axis] != BATCH)
        parts = [x]
        for _ in range(self.choose.choice([1, 1, 2])):
            length = self.choose.choice([x.shape[axis], 1, 5])
            parts.insert(self.choose.randrange(2), self.shaped((*x.shape[:axis], length, *x.shape[axis + 1 :])))
        _require(sum(part.shape[axis] for part in parts) % BATCH)
        return _moved(sym.concat(*(p.symbol for p in parts), dim=axis), lambda *a: np.concatenate(a, axis), *parts)

    def convert(self, x):
        stype = self.choose.choice(["default", "row_sparse", *["csr"] * (len(x.shape) == 2)])
        return _moved(sym.cast_storage(x.symbol, stype=stype), lambda a: a, x)


def _ancestors(value):
    found, stack = set(), list(value.inputs)
    while stack:
        if (x := stack.pop()) not in found:
            found.add(x)
            stack += x.inputs
    return found


class Filled:
    """A graph's data as graphc's `arrays`, and what NumPy makes of it in float64."""

    def __init__(self, graph, data):
        self._graph, self._backs = graph, {}
        self._found = {graph.arguments[name]: array for name, array in data.items()}
        self.outputs = [self._evaluated(value) for value in graph.outputs]
        self.largest = max(abs(x).max(initial=0) for x in self._found.values() if x.dtype.kind == "f")
        self.arrays = {
            name: nd.array(x, dtype=graph.dtype).tostype(graph.stypes[name])
            if name in graph.stypes
            else nd.array(x, dtype="int64")
            for name, x in data.items()
        }

    def _evaluated(self, value):
        if value not in self._found:
            self._found[value], self._backs[value] = value.rule(*map(self._evaluated, value.inputs))
        return self._found[value]

    def gradients(self, heads):
        totals = {value: np.zeros(array.shape) for value, array in self._found.items()}
        for output, head in zip(self._graph.outputs, heads, strict=True):
            totals[output] += head
        for value, back in reversed(self._backs.items()):
            for x, gradient in zip(value.inputs, back(totals[value]), strict=False):  # ids come last, and get none
                totals[x] += gradient
        return {name: totals[self._graph.arguments[name]] for name in self._graph.variables}
