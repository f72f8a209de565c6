"""How a step's time grows with the table, the batch, the threads and the number of tables, and what Python adds."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

from benchmarks.timing import cycle, fastest, table
from benchmarks.workloads import WORKLOADS, Workload
from graphc.module import Module
from graphc.runtime.process import counters


def _ratio(first: Workload, second: Workload) -> float:
    a, b = fastest(*(cycle(w.bind().step, w.feeds(32)) for w in (first, second)), seconds=0.15)
    return a / b


def _in_new_process(*arguments: str, **environment: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.steps", *arguments]
    return json.loads(subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout)


def _serve_timings(name: str) -> None:
    """For each line of input, print the seconds of a step."""
    step = cycle(WORKLOADS[name].bind().step, WORKLOADS[name].feeds())
    for _ in sys.stdin:
        print(fastest(step, rounds=1, seconds=0.08)[0], flush=True)


def _gain_from_two_threads(name: str) -> float:
    """The count of threads is fixed for a process, so two processes take turns."""

    def start(threads: str) -> Any:
        command, environment = [sys.executable, "-m", "benchmarks.steps", name], {"GRAPHC_NUM_THREADS": threads}
        return subprocess.Popen(
            command, env=os.environ | environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def seconds(process: Any) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with start("1") as one, start("2") as two:
        return statistics.median(seconds(one) / seconds(two) for _ in range(41))


def _first_steps() -> list[float]:
    """Seconds from binding to the end of the first step: of fm, and then of another model."""
    seconds = []
    for workload in (replace(WORKLOADS["fm"], rows=39_000), Workload("bag", 20_000, 256, 20, 24 + os.getpid() % 200)):
        [feed], start = workload.feeds(1), time.perf_counter()
        workload.bind().step(**feed)
        seconds.append(time.perf_counter() - start)
    return seconds


def _pythons_share() -> float:
    workload = replace(WORKLOADS["fm"], batch=1)
    exe = workload.bind()
    step = cycle(exe.step, workload.feeds(2))
    [[runner]] = exe._function._runners.values()
    whole, native = fastest(step, lambda: runner.machine.run(*runner.machine.spans["step"]))
    return whole - native


def _one_prediction() -> float:
    workload = replace(WORKLOADS["fm"], batch=1)
    exe = workload.bind()
    return fastest(cycle(lambda x, label: exe.forward(x=x)[0].asnumpy(), workload.feeds()))[0]


def _predicts_share(name: str) -> float:
    """What `Module.predict` of one row takes beyond its executor's `forward`, in a module bound to the usual batch."""
    workload = WORKLOADS[name]
    shapes = {name: shape for name, shape in workload.shapes().items() if name != "label"}
    model = Module(workload.symbol(), list(shapes), ["label"])
    model.bind(shapes, for_training=False)
    model.init_params()
    feeds = [{name: feed[name] for name in shapes} for feed in replace(workload, batch=1).feeds()]
    whole, forward = fastest(cycle(lambda **feed: model.predict(feed), feeds), cycle(model.executor.forward, feeds))
    return whole - forward


def _scratch(workload: Workload) -> tuple[int, int]:
    """The bytes that the first step allocates, and those that later ones do."""
    exe, feeds = workload.bind(), workload.feeds(8)
    marks = [counters.totals["allocated_bytes"]]
    for some in (feeds[:1], feeds):
        cycle(exe.step, some)
        marks.append(counters.totals["allocated_bytes"])
    return marks[1] - marks[0], marks[2] - marks[1]


def main() -> None:
    rows: list[tuple[str, str]] = []
    for name in ("fm", "bag"):
        w = WORKLOADS[name]
        larger = replace(w, rows=10 * w.rows, drawn=w.rows)
        rows.append((f"`{name}`: the same batches on a table ten times larger", f"{_ratio(larger, w):.2f}× the time"))
        rows.append((f"`{name}`: ten times the batch", f"{_ratio(replace(w, batch=10 * w.batch), w):.1f}× the time"))
        rows.append((f"`{name}`: two threads against one", f"{_gain_from_two_threads(name):.2f}× as fast"))
        (small, later), (large, _) = _scratch(w), _scratch(replace(w, batch=10 * w.batch))
        memory = f"{small / 1e6:.1f} MB; {large / 1e6:.1f} MB at ten times the batch; {later} B in later steps"
        rows.append((f"`{name}`: memory that the first step allocates", memory))
    for model in ("deep", "fields"):
        one_table = replace(WORKLOADS["deep"], model=model)
        top = "an MLP" if model == "deep" else "a linear head"
        ratio = _ratio(replace(one_table, tables=26), one_table)
        rows.append((f"26 tables against one table of 26 fields, under {top}", f"{ratio:.2f}× the time"))
    with tempfile.TemporaryDirectory() as folder:
        (cold, _), (warm, new) = (_in_new_process("first", GRAPHC_CACHE_DIR=folder) for _ in range(2))
    rows.append(("From `simple_bind` to the end of the first step of `fm`", f"{warm:.2f} s warm, {cold:.1f} s cold"))
    rows.append(("The same for a new model after that", f"{new:.2f} s"))
    rows.append(("Python's share of a step of `fm`", f"{_pythons_share() * 1e6:.1f} µs"))
    rows.append(("Prediction of one row with `fm`", f"{_one_prediction() * 1e6:.1f} µs"))
    for name in ("fm", "deep"):
        rows.append(
            (f"`Module.predict` of one row with `{name}`, over `forward`", f"{_predicts_share(name) * 1e6:.1f} µs")
        )
    table(["What", "Measured"], rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            main()
        case ["first"]:
            print(json.dumps(_first_steps()))
        case [name]:
            _serve_timings(name)
