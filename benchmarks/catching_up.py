"""SGD with momentum and weight decay on a million rows: the dense result, beside the lazy one and PyTorch's."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import graphc
from benchmarks.timing import cycle, fastest, table
from benchmarks.workloads import Workload
from graphc import nd, sym

WORKLOAD = Workload("bag", 1_000_000, 2048, 20, 64)
OPTIONS = {"learning_rate": 0.001, "momentum": 0.9, "wd": 0.01}
STEPS = 16

_TORCH = """
import sys, time, numpy as np, torch
given = np.load(sys.argv[1])
table, head = torch.nn.Parameter(torch.from_numpy(given["table"])), torch.from_numpy(given["head"])
optimizer = torch.optim.SGD([table], lr={learning_rate}, momentum={momentum}, weight_decay={wd}, fused=True)
seconds = []
for ids in torch.from_numpy(given["ids"]):
    start = time.perf_counter()
    optimizer.zero_grad()
    score = torch.nn.functional.embedding_bag(ids, table, mode="sum") @ head
    score.backward(score.detach().sigmoid() - ids[:, :1] % 2)
    optimizer.step()
    seconds.append(time.perf_counter() - start)
np.savez(sys.argv[2], table=table.detach().numpy(), seconds=np.median(seconds))
"""


def _bound(lazy: bool) -> Any:
    weight = sym.Variable("table", shape=(WORKLOAD.rows, WORKLOAD.width), init=graphc.init.Uniform(0.05))
    head = sym.Variable("head", shape=(WORKLOAD.width, 1), init=graphc.init.Uniform(0.1), grad_req="null")
    net = sym.LogisticRegressionOutput(sym.dot(weight[sym.Variable("ids")].sum(axis=1), head), sym.Variable("label"))
    optimizer = graphc.optimizer.SGD(lazy_update=lazy, **OPTIONS)
    return net.simple_bind(optimizer=optimizer, fallback="error", **WORKLOAD.shapes())


def _against_torch(python: str) -> tuple[float, float]:
    """PyTorch's seconds for a step, and the largest difference between its weights and ours after some steps."""
    exe, ids = _bound(lazy=False), WORKLOAD.ids(STEPS)
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "given.npz"), Path(folder, "result.npz")
        np.savez(given, ids=ids, table=exe.arg_dict["table"].asnumpy(), head=exe.arg_dict["head"].asnumpy())
        subprocess.run([python, "-c", _TORCH.format(**OPTIONS), given, result], check=True)
        for batch in ids:
            exe.step(ids=batch, label=nd.array(batch[:, :1] % 2))
        with np.load(result) as theirs:
            return float(theirs["seconds"]), float(abs(theirs["table"] - exe.arg_dict["table"].asnumpy()).max())


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", metavar="PYTHON", help="a Python that has PyTorch")
    torch_python = parser.parse_args(argv).torch
    feeds = WORKLOAD.feeds()
    exact, lazy = fastest(*(cycle(_bound(lazy).step, feeds) for lazy in (False, True)), seconds=0.2)
    rows = [("graphc, the dense result", exact), ("graphc, `lazy_update=True`", lazy)]
    if torch_python:
        seconds, gap = _against_torch(torch_python)
        rows.append((f"PyTorch's dense SGD (weights within {gap:.0e} after {STEPS} steps)", seconds))
    table(["Update", "ms per step", "Against the first"], [(n, f"{s * 1e3:.2f}", f"{s / exact:.2f}") for n, s in rows])


if __name__ == "__main__":
    main(None)
