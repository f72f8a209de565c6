"""`Index.search` beside FAISS's exact `IndexFlatIP`, on as many threads. It needs `pip install faiss-cpu`."""

from __future__ import annotations

import argparse
import functools
import os
import sys

import numpy as np

import graphc
from benchmarks.timing import environment, fastest, table
from graphc.runtime.process import settings


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.index", description=__doc__)
    for name, default in {"items": 1_000_000, "width": 64, "k": 20, "rounds": 7}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 1000])
    options, threads = parser.parse_args(), settings.threads()
    if (wanted := environment(OMP_NUM_THREADS=str(threads))) != dict(os.environ):  # which BLAS reads as it loads
        os.execve(sys.executable, sys.orig_argv, wanted)
    import faiss

    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((options.items, options.width), "float32")
    ours, theirs = graphc.Index(vectors), faiss.IndexFlatIP(options.width)
    theirs.add(vectors)
    rows = []
    for count in options.queries:
        queries = rng.standard_normal((count, options.width), "float32")
        calls = [functools.partial(index.search, queries, options.k) for index in (ours, theirs)]
        agreement = (calls[0]()[0] == calls[1]()[1]).mean()
        if agreement < 0.99:  # rounding may swap neighbours
            raise SystemExit(f"Only {agreement:.1%} of the ids agree with FAISS's.")
        times = fastest(*calls, rounds=options.rounds, seconds=0.3)
        rows.append([count, *(f"{t * 1e3:,.1f}" for t in times), f"{times[1] / times[0]:.2f}", f"{agreement:.2%}"])
    print(f"The top {options.k} of {options.items:,} items of width {options.width}.", end=" ")
    print(f"FAISS {faiss.__version__}; threads: {threads} for graphc, {faiss.omp_get_max_threads()} for FAISS.\n")
    table(["Queries", "graphc, ms", "FAISS, ms", "FAISS / graphc", "Equal ids"], rows)


if __name__ == "__main__":
    main()
