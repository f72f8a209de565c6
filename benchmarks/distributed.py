"""Steps on several MPI ranks of this machine: memory, bytes sent and time, and what 64 machines would cost."""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import graphc
from benchmarks.timing import table
from benchmarks.workloads import WORKLOADS, Workload

FIELDS = {f"{n} tables": Workload("fields", 2_600_000, 1024, 26, 16, tables=n) for n in (1, 26)}
NAMES, RANKS = ("fm", "bag"), (1, 2, 4)
BATCHES, PASSES = 16, 9
MACHINES, TABLE_BYTES = 64, 10e12
LINK_BYTES_PER_SECOND, MESSAGE_SECONDS = 12.5e9, 2e-6  # assumed: 100 Gbit/s, and the cost of one message


def workload(name: str, scale: float, growth: int, shrink: int) -> Workload:
    """With `growth`, the table is larger and the ids stay the same. With `shrink`, the batch is smaller."""
    work = (WORKLOADS | FIELDS)[name]
    rows, batch = int(work.rows * scale), max(4, int(work.batch * min(1, 10 * scale)))
    return replace(work, rows=rows * growth, drawn=rows, batch=batch // shrink)


class Counting:
    """A communicator that counts the calls of its methods."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.calls = comm, Counter[str]()

    def __getattr__(self, name: str) -> Any:
        self.calls[name] += 1
        return getattr(self.comm, name)


def exchanges(exe: Any, feed: dict[str, Any]) -> dict[str, float]:
    """The exchanges in one step, and the calls to MPI that they take."""
    team = exe._function.team
    meetings, counting = team.meetings, Counting(team.comm)
    team.comm = counting
    exe.step(**feed)
    team.comm = counting.comm
    return {"exchanges": team.meetings - meetings, "calls": counting.calls.total()}


def resident() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(work: Workload, comm: Any) -> dict[str, float]:
    """One rank's figures. Each rank takes full batches of its own."""
    rank, ranks = (comm.rank, comm.size) if comm else (0, 1)
    feeds = work.feeds(BATCHES * ranks)[rank::ranks]
    distinct = np.mean([len(np.unique(ids)) for ids in work.ids(BATCHES * ranks)[rank::ranks]])
    optimizer = graphc.optimizer.create(work.optimizer, learning_rate=0.01)
    exe = work.symbol().simple_bind(optimizer=optimizer, fallback="error", comm=comm, **work.shapes())
    team, passes = exe._function.team if comm else None, []
    for _ in range(1 + PASSES):
        start = np.array([time.perf_counter(), team.seconds if team else 0, team.sent if team else 0])
        for feed in feeds:
            exe.step(**feed)
        passes.append(([time.perf_counter(), team.seconds if team else 0, team.sent if team else 0] - start) / BATCHES)
    seconds, exchange, sent = sorted(passes[1:], key=lambda figures: figures[0])[PASSES // 2]
    tables = [array for array in exe.arg_dict.values() if array.stype == "row_sparse"]
    row = 4 * sum(array.shape[1] for array in tables)
    share = (1 + len(optimizer.states)) * 4 * sum(array.size for array in tables)
    return {"seconds": seconds, "exchange": exchange, "sent": sent, "distinct": float(distinct), "row": row,
            "share": share, "resident": resident(), **(exchanges(exe, feeds[0]) if comm else {})}  # fmt: skip


def job(ranks: int, name: str, scale: float, growth: int = 1, shrink: int = 1) -> dict[str, float]:
    """The mean figures of a job's single-threaded ranks. With 0 ranks, those of one process without MPI."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = [shutil.which("mpiexec", path=path) or "mpiexec", "-n", str(ranks)] if ranks else []
    task = json.dumps([bool(ranks), name, scale, growth, shrink])
    done = subprocess.run(
        [*launcher, sys.executable, "-m", "benchmarks.distributed", "--task", task],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "GRAPHC_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        timeout=900,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def run_task(with_mpi: bool, *sizes: Any) -> None:
    if not with_mpi:
        print(json.dumps(measure(workload(*sizes), None)))
        return
    from mpi4py import MPI

    if found := MPI.COMM_WORLD.gather(measure(workload(*sizes), MPI.COMM_WORLD)):
        print(json.dumps({key: statistics.mean(rank[key] for rank in found) for key in found[0]}))


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.2f}" if count < 1e7 else f"{count / 1e6:,.0f}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f}"


def estimate(name: str, two: dict[str, float]) -> list[str]:
    """Each machine takes a full batch, and computes and copies as one of two ranks does here."""
    sent = two["distinct"] * (8 + 2 * two["row"]) * (MACHINES - 1) / MACHINES
    rounds = 10  # all-to-alls and allreduces in a step, at most, each counted as a message to every other machine
    network = sent / LINK_BYTES_PER_SECOND + rounds * (MACHINES - 1) * MESSAGE_SECONDS
    sizes = f"{TABLE_BYTES / two['row'] / 1e9:,.0f} billion", f"{2 * TABLE_BYTES / MACHINES / 1e9:,.0f}"
    return [name, *sizes, megabytes(sent), *map(milliseconds, (two["seconds"], network, two["seconds"] + network))]


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the tables' heights, for a quick run")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.task:
        run_task(*json.loads(options.task))
        return
    found = {(name, ranks): job(ranks, name, options.scale) for name in NAMES for ranks in (0, *RANKS)}
    cores = os.cpu_count() or 1

    def times(name: str, ranks: int) -> list[str]:
        figures = found[name, ranks]
        parts = figures["seconds"], figures["seconds"] - figures["exchange"], figures["exchange"]
        if ranks > cores:
            return [f"more ranks than the {cores} cores", *"---"]
        return [*map(milliseconds, parts), ratio(name, ranks)]

    def ratio(name: str, ranks: int) -> str:
        return f"{found[name, ranks]['seconds'] / found[name, 0]['seconds']:.2f}"

    print("The time of a step, over that of one process without MPI:\n")
    table(
        ["workload", "one rank", "two ranks, each with a full batch"],
        ([name, ratio(name, 1), ratio(name, 2)] for name in NAMES),
    )
    print("A step of two ranks, with 26 ids in each example:\n")
    fields = ((work.tables, job(2, name, options.scale)) for name, work in FIELDS.items())
    table(
        ["tables", "exchanges", "calls to MPI", "ms a step"],
        ([count, f"{f['exchanges']:g}", f"{f['calls']:g}", milliseconds(f["seconds"])] for count, f in fields),
    )
    print("Each single-threaded rank takes a full batch. Exchange includes routing the ids, and waiting.\n")
    table(
        ["workload", "ranks", "peak MB", "tables and states, MB", "other MB", "MB sent", "ms a step", "computing",
         "exchange", "× one process"],
        ([name, ranks or "no MPI", *map(megabytes, (f["resident"], f["share"], f["resident"] - f["share"], f["sent"])),
          *times(name, ranks)] for (name, ranks), f in found.items()),
    )  # fmt: skip
    print("Bytes that one of two ranks sends in a step:\n")
    rows = []
    for name in NAMES:
        for growth, shrink in ((1, 1), (2, 1), (1, 4)):
            figures = found[name, 2] if growth == shrink else job(2, name, options.scale, growth, shrink)
            work = workload(name, options.scale, growth, shrink)
            counts = work.rows, work.batch, figures["distinct"], figures["sent"], figures["sent"] / figures["distinct"]
            rows.append([name, *(f"{count:,.0f}" for count in counts)])
    table(["workload", "table rows", "batch", "distinct ids", "bytes sent", "for each distinct id"], rows)
    print(
        f"**An estimate, not a measurement:** {MACHINES} machines and a {TABLE_BYTES / 1e12:.0f} TB table. Each takes "
        f"a full batch in the time of one of two ranks above, and adds the network's time, assuming "
        f"{LINK_BYTES_PER_SECOND * 8 / 1e9:.0f} Gbit/s and {MESSAGE_SECONDS * 1e6:.0f} µs for each message.\n"
    )
    table(
        [
            "workload",
            "table rows",
            "GB a machine, with AdaGrad",
            "MB sent",
            "ms as above",
            "ms of network",
            "ms a step",
        ],
        (estimate(name, found[name, 2]) for name in NAMES),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
