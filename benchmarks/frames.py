"""`fit` of a logistic regression from a CSV of 26 text columns, beside the time that pyarrow takes to stream it."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import graphc
from benchmarks.clicks import BATCH, last_number
from benchmarks.timing import fastest, table
from graphc import sym

COLUMNS = [f"C{k}" for k in range(1, 27)]
BUCKETS = 2**20
ROWS_WRITTEN_AT_ONCE = 50_000

# getrusage would count the memory of the parent, which a child starts with.
PEAK_MEMORY = """
import re
from benchmarks.frames import fitting
fitting({path!r}, shuffle=True)()
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""


def write_csv(path: Path, rows: int) -> None:
    """Ids of eight hexadecimal digits, as in Criteo's logs: few or many in a column, and some very common."""
    random = np.random.default_rng(0)
    ids = pa.array([f"{value:08x}" for value in random.integers(2**32, size=min(rows, 10**6))])
    with path.open("wb") as file:
        file.write(",".join(["click", *COLUMNS]).encode() + b"\n")
        for start in range(0, rows, ROWS_WRITTEN_AT_ONCE):
            count = min(ROWS_WRITTEN_AT_ONCE, rows - start)
            cells = {"click": pa.array(random.integers(2, size=count))}
            for name, distinct in zip(COLUMNS, np.geomspace(4, len(ids), len(COLUMNS)), strict=True):
                cells[name] = ids.take((distinct ** random.random(count)).astype(np.int64) - 1)
            csv.write_csv(pa.table(cells), file, csv.WriteOptions(include_header=False, quoting_style="none"))


def batches(path: Path | str, shuffle: bool) -> graphc.io.FrameIter:
    return graphc.io.FrameIter(path, {"ids": graphc.io.Keys(COLUMNS, buckets=BUCKETS)}, "click", BATCH, shuffle)


def fitting(path: Path | str, shuffle: bool) -> Callable[[], None]:
    """A function that trains for one more epoch."""
    weight = sym.Variable("weight", shape=(BUCKETS, 1), stype="row_sparse")
    score = sym.sum(weight[sym.Variable("ids")], axis=1) + sym.Variable("bias", shape=(1,))
    model = graphc.mod.Module(sym.LogisticRegressionOutput(score, sym.Variable("click")), data_names=["ids"])
    optimizer = graphc.optimizer.AdaGrad(learning_rate=0.05)
    return lambda: model.fit(batches(path, shuffle), optimizer=optimizer, num_epoch=1, progress=False)


def _times(path: Path) -> None:
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(COLUMNS, pa.string()))
    calls: dict[str, Callable[[], object]] = {
        "pyarrow's `open_csv`": lambda: sum(1 for _ in csv.open_csv(path, convert_options=as_text)),
        "`FrameIter`": lambda: sum(1 for _ in batches(path, False)),
        "`fit`": fitting(path, False),
        "`fit`, shuffled": fitting(path, True),
    }
    for call in calls.values():  # compiles, and brings the file into the page cache
        call()
    seconds, megabytes = fastest(*calls.values(), rounds=3), path.stat().st_size / 1e6
    rows = [(name, f"{megabytes / t:.0f}", f"{t / seconds[0]:.2f}") for name, t in zip(calls, seconds, strict=True)]
    table(["One pass", "MB/s", "Time against pyarrow"], rows)


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clicks.csv")
        write_csv(path, args.rows)
        _times(path)
        peaks = []
        for rows in (args.rows, 4 * args.rows):
            write_csv(path, rows)
            peak = last_number(sys.executable, PEAK_MEMORY.format(path=str(path)))
            peaks.append((f"{rows:,}", f"{path.stat().st_size / 1e6:.0f}", f"{peak / 1e6:.0f}"))
    table(["Rows", "File, MB", "Peak memory of `fit`, MB"], peaks)


if __name__ == "__main__":
    main(None)
