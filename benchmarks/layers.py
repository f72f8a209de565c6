"""`record`, `backward` and `Trainer.step` against the fused step, and on a tiny model against MXNet's Gluon.

MXNet runs this file too, where graphc is not installed. So the library is imported on use.
"""

from __future__ import annotations

import argparse
import dataclasses
import subprocess
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.peers import environments
from benchmarks.timing import cycle, environment, fastest, table
from benchmarks.workloads import WORKLOADS, Workload

TINY = Workload("bag", 1000, 32, 4, 8)


def training_step(workload: Workload, library: str = "graphc") -> Callable[..., Any]:
    """The workload's model as blocks, and one step of it."""
    lib = import_module(library)
    gluon, nn = lib.gluon, lib.gluon.nn

    class Model(gluon.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            self.table = nn.Embedding(workload.rows, workload.width, sparse_grad=True)
            self.top = nn.HybridSequential()
            for hidden in (256, 128) if workload.model == "deep" else ():
                self.top.add(nn.Dense(hidden, "relu", use_bias=False))
            self.top.add(nn.Dense(1, use_bias=False))
            self.loss = gluon.loss.SigmoidBCELoss()

        def hybrid_forward(self, F: Any, ids: Any, label: Any, numbers: Any = None) -> Any:
            vectors = self.table(ids)
            features = vectors.sum(axis=1) if numbers is None else F.concat(vectors.flatten(), numbers, dim=1)
            return self.loss(self.top(features), label)

    model = Model()
    model.initialize(lib.init.Uniform(0.05))
    model.hybridize(static_alloc=True)
    trainer = gluon.Trainer(model.collect_params(), workload.new_optimizer(library))

    def step(ids: Any, label: Any, **more: Any) -> None:
        with lib.autograd.record():
            loss = model(ids, label, *more.values())
        loss.backward()
        trainer.step(1)
        if library == "mxnet":
            lib.nd.waitall()

    return step


def tiny_seconds(library: str) -> float:
    return fastest(cycle(training_step(TINY, library), [TINY.feed(batch, library) for batch in TINY.batches(16)]))[0]


def growth(steps: int) -> list[str]:
    """The memory that the process gains over so many steps of the tiny model, after as many to warm up."""
    from benchmarks.keyed import resident  # noqa: PLC0415 - it imports graphc

    step, sizes = cycle(training_step(TINY), TINY.feeds(16)), []
    for _ in range(2):
        for _ in range(steps):
            step()
        sizes.append(resident())
    return [f"{steps:,}", f"{(sizes[1] - sizes[0]) / 1e6:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.layers", description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="to see that it runs; the ratios are then all overhead")
    parser.add_argument("--mxnet", type=Path, default=environments.home("mxnet") / "bin/python")
    options, rows = parser.parse_args(), []
    for name in ("bag", "deep"):
        workload = dataclasses.replace(WORKLOADS[name], rows=100_000, batch=8) if options.small else WORKLOADS[name]
        feeds = workload.feeds()
        fused, blocks = fastest(cycle(workload.bind().step, feeds), cycle(training_step(workload), feeds))
        rows.append([name, f"{fused * 1e3:.3f}", f"{blocks * 1e3:.3f}", f"{blocks / fused:.2f}"])
    table(["Workload", "Fused step, ms", "Blocks, ms", "Ratio"], rows)

    rows = [["graphc", f"{tiny_seconds('graphc') * 1e3:.3f}"]]
    if options.mxnet.exists():
        code = "from benchmarks.layers import tiny_seconds; print(tiny_seconds('mxnet'))"
        output = subprocess.check_output([options.mxnet, "-c", code], cwd=Path(__file__).parents[1], env=environment())
        rows.append(["MXNet's Gluon, hybridized", f"{float(output.split()[-1]) * 1e3:.3f}"])
    else:
        print(f"MXNet is left out: there is no {options.mxnet}. `python -m benchmarks.peers` installs it.\n")
    table(["The tiny model", "ms"], rows)
    table(["Steps of a long loop", "Memory gained, MB"], [growth(200 if options.small else 20_000)])


if __name__ == "__main__":
    main()
