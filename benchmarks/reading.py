"""How fast a LIBSVM file becomes batches, beside scikit-learn and MXNet."""

from __future__ import annotations

import argparse
import importlib.util
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import graphc
from benchmarks.clicks import BATCH, FEATURES, last_number, write_clicks
from benchmarks.timing import fastest, table

MXNET = """
import statistics, time
import mxnet

def seconds():
    start = time.perf_counter()
    for batch in mxnet.io.LibSVMIter(data_libsvm={path!r}, data_shape=({features},), batch_size={batch}):
        batch.data[0].wait_to_read()
    return time.perf_counter() - start

print(statistics.median(seconds() for _ in range(3)))
"""


def _seconds(path: Path, mxnet: str | None) -> dict[str, float]:
    readers: dict[str, Callable[[], object]] = {
        "`LibSVMIter`": lambda: sum(1 for _ in graphc.io.LibSVMIter(path, (FEATURES,), BATCH)),
        "`load_libsvm`": lambda: graphc.io.load_libsvm(path),
    }
    if importlib.util.find_spec("sklearn"):
        from sklearn.datasets import load_svmlight_file

        readers["scikit-learn"] = lambda: load_svmlight_file(str(path))
    graphc.io.load_libsvm(path)  # compiles the scanner, and brings the file into the page cache
    seconds = dict(zip(readers, fastest(*readers.values(), rounds=3), strict=True))
    if mxnet:
        seconds["MXNet's `LibSVMIter`"] = last_number(
            mxnet, MXNET.format(path=str(path), features=FEATURES, batch=BATCH)
        )
    return seconds


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--mxnet", metavar="PYTHON", help="a Python that has MXNet")
    args = parser.parse_args(argv)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for values, decimals in (("ones", False), ("six decimals", True)):
            path = write_clicks(Path(folder, "clicks"), args.rows, decimals)
            seconds, megabytes = _seconds(path, args.mxnet), path.stat().st_size / 1e6
            ours = seconds["`LibSVMIter`"]
            rows += [(values, name, f"{megabytes / t:.0f}", f"{t / ours:.2f}") for name, t in seconds.items()]
    table(["Values", "Reader", "MB/s", "Time against `LibSVMIter`"], rows)


if __name__ == "__main__":
    main(None)
