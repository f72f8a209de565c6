"""Keyed tables: their steps against plain tables', their memory, an endless stream of keys, and saving the changes."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import graphc
from benchmarks.timing import cycle, fastest, table
from benchmarks.workloads import WORKLOADS, Workload
from graphc import sym

WIDTH, BATCH = 16, 4096
ROW_BYTES = 2 * 4 * WIDTH  # a row and its AdaGrad state
SCATTER = 0x1E3779B97F4A7C15  # an odd factor, which makes distinct ids distinct keys


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def bound(work: Workload, keyed: bool) -> Any:
    symbol = work.symbol()
    if keyed:
        symbol = symbol(v=sym.KeyedTable("v", work.width, init=graphc.init.Uniform(0.05)))
    return symbol.simple_bind(optimizer=work.new_optimizer(), fallback="error", **work.shapes())


def steps(work: Workload) -> list[str]:
    batches = [{name: batch[name] for name in work.shapes()} for batch in work.batches(64)]

    def with_keys(factor: int) -> Any:
        return cycle(bound(work, True).step, [batch | {"ids": batch["ids"] * factor} for batch in batches])

    growing, numbers = bound(work, True), itertools.count(1)
    unseen = np.arange(work.batch * work.fields).reshape(work.batch, -1)[::2]

    def half_new(ids: np.ndarray, **rest: np.ndarray) -> None:
        np.subtract(unseen, next(numbers) * ids.size, out=ids[::2])
        growing.step(ids=ids, **rest)

    calls = [cycle(bound(work, False).step, batches), with_keys(SCATTER), with_keys(1), with_keys(2**32)]
    plain, *others = fastest(*calls, cycle(half_new, [batch | {"ids": batch["ids"].copy()} for batch in batches]))
    return [f"{plain * 1e3:.2f} ms", *(f"{seconds / plain:.2f}x" for seconds in others)]


def new_module(max_rows: int | None = None, items: Any = None) -> Any:
    rows = (sym.KeyedTable("items", WIDTH, max_rows=max_rows) if items is None else items)[sym.Variable("data")]
    module = graphc.mod.Module(sym.LinearRegressionOutput(rows.sum(axis=1, keepdims=True), name="fit"))
    module.bind([("data", (BATCH,))], [("fit_label", (BATCH, 1))])
    module.init_params()
    module.init_optimizer(optimizer="adagrad")
    return module


def train(module: Any, ids: range, factor: int = SCATTER) -> None:
    step = module.executor.step
    for start in range(0, len(ids), BATCH):
        part = ids[start : start + BATCH]
        step(data=np.arange(part.start, part.stop, part.step) * factor, fit_label=np.ones((len(part), 1), "float32"))


def memory(rows: int) -> list[str]:
    module = new_module()
    train(module, range(BATCH))
    before = resident()
    train(module, range(rows))
    used, allowed = resident() - before, rows * (1.25 * ROW_BYTES + 32)
    return [f"{rows:,}", *(f"{n / 1e6:.0f} MB" for n in (rows * ROW_BYTES, used, allowed))]


def stream(max_rows: int) -> list[list[str]]:
    module, lines = new_module(max_rows), []
    for turn in range(10):
        start = time.perf_counter()
        train(module, range(turn * max_rows, (turn + 1) * max_rows))
        each = (time.perf_counter() - start) * BATCH / max_rows
        lines.append([f"{(turn + 1) * max_rows:,}", f"{resident() / 1e6:.0f} MB", f"{each * 1e3:.2f} ms"])
    return [lines[k] for k in (1, 4, 9)]


def checkpoints(rows: int, kind: str) -> list[str]:
    """Of a keyed table, or of a plain one of that storage type."""
    items = None if kind == "keyed" else sym.Variable("items", shape=(rows, WIDTH), stype=kind, init="uniform")
    module, factor, samples = new_module(items=items), SCATTER if kind == "keyed" else 1, []
    train(module, range(rows), factor)
    with tempfile.TemporaryDirectory() as folder:

        def saved(epoch: int, since: int | None) -> tuple[int, float]:
            start = time.perf_counter()
            module.save_checkpoint(Path(folder, "m"), epoch, True, since=since)
            seconds = time.perf_counter() - start
            return sum(path.stat().st_size for path in Path(folder).glob(f"m-{epoch:04d}.*")), seconds

        for _ in range(3):
            full = saved(0, None)
            train(module, range(0, rows, 100), factor)
            samples.append((*full, *saved(1, 0)))
    size, seconds, part_size, part_seconds = map(statistics.median, zip(*samples, strict=True))
    shares = part_size / size, part_seconds / seconds
    return [kind, f"{size / 1e6:.1f} MB", f"{seconds * 1e3:.0f} ms", *(f"{share:.1%}" for share in shares)]


def alone(function: Any, *arguments: Any) -> Any:
    """In a fresh process, whose memory holds nothing from the other measurements."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="every table's height is in proportion to this")
    rows = parser.parse_args().rows
    works = {n: replace(WORKLOADS[n], rows=WORKLOADS[n].rows * rows // 1_000_000) for n in ("bag", "deep")}
    header = ["Step", "Plain", "Random keys", "Small keys", "Multiples of 2^32", "Half of the keys new"]
    table(header, ([name, *alone(steps, work)] for name, work in works.items()))
    table(["Rows", "Rows and states", "Memory", "Target"], (alone(memory, n) for n in (rows, 10 * rows)))
    table([f"New keys, with max_rows={rows:,}", "Memory", "Step"], alone(stream, rows))
    header = [f"Checkpoint of {rows:,} rows", "Full", "Time", "Bytes after 1% changed", "Time after 1% changed"]
    table(header, (alone(checkpoints, rows, kind) for kind in ("keyed", "row_sparse", "default")))


if __name__ == "__main__":
    main()
