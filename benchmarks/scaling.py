"""An estimate of the speed-up of a step on 32 cores, from the time of each of its tasks on one.

A wave takes as long as its work shared evenly, or as its longest piece that cannot be split, and a barrier. The copy of
the feed stays serial. It assumes that memory keeps up, and so is an upper bound.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks.peers.zoo import data, with_graphc
from benchmarks.peers.zoo.models import MODELS
from benchmarks.timing import cycle, fastest, restart_on_one_thread, table
from benchmarks.workloads import WORKLOADS
from graphc.runtime.codegen.analysis import run_starts
from graphc.runtime.ir.expr import hint
from graphc.runtime.ir.loops import Kernel, Product, Routine, Task, Tiled
from graphc.runtime.routines.rounds import SHORTEST_CHUNK

CORES = 32
_BARRIER, _SHORTEST_PART = 2e-6, 4e-6


def _pieces(task: Task, ids: np.ndarray) -> float:
    """How many times the task's longest piece goes into all its work."""
    if isinstance(task, Tiled):
        return hint(task.examples) / hint(task.partition)
    if isinstance(task, Routine):
        return max(1, hint(task.sizes[0]) // SHORTEST_CHUNK)
    if not isinstance(task, Kernel):
        return -(-hint(task.m) // (96 if isinstance(task, Product) else 64)) * -(-hint(task.n) // 64)
    if run_starts(task) is not None and hint(task.row.value.extent) > len(ids):  # a row for each distinct id
        counts = np.unique(ids, return_counts=True)[1]
        return (ids.size + 4 * len(counts)) / counts.max()
    return hint(task.row.value.extent)


def _row(name: str, exe: Any, feeds: list[dict[str, Any]], ids: np.ndarray) -> tuple[str, ...]:
    [step] = fastest(cycle(exe.step, feeds))
    [outside] = fastest(cycle(lambda **feed: exe._feeder.copy(feed), feeds))
    profile, waves = exe.profile(**feeds[0]), defaultdict(list)
    for timing, task in zip(profile, exe._function.main.program.tasks(), strict=True):
        seconds = timing.seconds * (step - outside) / sum(t.seconds for t in profile)
        waves[timing.wave].append((seconds, max(seconds / _pieces(task, ids), min(seconds, _SHORTEST_PART))))
    shared = sum(max(sum(s for s, _ in tasks) / CORES, *(p for _, p in tasks)) + _BARRIER for tasks in waves.values())
    return name, f"{step * 1e3:.2f}", f"{outside * 1e3:.3f}", f"{shared * 1e3:.3f}", f"{step / (outside + shared):.1f}"


def main() -> None:
    rows = [_row(name, (w := WORKLOADS[name]).bind(), w.feeds(), w.ids(1)[0]) for name in ("fm", "bag")]
    made = data.make(MODELS["dlrm"])
    rows.append(_row("dlrm", *with_graphc.bind(made), made.batches[0]["fields"]))
    table(["Model", "One thread, ms", "Feed, ms", f"Waves on {CORES} cores, ms", "Estimated speed-up"], rows)


if __name__ == "__main__":
    restart_on_one_thread()
    main()
