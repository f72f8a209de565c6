"""The timing loop, which is the same for every system. A step can take seconds, so it times steps and not passes."""

from __future__ import annotations

import functools
import math
import pkgutil
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peers.libraries.corpus import LEARNING_RATE, Model
from benchmarks.peers.libraries.data import Batch, Draw, Loss
from benchmarks.peers.libraries.steps import Step, shipped

_BATCHES = 32


def build(m: Model) -> tuple[torch.nn.Module, Loss, list[Batch]]:
    """The model in training mode, its loss and its batches, which are the same in every process."""
    builder = pkgutil.resolve_name(f"{__package__}.from_{m.library}:build")
    torch.manual_seed(0)
    np.random.seed(0)
    model, loss_fn, columns = builder(m.name, m.kind)
    drawn = (columns(Draw(seed, m.batch)) for seed in range(_BATCHES))
    return model.train(), loss_fn, [{key: value.contiguous() for key, value in batch.items()} for batch in drawn]


def optimizer(m: Model, model: torch.nn.Module, **options: Any) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, weight_decay=m.weight_decay, **options)


def measure(m: Model, prepare: Callable[..., Step]) -> dict[str, float]:
    """The figures of a `Result`. A step's time is the mean over three seconds, without the first third of the steps."""
    warnings.simplefilter("ignore")
    model, loss_fn, batches = build(m)
    figures: dict[str, float] = {}
    if prepare is shipped:
        # PyTorch's own count leaves out oneDNN's LSTM, and takes a sparse product for a dense one.
        with FlopCounterMode(display=False) as counter:
            loss_fn(model, batches[0]).backward()
        figures["operations"] = counter.get_total_flops()
    start = time.perf_counter()
    step = prepare(model, loss_fn, functools.partial(optimizer, m, model))
    float(step(batches[0]))
    figures["first_step_seconds"] = time.perf_counter() - start
    times: list[float] = []
    deadline = time.perf_counter() + 3
    while len(times) < 6 or time.perf_counter() < deadline:
        start = time.perf_counter()
        loss = float(step(batches[(len(times) + 1) % len(batches)]))
        times.append(time.perf_counter() - start)
        if math.isnan(loss):
            raise FloatingPointError("the loss is NaN")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return figures | {"ms": 1e3 * statistics.mean(times[len(times) // 3 :]), "peak_mb": peak}
