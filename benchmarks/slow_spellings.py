"""Spellings that a compiler easily makes slow, each beside NumPy, SciPy or a simpler spelling, on one thread."""

from __future__ import annotations

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.timing import fastest, restart_on_one_thread, table
from graphc import nd, sym

Call = Callable[[], object]
Rivals = tuple[Call, str, Call]  # the spelling, what it is compared with, and that
Length = Callable[[int], int]  # a long axis, as --shrink leaves it
_rng = np.random.default_rng(0)


def _values(*shape: int) -> np.ndarray:
    return _rng.random(shape, np.float32) + 0.5


def _csr(height: int, width: int, per_row: int) -> Any:
    per_row = min(per_row, width)
    band = width // per_row
    columns = _rng.integers(0, band, (height, per_row)) + np.arange(per_row) * band
    parts = _values(height * per_row), columns.ravel(), np.arange(height + 1) * per_row
    return scipy.sparse.csr_matrix(parts, (height, width))


def _against_library(ours: Callable[..., Any], theirs: Callable[..., Any], *operands: Any) -> Rivals:
    library = "SciPy" if scipy.sparse.issparse(operands[0]) else "NumPy"
    return functools.partial(ours, *map(nd.array, operands)), library, functools.partial(theirs, *operands)


def _bound(net: Any, trained: Sequence[str] = (), **arrays: Any) -> Call:
    """The forward pass, and then the backward one if anything is `trained`."""
    arrays = {name: nd.array(array, dtype=array.dtype) for name, array in arrays.items()}
    shapes, types = ({name: getattr(a, what) for name, a in arrays.items()} for what in ("shape", "dtype"))
    exe = net.simple_bind(grad_req=dict.fromkeys(trained, "write"), type_dict=types, **shapes)
    head = nd.ones(exe.forward(**arrays)[0].shape)
    return (lambda: (exe.forward(is_train=True), exe.backward(head))) if trained else exe.forward


def _batch_dot_transposed(n: Length) -> Rivals:
    ours = functools.partial(nd.batch_dot, transpose_a=True, transpose_b=True)
    return _against_library(ours, lambda a, b: a.swapaxes(1, 2) @ b.swapaxes(1, 2), *_values(2, 8, n(256), n(256)))


def _attention(n: Length) -> Rivals:
    q, k, v = map(sym.Variable, "qkv")
    net = sym.batch_dot(sym.softmax(sym.batch_dot(q, k, transpose_b=True) / 4), v)
    arrays = {name: _values(n(64), 4, n(128), 16) for name in "qkv"}
    return _bound(net, "qkv", **arrays), "its forward pass alone", _bound(net, **arrays)


def _transposed_operand(n: Length) -> Rivals:
    x, y = map(sym.Variable, "xy")
    arrays = {name: _values(n(2048), n(2048)) for name in "xy"}
    return _bound(sym.tanh(x.T + y), **arrays), "`tanh(x + y)`", _bound(sym.tanh(x + y), **arrays)


def _triangle(n: Length) -> Rivals:
    x, i, j = map(sym.Variable, "xij")
    z, features = sym.batch_dot(x, x, transpose_b=True), _values(n(2048), 27, 16)
    rows, columns = np.triu_indices(27, 1)
    return _bound(z[:, i, j], x=features, i=rows, j=columns), "`Z`", _bound(z, x=features)


def _layers(n: Length) -> Rivals:
    a, x = sym.Variable("a", stype="csr"), sym.Variable("x")
    net, arrays = sym.dot(a, sym.dot(a, sym.dot(a, x))), {"a": _csr(n(8000), n(8000), 20), "x": _values(n(8000), 16)}
    return _bound(net, "x", **arrays), "its forward pass alone", _bound(net, **arrays)


def _lookups(n: Length) -> Rivals:
    w, weight, ids = sym.Variable("w"), _values(n(100_000), 16), _rng.integers(0, n(100_000), (8, n(1024)))
    eight = sym.add_n(*(sym.take(w, sym.Variable(f"ids{k}")) for k in range(8)))
    one = _bound(sym.take(w, sym.Variable("ids")).sum(axis=0), "w", w=weight, ids=ids)
    return _bound(eight, "w", w=weight, **{f"ids{k}": ids[k] for k in range(8)}), "one lookup of all the ids", one


def _fields(count: int, n: Length) -> Rivals:
    fields = [_csr(n(1024), 1000, 1) for _ in range(max(n(count), 2))]
    return _against_library(lambda *x: nd.concat(*x, dim=1), lambda *x: scipy.sparse.hstack(x, format="csr"), *fields)


def _new_bound(ours: Callable[[Any, int], Any], theirs: Callable[[Any, int], Any], x: np.ndarray) -> Rivals:
    """Each call has the next of 2,000 bounds, which is more than a run reaches if each one compiles."""
    array, mine, other = nd.array(x, dtype=x.dtype), itertools.cycle(range(2, 2002)), itertools.cycle(range(2, 2002))
    return lambda: ours(array, next(mine)), "NumPy", lambda: theirs(x, next(other))


def _new_shape(_: Length) -> Rivals:
    x = _values(55_440)
    heights = [k for k in range(1, len(x) + 1) if len(x) % k == 0]
    return _new_bound(
        lambda x, k: nd.reshape(x, shape=(heights[k % len(heights)], -1)),
        lambda x, k: x.reshape(heights[k % len(heights)], -1).copy(),
        x,
    )


SPELLINGS: dict[str, Callable[[Length], Rivals]] = {
    "batch_dot_transposed": _batch_dot_transposed,
    "batch_dot_200": lambda n: _against_library(nd.batch_dot, np.matmul, *_values(2, 8, n(200), n(200))),
    "attention_backward": _attention,
    "cube": lambda n: _against_library(lambda x: x**3, lambda x: x * x * x, _values(n(4_000_000))),
    "root": lambda n: _against_library(lambda x: x**0.5, np.sqrt, _values(n(4_000_000))),
    "log": lambda n: _against_library(nd.log, np.log, _values(n(4_000_000))),
    "softplus": lambda n: _against_library(
        lambda x: nd.Activation(x, act_type="softrelu"), lambda x: np.log1p(np.exp(x)), _values(n(4_000_000))
    ),
    "transposed_operand": _transposed_operand,
    "upper_triangle": _triangle,
    "one_row": lambda n: _against_library(nd.dot, np.matmul, _values(1, n(1024)), _values(n(1024), n(1024))),
    "one_row_transposed": lambda n: _against_library(
        functools.partial(nd.dot, transpose_b=True),
        lambda x, w: x @ w.T,
        _values(1, n(1024)),
        _values(n(1024), n(1024)),
    ),
    "csr_times_csr": lambda n: _against_library(
        nd.dot, lambda a, b: a @ b, *(_csr(n(4000), n(4000), 20) for _ in "ab")
    ),
    "csr_plus_csr": lambda n: _against_library(
        nd.add, lambda a, b: a + b, *(_csr(n(50_000), 50_000, 20) for _ in "ab")
    ),
    "three_layers": _layers,
    "eight_lookups": _lookups,
    **{f"concat_{count}": functools.partial(_fields, count) for count in (20, 40, 80, 160)},
    "new_begin": lambda _: _new_bound(
        lambda x, k: nd.slice_axis(x, axis=0, begin=k, end=k + 32), lambda x, k: x[k : k + 32].copy(), _values(2048, 32)
    ),
    "new_clip": lambda _: _new_bound(lambda x, k: nd.clip(x, 0, k), lambda x, k: x.clip(0, k), _values(32, 32)),
    "new_reshape": _new_shape,
    "new_one_hot": lambda _: _new_bound(
        nd.one_hot, lambda x, k: (x[:, None] == np.arange(k)).astype(np.float32), np.arange(32) % 2
    ),
    "new_tile": lambda _: _new_bound(lambda x, k: nd.tile(x, reps=(k,)), np.tile, _values(32)),
    "small_addition": lambda _: _against_library(lambda a, b: a + b, np.add, *_values(2, 32, 32)),
}


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the start of any of {', '.join(SPELLINGS)}")
    parser.add_argument("--shrink", type=int, default=1, help="divide the long axes by this")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args(argv)
    if unknown := [start for start in args.names if not any(name.startswith(start) for name in SPELLINGS)]:
        parser.error(f"there is no spelling {unknown[0]!r}; there are {', '.join(SPELLINGS)}")
    rows = []
    for name, rivals in SPELLINGS.items():
        if name.startswith(tuple(args.names) or ""):
            ours, other, reference = rivals(lambda length: max(length // args.shrink, 2))
            ours(), reference()
            time, theirs = fastest(ours, reference, rounds=args.rounds)
            rows.append((name, f"{time * 1e3:.3f}", other, f"{theirs * 1e3:.3f}", f"{time / theirs:.2f}"))
    table(["Spelling", "ms", "Compared with", "Its ms", "Ratio"], rows)


if __name__ == "__main__":
    restart_on_one_thread()
    main(None)
