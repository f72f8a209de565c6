"""JAX under jit, with the row-sparse update written out by hand, since grad alone is dense."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.timing import Training
from benchmarks.peers.zoo.data import Data
from benchmarks.peers.zoo.models import EPSILON, LEARNING_RATE, Named, causal_mask


def spmm(graph: Any, h: Any) -> Any:
    values, columns, rows = graph
    return jax.ops.segment_sum(values[:, None] * h[columns], rows, len(h), indices_are_sorted=True)


x = SimpleNamespace(
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    softplus=jax.nn.softplus,
    softmax=jax.nn.softmax,
    log_softmax=jax.nn.log_softmax,
    logsumexp=lambda a: jax.nn.logsumexp(a, -1),
    standardize=jax.nn.standardize,
    pick=lambda a, at: jnp.take_along_axis(a, at[:, None], 1)[:, 0],
    broadcast_like=lambda a, like: jnp.broadcast_to(a, like.shape),
    spmm=spmm,
    sum=lambda a, axis, keepdims=False: a.sum(axis, keepdims=keepdims),
    concat=jnp.concatenate,
    reshape=jnp.reshape,
    permute=jnp.transpose,
    causal=causal_mask,
)


def prepare(data: Data) -> Training:
    m = data.model
    readers = {t: m.readers(t) for t in data.tables}

    def joined(batch: Named, t: str) -> np.ndarray:
        return np.concatenate([batch[name].ravel() for name in readers[t]]).astype(np.int32)

    most = {t: max(len(np.unique(joined(batch, t))) for batch in data.batches) for t in data.tables}
    graph = {"graph": jax.device_put((data.graph.data, data.graph.indices, data.graph.tocoo().row))} if m.graph else {}

    @partial(jax.jit, donate_argnums=(0, 1))
    def train(p: Named, h: Named, b: Named, groups: Named) -> tuple[Named, Named, Any]:
        e = {name: p[table][b[name]] for name, (table, _) in m.lookups.items()}
        losses, pull = jax.vjp(lambda e, q: m.loss(x, e, q, b), e, {name: p[name] for name in data.dense})
        of_rows, of_dense = pull(jnp.ones_like(losses))
        for t, (rows, slot) in groups.items():
            g = jax.ops.segment_sum(
                jnp.concatenate([of_rows[name].reshape(-1, p[t].shape[1]) for name in readers[t]]), slot, len(rows)
            )
            new = h[t][rows] + g * g
            h[t], p[t] = (
                h[t].at[rows].set(new, mode="drop"),
                p[t].at[rows].add(-LEARNING_RATE * g / jnp.sqrt(new + EPSILON), mode="drop"),
            )
        for name, g in of_dense.items():
            h[name] += g * g
            p[name] -= LEARNING_RATE * g / jnp.sqrt(h[name] + EPSILON)
        return p, h, losses

    params = {name: jnp.array(a) for name, a in (data.tables | data.dense).items()}
    carry = [params, {name: jnp.zeros_like(a) for name, a in params.items()}]

    def step(feed: Any) -> np.ndarray:
        ids, b = feed
        groups = {}
        for t in ids:
            rows, slot = np.unique(ids[t], return_inverse=True)  # NumPy's sort is far quicker than XLA's on a CPU
            groups[t] = np.pad(rows, (0, most[t] - len(rows)), constant_values=len(data.tables[t])), slot
        *carry[:], losses = train(*carry, b, groups)
        return np.asarray(losses)

    return step, [({t: joined(batch, t) for t in data.tables}, jax.device_put(batch) | graph) for batch in data.batches]
