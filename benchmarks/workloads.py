"""The seven training workloads: their symbols, optimizers and batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import graphc
from graphc import nd, sym


@dataclass(frozen=True)
class Workload:
    """Each row of a batch has one id from each of `fields` ranges, drawn from `drawn` rows with Zipf's skew."""

    model: str
    rows: int
    batch: int
    fields: int
    width: int = 1
    optimizer: str = "adagrad"
    drawn: int | None = None
    tables: int = 1

    def _table(self, name: str, width: int, rows: int | None = None) -> Any:
        return sym.Variable(name, shape=(rows or self.rows, width), stype="row_sparse", init=graphc.init.Uniform(0.05))

    def symbol(self) -> Any:
        label, ids, x = sym.Variable("label"), sym.Variable("ids"), sym.Variable("x", stype="csr")
        v = self._table("v", self.width)
        if self.model == "mf":
            user, item = sym.split(v[ids], num_outputs=2, axis=1, squeeze_axis=True)
            return sym.LinearRegressionOutput((user * item).sum(axis=1, keepdims=True), label)
        if self.model == "bag":
            score = sym.FullyConnected(v[ids].sum(axis=1), num_hidden=1, no_bias=True, name="head")
        elif self.model in ("deep", "fields"):
            tables = (self._table(f"v{k}", self.width, self.rows // self.tables) for k in range(self.tables))
            parts = [table[ids[:, k]] for k, table in enumerate(tables)] if self.tables > 1 else [v[ids].flatten()]
            score = sym.concat(*parts, *([sym.Variable("numbers")] if self.model == "deep" else []), dim=1)
            for hidden in (256, 128) if self.model == "deep" else ():
                score = sym.relu(sym.FullyConnected(score, num_hidden=hidden, no_bias=True, name=f"fc{hidden}"))
            score = sym.FullyConnected(score, num_hidden=1, no_bias=True, name="head")
        else:
            score = sym.dot(x, self._table("w", 1))
        if self.model == "fm":
            pairs = sym.square(sym.dot(x, v)).sum(axis=1, keepdims=True)
            score = score + 0.5 * (pairs - sym.dot(sym.square(x), sym.square(v).sum(axis=1, keepdims=True)))
        return sym.LogisticRegressionOutput(score, label)

    def shapes(self) -> dict[str, tuple[int, int]]:
        first = {"x": self.rows} if self.model in ("linear", "fm") else {"ids": self.fields}
        widths = {**first, **({"numbers": 13} if self.model == "deep" else {}), "label": 1}
        return {name: (self.batch, width) for name, width in widths.items()}

    def ids(self, count: int) -> np.ndarray:
        rng, span = np.random.default_rng(0), (self.drawn or self.rows) // self.fields
        popularity = np.cumsum(np.arange(1, span + 1) ** -1.05)
        ranks = np.searchsorted(popularity, rng.random((count, self.batch, self.fields)) * popularity[-1])
        return rng.permutation(span)[ranks] + np.arange(self.fields) * span * (self.tables == 1)

    def feeds(self, count: int = 64) -> list[dict[str, Any]]:
        rng, feeds = np.random.default_rng(1), []
        for ids in self.ids(count):
            parts = (
                rng.uniform(0.5, 1, ids.size).astype(np.float32),
                ids.ravel(),
                np.arange(self.batch + 1) * self.fields,
            )
            make = {
                "x": lambda: nd.sparse.csr_matrix(parts, shape=(self.batch, self.rows)),  # noqa: B023
                "ids": lambda: nd.array(ids, dtype="int64"),  # noqa: B023
                "numbers": lambda: nd.array(rng.normal(size=(self.batch, 13))),
                "label": lambda: nd.array(ids[:, :1] % 2),  # noqa: B023
            }
            feeds.append({name: make[name]() for name in self.shapes()})
        return feeds

    def bind(self) -> Any:
        optimizer = graphc.optimizer.create(self.optimizer, learning_rate=0.01)
        return self.symbol().simple_bind(optimizer=optimizer, fallback="error", **self.shapes())


WORKLOADS = {
    "linear": Workload("linear", 1_000_000, 1024, 39),
    "fm": Workload("fm", 1_000_000, 1024, 39, 16),
    "fm_small": Workload("fm", 1_000_000, 32, 39, 16),
    "mf": Workload("mf", 1_000_000, 4096, 2, 64, "adam"),
    "bag": Workload("bag", 2_000_000, 2048, 20, 64),
    "bag_rowwise": Workload("bag", 2_000_000, 2048, 20, 64, "groupadagrad"),
    "deep": Workload("deep", 2_600_000, 1024, 26, 16),
}
