"""The seven training workloads: their batches, weights, symbols and optimizers.

The peers use this module where graphc is not installed. So `library`, which is "graphc" or "mxnet", is imported on use.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

LEARNING_RATE, EPSILON = 0.01, 1e-7
Arrays = dict[str, np.ndarray]


def normal(rng: np.random.RandomState, shape: tuple[int, ...], scale: float) -> np.ndarray:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def random_table(rng: np.random.RandomState, rows: int, width: int, scale: float) -> np.ndarray:
    """The rows repeat with a prime period, which is quicker than drawing millions."""
    return np.resize(normal(rng, (min(rows, 65_521), width), scale), (rows, width))


class Zipf:
    """Draws ids below `count` by Zipf's law, with the popular ones scattered over the range."""

    def __init__(self, rng: np.random.RandomState, count: int, skew: float = 1.05) -> None:
        self._rng, self._by_rank = rng, rng.permutation(count).astype(np.int64)
        self._popularity = np.cumsum(np.arange(1, count + 1) ** -float(skew))

    def draw(self, *shape: int) -> np.ndarray:
        return self._by_rank[np.searchsorted(self._popularity, self._rng.rand(*shape) * self._popularity[-1])]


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
    skew: float = 1.05

    def symbol(self, library: str = "graphc") -> Any:
        lib = import_module(library)
        sym = lib.sym

        def table(name: str, width: int, rows: int = self.rows) -> Any:
            return sym.Variable(name, shape=(rows, width), stype="row_sparse", init=lib.init.Uniform(0.05))

        label, ids, x = sym.Variable("label"), sym.Variable("ids"), sym.Variable("x", stype="csr")
        v = table("v", self.width)
        if library == "mxnet":  # it keeps a gradient sparse only in these spellings
            vectors = sym.Embedding(ids, v, input_dim=self.rows, output_dim=self.width, sparse_grad=True)
            squares = sym._internal._square_sum(v, axis=1, keepdims=True)
        else:
            vectors, squares = v[ids], sym.square(v).sum(axis=1, keepdims=True)
        if self.model == "mf":
            user, item = sym.split(vectors, num_outputs=2, axis=1, squeeze_axis=True)
            return sym.LinearRegressionOutput((user * item).sum(axis=1, keepdims=True), label)
        if self.model == "bag":
            score = sym.FullyConnected(vectors.sum(axis=1), num_hidden=1, no_bias=True, name="head")
        elif self.model in ("deep", "fields"):
            tables = (table(f"v{k}", self.width, self.rows // self.tables) for k in range(self.tables))
            parts = [own[ids[:, k]] for k, own in enumerate(tables)] if self.tables > 1 else [vectors.flatten()]
            score = sym.concat(*parts, *([sym.Variable("numbers")] if self.model == "deep" else []), dim=1)
            for hidden in (256, 128) if self.model == "deep" else ():
                score = sym.relu(sym.FullyConnected(score, num_hidden=hidden, no_bias=True, name=f"fc{hidden}"))
            score = sym.FullyConnected(score, num_hidden=1, no_bias=True, name="head")
        else:
            score = sym.dot(x, table("w", 1))
        if self.model == "fm":
            pairs = sym.square(sym.dot(x, v)).sum(axis=1, keepdims=True)
            score = score + 0.5 * (pairs - sym.dot(sym.square(x), squares))
        return sym.LogisticRegressionOutput(score, label)

    def shapes(self) -> dict[str, tuple[int, int]]:
        first = {"x": self.rows} if self.model in ("linear", "fm") else {"ids": self.fields}
        widths = {**first, **({"numbers": 13} if self.model == "deep" else {}), "label": 1}
        return {name: (self.batch, width) for name, width in widths.items()}

    def batches(self, count: int, rng: np.random.RandomState | None = None) -> list[Arrays]:
        rng, span = rng or np.random.RandomState(0), (self.drawn or self.rows) // self.fields
        zipf, batches = Zipf(rng, span, self.skew), []
        for _ in range(count):
            ids = zipf.draw(self.batch, self.fields) + np.arange(self.fields) * span * (self.tables == 1)
            values, label = rng.uniform(0.5, 1, ids.shape).astype(np.float32), (ids[:, :1] % 2).astype(np.float32)
            batches.append({"ids": ids, "values": values, "numbers": normal(rng, (self.batch, 13), 1), "label": label})
        return batches

    def ids(self, count: int) -> np.ndarray:
        return np.stack([batch["ids"] for batch in self.batches(count)])

    def row_starts(self) -> np.ndarray:
        return np.arange(self.batch + 1, dtype=np.int64) * self.fields

    def feed(self, batch: Arrays, library: str = "graphc") -> dict[str, Any]:
        nd = import_module(library).nd

        def array(name: str) -> Any:
            if name == "x":
                parts = batch["values"].ravel(), batch["ids"].ravel(), self.row_starts()
                return nd.sparse.csr_matrix(parts, shape=(self.batch, self.rows))
            return nd.array(batch[name], dtype="float32" if library == "mxnet" else batch[name].dtype)

        return {name: array(name) for name in self.shapes()}

    def feeds(self, count: int = 64) -> list[dict[str, Any]]:
        return [self.feed(batch) for batch in self.batches(count)]

    def new_optimizer(self, library: str = "graphc") -> Any:
        options = {} if self.optimizer == "adam" else {"eps": EPSILON}
        return import_module(library).optimizer.create(self.optimizer, learning_rate=LEARNING_RATE, **options)

    def bind(self) -> Any:
        return self.symbol().simple_bind(optimizer=self.new_optimizer(), fallback="error", **self.shapes())


WORKLOADS = {
    "linear": Workload("linear", 1_000_000, 1024, 39),
    "fm": Workload("fm", 1_000_000, 1024, 39, 16),
    "fm_small": Workload("fm", 1_000_000, 32, 39, 16),
    "mf": Workload("mf", 1_000_000, 4096, 2, 64, "adam"),
    "bag": Workload("bag", 2_000_000, 2048, 20, 64),
    "bag_rowwise": Workload("bag", 2_000_000, 2048, 20, 64, "groupadagrad"),
    "deep": Workload("deep", 2_600_000, 1024, 26, 16),
}
