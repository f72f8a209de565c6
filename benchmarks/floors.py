"""Each workload's step beside its floor: the bytes that must move and the arithmetic, at this machine's speeds."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import cycle, environment, fastest, table
from benchmarks.workloads import WORKLOADS, Workload
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers
from graphc.runtime.process import settings

LINE = 64
_AHEAD = 48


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
    one_thread = environment(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    seconds = float(subprocess.check_output([sys.executable, "-c", script], env=one_thread))
    return settings.threads() * 2 * 1536**3 / seconds


def touched_lines(w: Workload) -> list[np.ndarray]:
    """For each batch, its distinct cache lines in the weights and states, numbered as if they lay end to end."""
    widths = {"linear": [1], "fm": [1, w.width]}.get(w.model, [w.width])
    widths += {"adagrad": widths, "adam": 2 * widths, "groupadagrad": [1]}[w.optimizer]
    firsts = np.cumsum([0, *(w.rows * 4 * n // LINE + 1 for n in widths)])

    def lines(ids: np.ndarray, width: int) -> np.ndarray:
        return (np.unique(ids * 4 * width // LINE)[:, None] + np.arange(max(1, 4 * width // LINE))).ravel()

    return [np.concatenate([firsts[k] + lines(ids, n) for k, n in enumerate(widths)]) for ids in w.ids(64)]


def bytes_moved(w: Workload, batches: list[np.ndarray]) -> float:
    """The batch is read, and each touched line is read once and written once."""
    return w.batch * w.fields * (12 if "x" in w.shapes() else 8) + 2 * LINE * sum(map(len, batches)) / len(batches)


def _touch(memory: int, listed: int, count: int) -> int:
    lines = native.array(listed, count, np.int32)
    for k in range(count):
        native.prefetch(memory + LINE * np.int64(lines[min(k + _AHEAD, count - 1)]))
        native.array(memory + LINE * np.int64(lines[k]), 1, np.int32)[0] += 1
    return 0


def touching(batches: list[np.ndarray]) -> Callable[[], object]:
    """A call that only adds 1 to each line of each batch, where it lies, with prefetch and on all threads."""
    memory = buffers.allocate([1 + max(lines.max() for lines in batches), LINE], np.uint8)
    shares = zip(*(np.array_split(lines, settings.threads()) for lines in batches), strict=True)
    parts, touch = [np.concatenate(share).astype(np.int32) for share in shares], native.function(_touch, 3)

    def call() -> object:
        with ThreadPoolExecutor(len(parts)) as pool:
            return list(pool.map(lambda part: touch(buffers.address(memory), buffers.address(part), len(part)), parts))

    return call


def operations(w: Workload) -> float:
    """Of the dense layers: one product forward and two backward."""
    return 6 * w.batch * ((w.fields * w.width + 13) * 256 + 256 * 128 + 128) if w.model == "deep" else 0


def main() -> None:
    speed, flops = bandwidth(), peak()
    print(f"Measured: {speed / 1e9:.1f} GB/s, {flops / 1e9:.0f} GFLOP/s.\n")
    rows = []
    for name, w in WORKLOADS.items():
        batches = touched_lines(w)
        step, touch = fastest(cycle(w.bind().step, w.feeds()), touching(batches), seconds=0.2)
        moved, arithmetic = bytes_moved(w, batches), operations(w) / flops
        floor, at_random = moved / speed + arithmetic, touch / len(batches) + arithmetic
        figures = moved / 1e6, operations(w) / 1e6, step * 1e3, floor * 1e3, step / floor, at_random * 1e3
        formats = ".2f", ".0f", ".3f", ".3f", ".1f", ".3f"
        rows.append((f"`{name}`", *map(format, figures, formats), f"{step / at_random:.1f}"))
    header = [
        "Workload",
        "MB moved",
        "MFLOP",
        "Step, ms",
        "Floor, ms",
        "Step / floor",
        "In place, ms",
        "Step / in place",
    ]
    table(header, rows)


if __name__ == "__main__":
    main()
