"""Each natural spelling of a sparse model, beside the form that one would arrange by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse

import graphc
from benchmarks.timing import cycle, fastest, table
from graphc import sym


def variables(rows: int, width: int) -> SimpleNamespace:
    shapes = {"W": (rows, width), "V": (rows, width), "A": (rows, 4), "B": (4, width), "P": (width, width),
              "C": (width, rows), "scale": (1, width), "tall": (2 * rows, width)}  # fmt: skip
    made = {name: sym.Variable(name, shape=shape) for name, shape in shapes.items()}
    made |= {name: sym.Variable(name) for name in ("ids", "bags", "h", "values", "more")}
    return SimpleNamespace(rows=rows, width=width, x=sym.Variable("x", stype="csr"), y=sym.Variable("y", stype="csr"),
                           both=sym.Variable("both", stype="csr"), **made)  # fmt: skip


def data(rows: int, width: int, batch: int, fields: int, rng: np.random.Generator) -> dict[str, Any]:
    def csr(columns: np.ndarray, values: np.ndarray) -> Any:
        return scipy.sparse.csr_matrix((values.ravel(), columns.ravel(), np.arange(batch + 1) * fields), (batch, rows))

    bags, more = rng.integers(0, rows // fields, (2, batch, fields)) + np.arange(fields) * (rows // fields)
    values = rng.uniform(0.5, 1, (batch, fields)).astype(np.float32)
    x, y = csr(bags, values), csr(more, values)
    h = rng.normal(size=(batch, width)).astype(np.float32)
    return {"ids": rng.integers(0, rows, batch), "bags": bags, "values": values, "h": h, "x": x, "y": y,
            "both": scipy.sparse.hstack([x, y], format="csr")}  # fmt: skip


@dataclass(frozen=True)
class Spelling:
    natural: Callable[[Any], Any]
    arranged: Callable[[Any], Any] | None  # None for a table stored by columns, which is compared across sizes


def _squared(x: Any) -> Any:
    return sym.dot(sym.square(x.x), sym.sum(sym.square(x.V), axis=1, keepdims=True))


SPELLINGS = {
    "dot(one_hot(ids), W)": Spelling(lambda v: sym.dot(sym.one_hot(v.ids, v.rows), v.W), lambda v: v.W[v.ids]),
    "dot(one_hot(bags).sum(1), W)": Spelling(
        lambda v: sym.dot(sym.one_hot(v.bags, v.rows).sum(axis=1), v.W), lambda v: v.W[v.bags].sum(axis=1)
    ),
    "take(W * scale)": Spelling(lambda v: sym.take(v.W * v.scale, v.ids), lambda v: v.W[v.ids] * v.scale),
    "take(tanh(W))": Spelling(lambda v: sym.take(sym.tanh(v.W), v.ids), lambda v: sym.tanh(v.W[v.ids])),
    "take(L2Normalization(W))": Spelling(
        lambda v: sym.take(sym.L2Normalization(v.W), v.ids), lambda v: sym.L2Normalization(v.W[v.ids])
    ),
    "take(W + V)": Spelling(lambda v: sym.take(v.W + v.V, v.ids), lambda v: v.W[v.ids] + v.V[v.ids]),
    "take(concat(W, V))": Spelling(
        lambda v: sym.take(sym.concat(v.W, v.V, dim=1), v.ids), lambda v: sym.concat(v.W[v.ids], v.V[v.ids], dim=1)
    ),
    "take(dot(W, P))": Spelling(lambda v: sym.take(sym.dot(v.W, v.P), v.ids), lambda v: sym.dot(v.W[v.ids], v.P)),
    "take(W + dot(A, B))": Spelling(
        lambda v: sym.take(v.W + sym.dot(v.A, v.B), v.ids), lambda v: v.W[v.ids] + sym.dot(v.A[v.ids], v.B)
    ),
    "take(W.T, axis=1)": Spelling(lambda v: sym.take(v.W.T, v.ids, axis=1), lambda v: v.W[v.ids].T),
    "dot(x, W).T": Spelling(
        lambda v: sym.dot(v.x, v.W).T, lambda v: (v.W[v.bags] * v.values.expand_dims(2)).sum(axis=1).T
    ),
    "dot(x, W * W)": Spelling(
        lambda v: sym.dot(v.x, v.W * v.W), lambda v: (sym.square(v.W[v.bags]) * v.values.expand_dims(2)).sum(axis=1)
    ),
    "dot(x * x, square(V)).sum(1)": Spelling(
        lambda v: sym.dot(v.x * v.x, sym.square(v.V)).sum(axis=1, keepdims=True), _squared
    ),
    "take(dot(h, W.T), axis=1)": Spelling(
        lambda v: sym.take(sym.dot(v.h, v.W.T), v.ids, axis=1), lambda v: sym.dot(v.h, v.W[v.ids].T)
    ),
    "pick(dot(h, W.T))": Spelling(
        lambda v: sym.pick(sym.dot(v.h, v.W.T), v.ids), lambda v: (v.h * v.W[v.ids]).sum(axis=1)
    ),
    "x * dot(h, V.T)": Spelling(
        lambda v: v.x * sym.dot(v.h, v.V.T), lambda v: v.values * (v.h.expand_dims(1) * v.V[v.bags]).sum(axis=2)
    ),
    "dot(x / x.sum(1), W)": Spelling(
        lambda v: sym.dot(v.x / v.x.sum(axis=1, keepdims=True), v.W),
        lambda v: sym.dot(v.x, v.W) / v.x.sum(axis=1, keepdims=True),
    ),
    "dot(Dropout(x), W)": Spelling(
        lambda v: sym.dot(sym.Dropout(v.x, p=0.25), v.W),
        lambda v: (v.W[v.bags] * sym.Dropout(v.values, p=0.25).expand_dims(2)).sum(axis=1),
    ),
    "dot(concat(x, y), W)": Spelling(
        lambda v: sym.dot(sym.concat(v.x, v.y, dim=1), v.tall), lambda v: sym.dot(v.both, v.tall)
    ),
    "C[:, ids]": Spelling(lambda v: v.C[:, v.ids], None),
    "FullyConnected(x, C)": Spelling(lambda v: sym.FullyConnected(v.x, v.C, num_hidden=v.width, no_bias=True), None),
}


def _stepper(build: Callable[[Any], Any], rows: int, width: int, fields: int) -> Callable[[], object]:
    net, rng = sym.square(build(variables(rows, width))).sum(), np.random.default_rng(0)
    batches = (data(rows, width, 1024, fields, rng) for _ in range(8))
    feeds = [{k: graphc.nd.array(a, dtype=a.dtype) for k, a in b.items() if k in net.list_arguments()} for b in batches]
    shapes = {name: array.shape for name, array in feeds[0].items()}
    exe = net.simple_bind(optimizer=graphc.optimizer.AdaGrad(), fallback="error", **shapes)
    return cycle(exe.step, feeds)


def main() -> None:
    rows = []
    for name, spelling in SPELLINGS.items():
        if spelling.arranged is None:
            ours, other = fastest(*(_stepper(spelling.natural, n, 32, 20) for n in (10_000_000, 100_000)))
            rows.append((f"`{name}`", "10,000,000 columns against 100,000", f"{ours * 1e3:.3f}", f"{ours / other:.2f}"))
        else:
            ours, other = fastest(*(_stepper(f, 1_000_000, 32, 20) for f in (spelling.natural, spelling.arranged)))
            rows.append((f"`{name}`", "the hand-arranged form", f"{ours * 1e3:.3f}", f"{ours / other:.2f}"))
    table(["Spelling", "Compared with", "ms per step", "Ratio"], rows)


if __name__ == "__main__":
    main()
