"""JAX under jit, with the row-sparse update written out by hand, since grad alone is dense."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.lookups.data import Data
from benchmarks.peers.timing import Training
from benchmarks.workloads import EPSILON, LEARNING_RATE


def prepare(data: Data) -> Training:
    w = data.workload
    rowwise = w.optimizer == "groupadagrad"
    tables = [n for n in data.weights if n in ("w", "v")]

    def score(p: dict[str, Any], b: dict[str, Any]) -> Any:
        if w.model == "mf":
            return (p["v"][:, 0] * p["v"][:, 1]).sum(1, keepdims=True)
        if w.model == "bag":
            return p["v"].sum(1) @ p["head_weight"].T
        if w.model == "deep":
            h = jnp.concatenate([p["v"].reshape(w.batch, -1), b["numbers"]], 1)
            return jax.nn.relu(jax.nn.relu(h @ p["fc256_weight"].T) @ p["fc128_weight"].T) @ p["head_weight"].T
        x = b["values"][..., None]
        s = (p["w"] * x).sum(1)
        if w.model == "fm":
            e = p["v"] * x
            s += 0.5 * (e.sum(1) ** 2 - (e**2).sum(1)).sum(1, keepdims=True)
        return s

    def update(g: Any, state: Any, t: Any) -> tuple[Any, tuple[Any, ...]]:
        if w.model != "mf":
            h = state[0] + ((g * g).mean(1, keepdims=True) if rowwise else g * g)
            return -LEARNING_RATE * g / jnp.sqrt(h + EPSILON), (h,)
        m, v = 0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g * g
        return -LEARNING_RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (jnp.sqrt(v) + 1e-8), (m, v)

    @partial(jax.jit, donate_argnums=(0, 1))
    def train(p: Any, states: Any, t: Any, b: Any, rows: Any, slot: Any) -> tuple[Any, ...]:
        s, pull = jax.vjp(lambda q: score(q, b), {n: a[b["ids"]] if n in tables else a for n, a in p.items()})
        out = s if w.model == "mf" else jax.nn.sigmoid(s)
        for n, g in pull(out - b["label"])[0].items():
            if n in tables:
                g = jax.ops.segment_sum(g.reshape(len(slot), -1), slot, len(rows))
                delta, new = update(g, [a[rows] for a in states[n]], t)
                p[n] = p[n].at[rows].add(delta, mode="drop")
                states[n] = tuple(a.at[rows].set(x, mode="drop") for a, x in zip(states[n], new, strict=True))
            else:
                delta, states[n] = update(g, states[n], t)
                p[n] += delta
        return p, states, t + 1, out

    params = {n: jnp.array(a) for n, a in data.weights.items()}
    moments = 2 if w.model == "mf" else 1
    carry = [
        params,
        {n: tuple(jnp.zeros_like(a[:, :1] if rowwise else a) for _ in range(moments)) for n, a in params.items()},
        jnp.float32(1),
    ]
    most = max(len(np.unique(b["ids"])) for b in data.batches)

    def step(feed: Any) -> np.ndarray:
        ids, b = feed
        rows, slot = np.unique(ids, return_inverse=True)  # NumPy's sort is far quicker than XLA's on a CPU
        *carry[:], out = train(*carry, b, np.pad(rows, (0, most - len(rows)), constant_values=w.rows), slot)
        return np.asarray(out)

    return step, [(b["ids"].ravel().astype(np.int32), jax.device_put(b)) for b in data.batches]
