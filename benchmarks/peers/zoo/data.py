"""The weights and batches that every system is given, and the check that they all computed the same."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.peers.zoo.models import Model, Shape
from benchmarks.workloads import Arrays, Zipf, normal, random_table

_BATCHES = 16


@dataclass(frozen=True)
class Data:
    model: Model
    tables: Arrays
    dense: Arrays
    batches: list[Arrays]
    graph: Any


def _input(rng: np.random.RandomState, kind: str, batch: int, shape: Shape) -> np.ndarray:
    match kind:
        case "normal":
            return normal(rng, (batch, *shape), 1)
        case "binary":
            return (rng.rand(batch, *shape) < 0.3).astype(np.float32)
        case "prefix":  # the mask of a padded sequence
            return (np.arange(shape[0]) <= rng.randint(shape[0], size=(batch, 1))).astype(np.float32)
        case "class":
            return rng.randint(shape[0], size=batch).astype(np.int64)
    raise ValueError(f"an input is normal, binary, prefix or class, not {kind!r}")


def _graph(rng: np.random.RandomState, nodes: int, edges: int) -> Any:
    """A symmetric adjacency matrix with uneven degrees, scaled on both sides by the root of the degree."""
    ends = rng.randint(nodes, size=edges // 2), (rng.rand(edges // 2) ** 2 * nodes).astype(int)
    links = scipy.sparse.csr_array((np.ones(edges // 2, np.float32), ends), shape=(nodes, nodes))
    links = links + links.T
    scale = scipy.sparse.diags_array(np.maximum(links.sum(1), 1) ** -0.5)
    return (scale @ links @ scale).astype(np.float32).tocsr().sorted_indices()


def make(m: Model) -> Data:
    rng = np.random.RandomState(0)
    ids = {name: Zipf(rng, rows) for name, (rows, _) in m.tables.items()}
    tables = {name: random_table(rng, *shape, 0.1) for name, shape in m.tables.items()}
    dense = {name: normal(rng, shape, min(0.1, shape[0] ** -0.5)) for name, shape in m.dense.items()}
    batches = [
        {name: ids[table].draw(m.batch, *shape) for name, (table, shape) in m.lookups.items()}
        | {name: _input(rng, kind, m.batch, shape) for name, (kind, shape) in m.inputs.items()}
        for _ in range(_BATCHES)
    ]
    return Data(m, tables, dense, batches, _graph(rng, *m.graph) if m.graph else None)


def sample(outputs: Sequence[np.ndarray]) -> list[float]:
    """The first losses of the eighth step."""
    return outputs[7][:64].tolist()


def agree(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    gaps = [abs(a - b) / (abs(b) + 1e-3) for a, b in zip(ours, theirs, strict=True)]
    return bool(np.isfinite(gaps).all()) and statistics.median(gaps) < 2e-3
