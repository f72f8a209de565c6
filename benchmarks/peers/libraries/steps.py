"""A training step in each system."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers.libraries.data import Batch, Loss

Step = Callable[[Batch], Any]  # trains on the batch, and returns the loss
MakeOptimizer = Callable[..., torch.optim.Optimizer]  # takes the optimizer's further options


def shipped(model: torch.nn.Module, loss_fn: Loss, make_optimizer: MakeOptimizer) -> Step:
    return _eager(model, loss_fn, make_optimizer())


def tuned(model: torch.nn.Module, loss_fn: Loss, make_optimizer: MakeOptimizer) -> Step:
    return _eager(model, loss_fn, make_optimizer(fused=True))


def compiled(model: torch.nn.Module, loss_fn: Loss, make_optimizer: MakeOptimizer) -> Step:
    return tuned(model, torch.compile(loss_fn), make_optimizer)


def with_graphc(model: torch.nn.Module, loss_fn: Loss, make_optimizer: MakeOptimizer) -> Step:
    from graphc.torch import compile_step

    return compile_step(model, loss_fn, make_optimizer())


def _eager(model: torch.nn.Module, loss_fn: Loss, optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: Batch) -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_fn(model, batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
