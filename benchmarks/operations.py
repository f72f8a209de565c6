"""Every core operation through `nd`, in every layout, on one thread, as a ratio to NumPy's or SciPy's time.

A sparse array's reference is a SciPy csr matrix with the same values. Each result is checked against the reference's.
`pad`, `segment_sum` and `place` arise only in gradients, and `stored` and `at_stored` only in updates.
"""

from __future__ import annotations

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import graphc
from benchmarks.timing import fastest, restart_on_one_thread, table
from graphc import nd, sym

SIZES = {"small": (32, 32), "odd": (1009, 131), "large": (4096, 1024)}
LAYOUTS = ("dense", "csr", "rows", "table")  # the last two are row_sparse: an array, and an executor's argument
DENSE, SPARSE = LAYOUTS[:1], LAYOUTS[1:]
_STORED = 0.05  # of a csr matrix's values, and of a row_sparse one's rows


class Case(NamedTuple):
    """Two functions of the operands that `_operands` makes."""

    ours: Callable[[Any], Any]
    reference: Callable[[Any], Any]
    layouts: Sequence[str] = LAYOUTS
    random: bool = False


def _dense(x: Any) -> Any:
    return x.toarray() if scipy.sparse.issparse(x) else x


def _joined(v: Any, axis: int) -> Any:
    if scipy.sparse.issparse(v.x):
        return (scipy.sparse.hstack if axis else scipy.sparse.vstack)([v.x, v.y], format="csr")
    return np.concatenate([v.x, v.y], axis)


def _transposed(v: Any) -> Any:
    return v.x.T.tocsr() if scipy.sparse.issparse(v.x) else v.x.T.copy()


def _copied(x: Any) -> Any:
    """NumPy's views cost nothing, and the operators of `nd` give new arrays."""
    return x if scipy.sparse.issparse(x) else x.copy()


def _ones_at(shape: tuple[int, int], rows: Any, columns: Any) -> Any:
    result = np.zeros(shape, np.float32)
    result[rows, columns] = 1
    return result


def _counts(v: Any) -> Any:
    """How often each row is named, on the rows that are."""
    rows, counts = np.unique(v.rows, return_counts=True)
    return np.repeat(counts.astype(np.float32)[:, None], v.shape[1], axis=1), rows


def _nonzero_rows(v: Any) -> Any:
    rows = np.flatnonzero(np.diff(v.x.indptr) if scipy.sparse.issparse(v.x) else v.x.any(axis=1))
    return _dense(v.x[rows]), rows


def _assigned(v: Any) -> Any:
    v.target[:] = _dense(v.x)
    return v.target


def _updated(v: Any) -> Any:
    """The rate is 0, so that the weight is the same however often this is called."""
    v.target[v.stored_rows] -= 0.0 * v.stored_values
    return v.target


_of_slice = graphc.value_and_grad(lambda x: sym.slice_axis(x, axis=1, begin=1, end=None).sum())
_of_take = graphc.value_and_grad(lambda x, ids: sym.take(x, ids).sum())
_of_pick = graphc.value_and_grad(lambda x, ids: sym.pick(x, ids).sum())

# Each name starts with the core operation that the case is there for.
CASES = {
    "map: x * 2": Case(lambda v: v.x * 2, lambda v: v.x * 2),
    "map: sqrt(x)": Case(lambda v: nd.sqrt(v.x), lambda v: np.sqrt(v.x)),
    "map: exp(x)": Case(lambda v: nd.exp(v.x), lambda v: np.exp(_dense(v.x))),
    "map: x + y": Case(lambda v: v.x + v.y, lambda v: v.x + v.y),
    "map: x * y": Case(lambda v: v.x * v.y, lambda v: v.x * v.y),
    "map: x + dense": Case(lambda v: v.x + v.dense, lambda v: v.x + v.dense, SPARSE),
    "map: x * dense": Case(lambda v: v.x * v.dense, lambda v: v.x * v.dense, SPARSE),
    "map: x * row": Case(lambda v: v.x * v.row, lambda v: v.x * v.row),
    "map: x * column": Case(lambda v: v.x * v.column, lambda v: v.x * v.column),
    "map: cast": Case(lambda v: v.x.astype("float64"), lambda v: v.x.astype("float64")),
    "map: broadcast": Case(
        lambda v: nd.broadcast_to(v.row, shape=v.shape), lambda v: np.broadcast_to(v.row, v.shape).copy(), DENSE
    ),
    "map: full": Case(lambda v: nd.ones_like(v.x), lambda v: np.ones(v.shape, np.float32)),
    "empty": Case(lambda v: nd.zeros_like(v.x), lambda v: scipy.sparse.csr_array(v.shape, dtype=np.float32), SPARSE),
    "iota: argmax": Case(lambda v: nd.argmax(v.x, axis=1), lambda v: v.x.argmax(axis=1)),
    **{
        f"reduce: {name}, axis {axis}": Case(
            lambda v, name=name, axis=axis: getattr(nd, name)(v.x, axis=axis),
            lambda v, name=name, axis=axis: getattr(v.x, name)(axis=axis),
        )
        for name, axis in itertools.product(("sum", "max", "min"), (None, 0, 1))
    },
    "reshape": Case(lambda v: nd.reshape(v.x, shape=v.shape[::-1]), lambda v: _copied(v.x.reshape(v.shape[::-1]))),
    "transpose": Case(lambda v: nd.transpose(v.x), _transposed),
    "slice: rows": Case(lambda v: nd.slice_axis(v.x, axis=0, begin=3, end=-3), lambda v: _copied(v.x[3:-3])),
    "slice: columns": Case(lambda v: nd.slice_axis(v.x, axis=1, begin=3, end=-3), lambda v: _copied(v.x[:, 3:-3])),
    "pad": Case(
        lambda v: _of_slice(v.x)[1],
        lambda v: (v.x[:, 1:].sum(), _ones_at(v.shape, slice(None), slice(1, None)))[1],
        DENSE,
    ),
    "concat: rows": Case(lambda v: nd.concat(v.x, v.y, dim=0), lambda v: _joined(v, 0)),
    "concat: columns": Case(lambda v: nd.concat(v.x, v.y, dim=1), lambda v: _joined(v, 1)),
    "ids: wrapped": Case(lambda v: nd.take(v.x, v.rows, mode="wrap"), lambda v: v.x[v.rows % v.shape[0]]),
    "take: rows": Case(lambda v: nd.take(v.x, v.rows), lambda v: v.x[v.rows]),
    "take: columns": Case(lambda v: nd.take(v.x, v.few_columns, axis=1), lambda v: v.x[:, v.few_columns]),
    "segment_sum": Case(lambda v: _of_take(v.x, v.rows)[1], lambda v: (v.x[v.rows].sum(), _counts(v))[1], DENSE),
    "pick": Case(lambda v: nd.pick(v.x, v.columns), lambda v: v.x[v.every_row, v.columns]),
    "place": Case(
        lambda v: _of_pick(v.x, v.columns)[1],
        lambda v: (v.x[v.every_row, v.columns].sum(), _ones_at(v.shape, v.every_row, v.columns))[1],
        DENSE,
    ),
    "one_hot": Case(
        lambda v: nd.one_hot(v.columns, v.shape[1]), lambda v: _ones_at(v.shape, v.every_row, v.columns), DENSE
    ),
    "matmul: x @ vector": Case(lambda v: nd.dot(v.x, v.vector), lambda v: v.x @ v.vector),
    "matmul: x @ dense": Case(lambda v: nd.dot(v.x, v.right), lambda v: v.x @ v.right),
    "matmul: x.T @ dense": Case(lambda v: nd.dot(v.x, v.tall, transpose_a=True), lambda v: v.x.T @ v.tall),
    "matmul: dense @ x": Case(lambda v: nd.dot(v.left, v.x), lambda v: v.left @ v.x),
    "matmul: x @ square": Case(lambda v: nd.dot(v.x, v.square), lambda v: v.x @ v.square),
    "convert: to dense": Case(lambda v: v.x.tostype("default"), lambda v: v.x.toarray(), SPARSE),
    "convert: to csr": Case(lambda v: v.x.tostype("csr"), lambda v: scipy.sparse.csr_array(v.x, copy=True)),
    "convert: to row_sparse": Case(lambda v: v.x.tostype("row_sparse"), _nonzero_rows),
    "custom: stop_gradient": Case(lambda v: nd.stop_gradient(v.x), lambda v: v.x.copy()),
    "uniform: dropout": Case(
        lambda v: nd.Dropout(v.x, p=0.5, mode="always"),
        lambda v: v.x * (v.rng.random(v.shape, np.float32) < 0.5) * 2,
        DENSE,
        random=True,
    ),
    "assign": Case(lambda v: v.x.copyto(v.target), _assigned),
    "stored, at_stored: sgd_update": Case(
        lambda v: nd.sgd_update(v.target, v.x, lr=0.0, out=v.target), _updated, ("rows", "table")
    ),
}


def _pair(values: np.ndarray, layout: str, rng: np.random.Generator) -> tuple[Any, Any]:
    """An array of that layout, and its reference."""
    if layout == "dense":
        return nd.array(values, dtype=values.dtype), values
    values = values * (rng.random(values.shape if layout == "csr" else (len(values), 1)) < _STORED)
    array = nd.array(values).tostype("csr" if layout == "csr" else "row_sparse")
    if layout == "table":
        argument = sym.Variable("x", shape=values.shape, stype="row_sparse").sum().simple_bind().arg_dict["x"]
        array = array.copyto(argument)
    return array, scipy.sparse.csr_array(values)


def _operands(shape: tuple[int, int], layout: str) -> tuple[SimpleNamespace, SimpleNamespace]:
    rng, (height, width) = np.random.default_rng(0), shape
    shapes = {"x": shape, "y": shape, "square": (width, width), "dense": shape, "target": shape, "row": (1, width),
              "column": (height, 1), "vector": (width,), "right": (width, 16), "tall": (height, 16),
              "left": (16, height)}  # fmt: skip
    pairs = {
        name: _pair(rng.random(extents, np.float32) + 0.5, layout if name in ("x", "y", "square") else "dense", rng)
        for name, extents in shapes.items()
    }
    ids = {"rows": (height, height), "columns": (width, height), "few_columns": (width, 16)}
    pairs |= {name: _pair(rng.integers(0, limit, count), "dense", rng) for name, (limit, count) in ids.items()}
    ours, theirs = (SimpleNamespace(shape=shape, **{name: pair[k] for name, pair in pairs.items()}) for k in (0, 1))
    theirs.rng, theirs.every_row = rng, np.arange(height)
    theirs.stored_values, theirs.stored_rows = _nonzero_rows(theirs)
    return ours, theirs


def _check(name: str, ours: Any, reference: Any) -> None:
    if isinstance(reference, tuple):  # the stored rows' values, and their numbers
        values, rows = reference
        reference = np.zeros(ours.shape, np.float32)
        reference[rows] = values
    np.testing.assert_allclose(ours.asnumpy().ravel(), np.ravel(_dense(reference)), rtol=1e-3, err_msg=name)


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the operations whose names start so")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), help="by default all, and odd with --quick")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--quick", action="store_true", help="one size and short rounds")
    args = parser.parse_args(argv)
    cases = {name: case for name, case in CASES.items() if name.startswith(tuple(args.names) or "")}
    if not cases:
        parser.error(f"no operation has such a name; there are {'; '.join(CASES)}")
    rounds, seconds = (3, 0.005) if args.quick else (7, 0.02)
    found = []
    for size, layout in itertools.product(args.sizes or (["odd"] if args.quick else SIZES), args.layouts):
        ours, theirs = _operands(SIZES[size], layout)
        for name, case in cases.items():
            if layout in case.layouts:
                calls = functools.partial(case.ours, ours), functools.partial(case.reference, theirs)
                with graphc.fallback("ignore"):
                    results = [call() for call in calls]
                    if not case.random:
                        _check(f"{name}, {layout}, {size}", *results)
                    time, reference = fastest(*calls, rounds=rounds, seconds=seconds)
                found.append((time / reference, name, layout, size, f"{time * 1e6:.1f}", f"{reference * 1e6:.1f}"))
    rows = [(*row, f"{ratio:.2f}") for ratio, *row in sorted(found, reverse=True)]
    table(["Operation", "Layout", "Size", "µs", "NumPy or SciPy, µs", "Ratio"], rows)


if __name__ == "__main__":
    restart_on_one_thread()
    main(None)
