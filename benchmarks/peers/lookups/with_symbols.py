"""graphc and MXNet, which run the same symbols with row_sparse weights and gradients, and lazy updates."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.peers.lookups.data import Data
from benchmarks.peers.timing import Training


def _bind(library: str, data: Data, **options: Any) -> tuple[Any, list[dict[str, Any]]]:
    w, device = data.workload, import_module(library).cpu()
    exe = w.symbol(library).simple_bind(device, grad_req=dict.fromkeys(data.weights, "write"), **w.shapes(), **options)
    for name, value in data.weights.items():
        exe.arg_dict[name][:] = value
    return exe, [w.feed(batch, library) for batch in data.batches]


def prepare(data: Data) -> Training:
    """graphc, with the optimizer compiled into the step."""
    exe, feeds = _bind("graphc", data, optimizer=data.workload.new_optimizer())
    return lambda feed: exe.step(**feed)[0].asnumpy(), feeds


def _three_calls(library: str, data: Data) -> Training:
    """forward, backward, and then the optimizer on each gradient."""
    lib, (exe, feeds) = import_module(library), _bind(library, data)
    update = lib.optimizer.get_updater(data.workload.new_optimizer(library))

    def step(feed: dict[str, Any]) -> np.ndarray:
        exe.forward(is_train=True, **feed)
        exe.backward()
        for index, name in enumerate(data.weights):
            update(index, exe.grad_dict[name], exe.arg_dict[name])
        lib.nd.waitall()
        return exe.outputs[0].asnumpy()

    return step, feeds


prepare_unfused = partial(_three_calls, "graphc")
prepare_mxnet = partial(_three_calls, "mxnet")
