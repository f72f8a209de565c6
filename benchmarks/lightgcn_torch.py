"""The model of `examples/lightgcn.py` in PyTorch. `lightgcn.py` runs this in a Python that needs no graphc."""

import sys
import time
from typing import Any

import numpy as np
import torch


class Spread(torch.autograd.Function):
    """The graph is symmetric, so the gradient needs no transpose, which PyTorch would make in every step."""

    @staticmethod
    def forward(context: Any, graph: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        context.graph = graph
        return graph @ x

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, context.graph @ grad


def main() -> None:
    given = dict(np.load(sys.argv[1]))
    users, items, width, layers, batch, epochs, threads = given["sizes"].tolist()
    rate, penalty = given["rates"].tolist()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    start = time.perf_counter()
    parts = (torch.from_numpy(given[name]) for name in ("indptr", "indices", "data"))
    graph = torch.sparse_csr_tensor(*parts, (users + items, users + items), check_invariants=False)
    user, item = (torch.from_numpy(given[name]).long() for name in ("user", "item"))
    table = torch.nn.Parameter(0.1 * torch.randn(users + items, width))
    optimizer = torch.optim.Adam([table], lr=rate, fused=True)

    def smoothed() -> torch.Tensor:
        total = layer = table
        for _ in range(layers):
            layer = Spread.apply(graph, layer)
            total = total + layer
        return total / (layers + 1)

    for _ in range(epochs):
        for rows in torch.randperm(len(user)).split(batch):
            nodes = torch.cat([user[rows], users + item[rows], users + torch.randint(items, rows.shape)])
            own, chosen, other = smoothed().index_select(0, nodes).chunk(3)
            ranking = torch.nn.functional.softplus((own * (other - chosen)).sum(1)).mean()
            optimizer.zero_grad()
            (ranking + penalty / 2 * table.index_select(0, nodes).square().sum() / len(rows)).backward()
            optimizer.step()
    vectors = smoothed().detach().numpy()
    np.savez(sys.argv[2], vectors=vectors, seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main()
