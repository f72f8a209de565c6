"""PyTorch: sparse embedding gradients with Adagrad or SparseAdam."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.lookups.data import Data
from benchmarks.peers.timing import Training
from benchmarks.workloads import EPSILON, LEARNING_RATE


def head(h: Any, p: dict[str, Any]) -> Any:
    """The dense layers of `bag` or `deep`."""
    for name in ("fc256_weight", "fc128_weight"):
        if name in p:
            h = F.linear(h, p[name]).relu()
    return F.linear(h, p["head_weight"])


def tensors(data: Data) -> list[dict[str, Any]]:
    return [{name: torch.from_numpy(a) for name, a in batch.items()} for batch in data.batches]


def prepare(data: Data) -> Training:
    w = data.workload
    p = {n: torch.nn.Parameter(torch.from_numpy(a)) for n, a in data.weights.items()}
    opt = (
        torch.optim.SparseAdam(list(p.values()), lr=LEARNING_RATE)
        if w.model == "mf"
        else torch.optim.Adagrad(p.values(), lr=LEARNING_RATE, eps=EPSILON)
    )

    def score(b: dict[str, Any]) -> Any:
        if w.model == "bag":
            return head(F.embedding_bag(b["ids"], p["v"], mode="sum", sparse=True), p)
        if w.model != "linear":
            e = F.embedding(b["ids"], p["v"], sparse=True)
        if w.model == "mf":
            user, item = e.unbind(1)
            return (user * item).sum(1, keepdim=True)
        if w.model == "deep":
            return head(torch.cat([e.flatten(1), b["numbers"]], 1), p)
        s = F.embedding_bag(b["ids"], p["w"], mode="sum", sparse=True, per_sample_weights=b["values"])
        if w.model == "fm":
            e = e * b["values"][..., None]
            s = s + 0.5 * (e.sum(1).square() - e.square().sum(1)).sum(1, keepdim=True)
        return s

    def step(b: dict[str, Any]) -> Any:
        opt.zero_grad()
        s = score(b)
        out = s.detach() if w.model == "mf" else s.detach().sigmoid()
        s.backward(out - b["label"])
        opt.step()
        return out.numpy()

    return step, tensors(data)
