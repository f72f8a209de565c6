"""FBGEMM's table-batched embeddings, TorchRec's engine, whose backward pass and AdaGrad are fused by hand."""

from __future__ import annotations

from typing import Any

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, SplitTableBatchedEmbeddingBagsCodegen

from benchmarks.peers.lookups.data import Data
from benchmarks.peers.lookups.with_torch import head, tensors
from benchmarks.peers.timing import Training
from benchmarks.workloads import EPSILON, LEARNING_RATE


def prepare(data: Data) -> Training:
    w = data.workload
    table = SplitTableBatchedEmbeddingBagsCodegen(
        [(w.rows, w.width, EmbeddingLocation.HOST, ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD if w.optimizer == "groupadagrad" else EmbOptimType.EXACT_ADAGRAD,
        learning_rate=LEARNING_RATE,
        eps=EPSILON,
        stochastic_rounding=False,
    )
    table.split_embedding_weights()[0].copy_(torch.from_numpy(data.weights["v"]))
    p = {n: torch.nn.Parameter(torch.from_numpy(a)) for n, a in data.weights.items() if n != "v"}
    opt = torch.optim.Adagrad(p.values(), lr=LEARNING_RATE, eps=EPSILON, fused=True)
    offsets = torch.from_numpy(w.row_starts()) if w.model == "bag" else torch.arange(w.batch * w.fields + 1)

    def step(b: dict[str, Any]) -> Any:
        opt.zero_grad()
        e = table(b["ids"].view(-1), offsets)
        s = head(e if w.model == "bag" else torch.cat([e.view(w.batch, -1), b["numbers"]], 1), p)
        out = s.detach().sigmoid()
        s.backward(out - b["label"])
        opt.step()
        return out.numpy()

    return step, tensors(data)
