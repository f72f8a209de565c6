"""Prediction with the ten models of the zoo, beside ONNX Runtime on their exported files.

Both take NumPy arrays and give one back, on the same number of threads. A model's output is its loss for each example.
ONNX Runtime computes what depends on no input once, as it loads the file, such as lightgcn's averaging over the graph.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import graphc
from benchmarks.peers.zoo import data, with_graphc
from benchmarks.peers.zoo.models import MODELS, Model
from benchmarks.timing import cycle, fastest, table
from graphc import nd
from graphc.runtime.process import settings

BATCHES = (1, 256)
_SMALL = 500  # rows


def shrunk(m: Model) -> Model:
    """The model with small tables and a small graph."""
    tables = {name: (_SMALL, width) for name, (_, width) in m.tables.items()}
    if m.graph is None:
        return replace(m, tables=tables)
    dense = {name: (_SMALL, *shape[1:]) if shape[0] == m.graph[0] else shape for name, shape in m.dense.items()}
    inputs = {name: (kind, (_SMALL,) if shape == m.graph[:1] else shape) for name, (kind, shape) in m.inputs.items()}
    return replace(m, tables=tables, dense=dense, inputs=inputs, graph=(_SMALL, 10 * _SMALL))


def predictor(given: data.Data, batch: int) -> Any:
    """An executor for prediction alone, which holds the model's weights."""
    shapes = replace(given.model, batch=batch).shapes()
    exe = with_graphc.symbol(given.model).simple_bind(grad_req="null", fallback="error", **shapes)
    exe.copy_params_from({f"p_{name}": value for name, value in (given.tables | given.dense).items()})
    if given.model.graph:
        exe.arg_dict["graph"][:] = nd.sparse.csr_matrix(given.graph)
    return exe


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads()
    # Its idle threads spin, and would take graphc's cores in the next round. They still spin within a call.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def compare(name: str, m: Model, rounds: int) -> list[list[float]]:
    """For each batch size, the seconds of graphc and of ONNX Runtime."""
    given, times = data.make(replace(m, batch=max(BATCHES))), []
    exe = predictor(given, max(BATCHES))
    with tempfile.TemporaryDirectory() as folder:
        graphc.onnx.export(exe, Path(folder, "model.onnx"))
        theirs = session(Path(folder, "model.onnx"))
    calls: list[Callable[..., np.ndarray]] = [
        lambda **feed: exe.forward(**feed)[0].asnumpy(),
        lambda **feed: theirs.run(None, feed)[0],
    ]
    for batch in BATCHES:
        feeds = [{key: values[:batch] for key, values in whole.items()} for whole in given.batches]
        for feed in feeds:
            outputs = (call(**feed) for call in calls)
            np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-4, equal_nan=False, err_msg=name)
        times.append(fastest(*(cycle(call, feeds) for call in calls), rounds=rounds))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--small", action="store_true", help="small tables and one round, to see that it runs")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]!r}")
    times = {
        name: compare(name, shrunk(MODELS[name]), 1) if options.small else compare(name, MODELS[name], 15)
        for name in options.models or MODELS
    }
    print(f"Microseconds for a batch. ONNX Runtime {onnxruntime.__version__}; threads: {settings.threads()}.\n")
    for k, batch in enumerate(BATCHES):
        ratios = {name: pairs[k][1] / pairs[k][0] for name, pairs in times.items()}
        rows = ([name, *(f"{t * 1e6:,.1f}" for t in pairs[k]), f"{ratios[name]:.2f}"] for name, pairs in times.items())
        mean = ["geometric mean", "", "", f"{statistics.geometric_mean(ratios.values()):.2f}"]
        table([f"Batch of {batch}", "graphc", "ONNX Runtime", "Ratio"], itertools.chain(rows, [mean]))


if __name__ == "__main__":
    main()
