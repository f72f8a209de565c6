"""The work that no system can avoid in a step: the products' arithmetic, and the bytes of the touched weights."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.peers.zoo.data import Data
from benchmarks.peers.zoo.models import causal_mask


def operations(data: Data) -> int:
    """Of each product, and of one more like it for each operand that needs a gradient.

    The model runs on NumPy arrays that count their products. Weights are NaN, which marks all that depends on them.
    """
    counts = []

    class Counting(np.ndarray):
        def __matmul__(self, other: Any) -> Any:
            result = np.matmul(self, other)
            counts.append(2 * result.size * self.shape[-1] * (1 + sum(bool(np.isnan(a).any()) for a in (self, other))))
            return result

    def sparse_product(graph: Any, h: Any) -> Any:
        counts.append(2 * graph.nnz * h.shape[1] * 2)
        return h

    def weights(*shape: int) -> Any:
        return np.full(shape, np.nan, np.float32).view(Counting)

    same_shape = ("relu", "tanh", "sigmoid", "softplus", "softmax", "log_softmax", "standardize")
    x = SimpleNamespace(
        **dict.fromkeys(same_shape, lambda a: a),
        logsumexp=lambda a: a[..., 0],
        pick=lambda a, _: a[..., 0],
        broadcast_like=lambda a, like: np.broadcast_to(a, like.shape, subok=True),
        spmm=sparse_product,
        sum=lambda a, axis, keepdims=False: a.sum(axis, keepdims=keepdims),
        concat=lambda parts, axis: np.concatenate(parts, axis).view(Counting),
        reshape=np.reshape,
        permute=np.transpose,
        causal=causal_mask,
    )
    m, batch = data.model, data.batches[0]
    e = {name: weights(*batch[name].shape, m.tables[table][1]) for name, (table, _) in m.lookups.items()}
    b = {name: batch[name].view(Counting) for name in m.inputs} | {"graph": data.graph}
    m.loss(x, e, {name: weights(*shape) for name, shape in m.dense.items()}, b)
    return sum(counts)


def bytes_moved(data: Data) -> float:
    """Each touched weight and its AdaGrad state, of four bytes each, are read once and written once."""
    m = data.model
    in_tables = sum(
        width * len(np.unique(np.concatenate([batch[name] for name in m.readers(table)], axis=None)))
        for table, (_, width) in m.tables.items()
        for batch in data.batches
    )
    return 16 * (in_tables / len(data.batches) + sum(a.size for a in data.dense.values()))
