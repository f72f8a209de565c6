"""PyTorch, eager or compiled, with the row-sparse update by hand, which beats its sparse gradients."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.timing import Training
from benchmarks.peers.zoo.data import Data
from benchmarks.peers.zoo.models import EPSILON, LEARNING_RATE, Named


class SymmetricProduct(torch.autograd.Function):
    """Saves transposing the graph in every backward pass."""

    @staticmethod
    def forward(ctx: Any, graph: Any, h: Any) -> Any:
        ctx.graph = graph
        return graph @ h

    @staticmethod
    def backward(ctx: Any, g: Any) -> tuple[None, Any]:
        return None, ctx.graph @ g


x = SimpleNamespace(
    relu=torch.relu,
    tanh=torch.tanh,
    sigmoid=torch.sigmoid,
    softplus=F.softplus,
    softmax=lambda a: a.softmax(-1),
    log_softmax=lambda a: a.log_softmax(-1),
    logsumexp=lambda a: a.logsumexp(-1),
    standardize=lambda a: F.layer_norm(a, a.shape[-1:]),
    pick=lambda a, at: a.gather(1, at[:, None])[:, 0],
    broadcast_like=lambda a, like: a.expand_as(like),
    spmm=SymmetricProduct.apply,
    sum=lambda a, axis, keepdims=False: a.sum(axis, keepdim=keepdims),
    concat=torch.cat,
    reshape=torch.reshape,
    permute=torch.permute,
    causal=lambda n: torch.full((n, n), -1e9).triu(1),
)


def update_rows(table: Any, history: Any, rows: Any, g: Any) -> None:
    new = history[rows] + g * g
    history[rows] = new
    table[rows] = table[rows] - LEARNING_RATE * g * (new + EPSILON).rsqrt()


def update_dense(params: Any, histories: Any, grads: Any) -> None:
    for p, h, g in zip(params, histories, grads, strict=True):
        p.addcdiv_(g, (h.addcmul_(g, g) + EPSILON).sqrt_(), value=-LEARNING_RATE)


def prepare_compiled(data: Data) -> Training:
    return prepare(data, torch.compile)


def prepare(data: Data, wrap: Callable[..., Any] = lambda function, **_: function) -> Training:
    m = data.model
    loss, rows_step, dense_step = (
        wrap(lambda e, p, b: m.loss(x, e, p, b)),
        wrap(update_rows, dynamic=True),
        wrap(update_dense),
    )
    tables = {name: torch.from_numpy(a) for name, a in data.tables.items()}
    p = {name: torch.from_numpy(a).requires_grad_() for name, a in data.dense.items()}
    h = {name: torch.zeros_like(a) for name, a in (tables | p).items()}
    readers = {t: m.readers(t) for t in tables}
    graph = (
        {"graph": torch.sparse_csr_tensor(data.graph.indptr, data.graph.indices, data.graph.data, data.graph.shape)}
        if m.graph
        else {}
    )

    def step(b: Named) -> Any:
        e = {name: F.embedding(b[name], tables[table]).requires_grad_() for name, (table, _) in m.lookups.items()}
        losses = loss(e, p, b)
        grads = torch.autograd.grad(losses.sum(), [*e.values(), *p.values()])
        of_rows = dict(zip(e, grads, strict=False))
        with torch.no_grad():
            for t, table in tables.items():
                rows, slot = torch.unique(torch.cat([b[name].view(-1) for name in readers[t]]), return_inverse=True)
                parts = [of_rows[name].reshape(-1, table.shape[1]) for name in readers[t]]
                g = torch.zeros(len(rows), table.shape[1]).index_add_(
                    0, slot, torch.cat(parts) if parts[1:] else parts[0]
                )
                rows_step(table, h[t], rows, g)
            if p:
                dense_step([a.detach() for a in p.values()], [h[name] for name in p], grads[len(e) :])
        return losses.detach().numpy()

    return step, [{name: torch.from_numpy(a) for name, a in batch.items()} | graph for batch in data.batches]
