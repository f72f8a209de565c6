"""A click model of 26 keyed tables in ONNX Runtime, as exported by this graphc and, if given, by another checkout."""

from __future__ import annotations

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.serving import session
from benchmarks.timing import cycle, environment, fastest, table
from graphc.runtime.process import settings

BATCHES, FIELDS, FEEDS = (1, 1024), 26, 16

EXPORT = """
import sys
import numpy as np
import graphc
from graphc import sym

known, width, rng = np.load(sys.argv[1]), 16, np.random.default_rng(0)
keys = sym.Variable("keys")
rows = [sym.KeyedTable(f"table{k}", width)[keys[:, k]] for k in range(len(known))]
net = sym.sigmoid(sym.FullyConnected(sym.concat(*rows, dim=1), num_hidden=1, name="head"))
exe = net.simple_bind(keys=(1024, len(known)), grad_req="null")
exe.arg_dict["head_weight"][:] = rng.normal(size=(1, width * len(known))) / 20
for k, its in enumerate(known):
    exe.arg_dict[f"table{k}"][its] = rng.standard_normal((len(its), width), "float32")
graphc.onnx.export(exe, sys.argv[2])
"""


def predict(model: onnxruntime.InferenceSession, **feed: np.ndarray) -> np.ndarray:
    return model.run(None, feed)[0]


def ratios(seconds: list[float]) -> list[str]:
    return [f"{other / seconds[0]:.2f}" for other in seconds[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exported_keys", description=__doc__)
    parser.add_argument("against", type=Path, nargs="?", help="another checkout, such as one of version 0.2.0")
    parser.add_argument("--keys", type=int, default=100_000, help="in each table")
    parser.add_argument("--rounds", type=int, default=15)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    known = rng.integers(-(2**63), 2**63, (FIELDS, options.keys))
    calls, loading = [], []
    checkouts = [Path(__file__).parents[1], *([options.against.resolve()] if options.against else [])]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "keys.npy"), known)
        for k, checkout in enumerate(checkouts):
            command = [sys.executable, "-c", EXPORT, f"{folder}/keys.npy", f"{folder}/{k}.onnx"]
            subprocess.run(command, check=True, cwd=checkout, env=environment(PYTHONPATH=str(checkout)))
            start = time.perf_counter()
            calls.append(functools.partial(predict, session(Path(folder, f"{k}.onnx"))))
            loading.append(time.perf_counter() - start)
    rows = []
    for batch in BATCHES:
        keys = known[np.arange(FIELDS), rng.integers(options.keys, size=(FEEDS, batch, FIELDS))]
        keys += rng.random(keys.shape) < 0.1  # a tenth of the keys have no row
        feeds = [{"keys": batch_keys} for batch_keys in keys]
        for other in calls[1:]:
            np.testing.assert_allclose(calls[0](**feeds[0]), other(**feeds[0]), rtol=1e-5)
        times = fastest(*(cycle(call, feeds) for call in calls), rounds=options.rounds, seconds=0.1)
        rows.append([f"Batch of {batch:,}, µs", *(f"{t * 1e6:,.0f}" for t in times), *ratios(times)])
    rows.append(["Loading, once, s", *(f"{t:.2f}" for t in loading), *ratios(loading)])
    print(f"{options.keys:,} keys a table. ONNX Runtime {onnxruntime.__version__}; threads: {settings.threads()}.\n")
    table(["", "This export", *(["The other", "Other / this"] if options.against else [])], rows)


if __name__ == "__main__":
    main()
