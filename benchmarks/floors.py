"""Each workload's step beside its floor: the bytes that must move and the arithmetic, at this machine's speeds."""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import cycle, fastest, table
from benchmarks.workloads import WORKLOADS, Workload
from graphc.runtime import buffers, settings

LINE = 64


def bandwidth() -> float:
    """Bytes read and written in a second, by all threads, updating memory far larger than the caches in place."""
    parts = np.array_split(buffers.allocate([1 << 28], np.float32), settings.threads())
    with ThreadPoolExecutor(len(parts)) as pool:
        [seconds] = fastest(lambda: list(pool.map(lambda part: np.add(part, 1, out=part), parts)))
    return 2 * sum(part.nbytes for part in parts) / seconds


def peak() -> float:
    """Floating-point operations in a second: the best that NumPy's BLAS does on one core, times the threads."""
    script = (
        "import numpy, timeit; a = numpy.ones((1536, 1536), 'f'); print(min(timeit.repeat(lambda: a @ a, number=1)))"
    )
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    seconds = float(subprocess.check_output([sys.executable, "-c", script], env=one_thread))
    return settings.threads() * 2 * 1536**3 / seconds


def _lines(ids: np.ndarray, row_bytes: int) -> float:
    """The distinct cache lines that a batch touches in a table, on average."""
    return float(np.mean([len(np.unique(batch * row_bytes // LINE)) for batch in ids])) * max(1, row_bytes // LINE)


def bytes_moved(w: Workload) -> float:
    """The batch is read, and each touched line of a weight or a state is read once and written once."""
    widths = {"linear": [1], "fm": [1, w.width]}.get(w.model, [w.width])
    states = {"adagrad": widths, "adam": 2 * widths, "groupadagrad": [1]}[w.optimizer]
    ids = w.ids(8)
    return w.batch * w.fields * (12 if "x" in w.shapes() else 8) + 2 * LINE * sum(
        _lines(ids, 4 * n) for n in widths + states
    )


def operations(w: Workload) -> float:
    """Of the dense layers: one product forward and two backward."""
    return 6 * w.batch * ((w.fields * w.width + 13) * 256 + 256 * 128 + 128) if w.model == "deep" else 0


def main() -> None:
    steps = {name: fastest(cycle(w.bind().step, w.feeds()), seconds=0.2)[0] for name, w in WORKLOADS.items()}
    speed, flops = bandwidth(), peak()
    print(f"Measured: {speed / 1e9:.1f} GB/s, {flops / 1e9:.0f} GFLOP/s.\n")
    rows = []
    for name, w in WORKLOADS.items():
        floor = bytes_moved(w) / speed + operations(w) / flops
        figures = (bytes_moved(w) / 1e6, operations(w) / 1e6, floor * 1e3, steps[name] * 1e3, steps[name] / floor)
        rows.append((f"`{name}`", *map(format, figures, (".2f", ".0f", ".3f", ".3f", ".1f"))))
    table(["Workload", "MB moved", "MFLOP", "Floor, ms", "Step, ms", "Step / floor"], rows)


if __name__ == "__main__":
    main()
