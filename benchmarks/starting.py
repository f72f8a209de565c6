"""From `simple_bind` to the end of the first step in a new process, with this graphc and, if given, another checkout.

The times include the drawing of the first weights, which is most of them for a model with a large table.
Each process first writes and frees a gigabyte. A virtual machine hands idle memory back to its host, and whichever
process then happens to get those pages takes several times as long.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers.zoo.models import MODELS
from benchmarks.timing import environment, table

TABLES = "50 tables"
# Each checkout runs this on its own copy of the benchmarks.
START = """
import sys, time
import numpy as np
import graphc
from benchmarks import binding
from benchmarks.peers.zoo import models, with_graphc

if sys.argv[2] == "unplanned":
    from graphc.passes import plan_cache
    plan_cache.remembered = lambda nodes, facts, make: make()
if model := models.MODELS.get(sys.argv[1]):
    net, options, shapes = with_graphc.symbol(model), with_graphc.binding(model), model.shapes()
else:
    net, shapes = binding._tables(50)[0], {"data": (4, 50)}
    options = {"optimizer": graphc.optimizer.AdaGrad(), **shapes}
np.ones(1 << 30, "uint8")
start = time.perf_counter()
exe = net.simple_bind(**options)
if model and model.graph:
    exe.arg_dict["graph"][:] = graphc.nd.sparse.zeros("csr", (model.graph[0],) * 2)
exe.step(**{name: np.zeros(shape, exe.arg_dict[name].dtype) for name, shape in shapes.items()})
print(time.perf_counter() - start)
"""


def _seconds(checkout: Path, name: str, mode: str, cache: str) -> float:
    variables = environment(PYTHONPATH=str(checkout), GRAPHC_CACHE_DIR=cache, PYTHONPYCACHEPREFIX=cache)
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # a module that is imported late must not be timed while it compiles
    return float(subprocess.check_output([sys.executable, "-c", START, name, mode], cwd=checkout, env=variables))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.starting", description=__doc__)
    parser.add_argument("against", type=Path, nargs="?", help="another checkout, such as one of version 0.2.0")
    parser.add_argument("--models", nargs="+", default=[TABLES, *MODELS])
    parser.add_argument("--rounds", type=int, default=3)
    options, here, rows = parser.parse_args(), Path(__file__).parents[1], []
    ways = [(here, "planned"), (here, "unplanned"), *([(options.against.resolve(), "")] if options.against else [])]
    with tempfile.TemporaryDirectory() as cache:
        for name in options.models:
            rounds = [[_seconds(path, name, mode, cache) for path, mode in ways] for _ in range(1 + options.rounds)]
            times = [statistics.median(sample) for sample in zip(*rounds[1:], strict=True)]  # the first fills the cache
            ratios = [f"{other / ours:.1f}" for other in times[2:] for ours in times[:2]]
            rows.append([name, *(f"{seconds:.2f}" for seconds in times), *ratios])
    others = ["The other, s", "Other / met before", "Other / no plan"] if options.against else []
    table(["Model", "Met before, s", "Kernels and no plan, s", *others], rows)


if __name__ == "__main__":
    main()
