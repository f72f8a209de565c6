"""What `Module.fit` adds to the bare step, and the time from a LIBSVM file to a trained factorization machine."""

from __future__ import annotations

import argparse
import functools
import inspect
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import graphc
from benchmarks.clicks import BATCH, FEATURES, last_number, write_clicks
from benchmarks.timing import fastest, table


def machine(lib: Any, features: int) -> Any:
    """In the spelling that MXNet keeps sparse. `lib` is graphc or mxnet."""
    sym = lib.sym
    x = sym.Variable("data", stype="csr")
    w = sym.Variable("w", shape=(features, 1), stype="row_sparse", init=lib.init.Normal(0.01))
    v = sym.Variable("v", shape=(features, 16), stype="row_sparse", init=lib.init.Normal(0.01))
    pairs = sym.sum(sym.square(sym.dot(x, v)), axis=1, keepdims=True)
    own = sym.dot(sym.square(x), sym._internal._square_sum(v, axis=1, keepdims=True))
    return sym.LogisticRegressionOutput(sym.dot(x, w) + 0.5 * (pairs - own), sym.Variable("softmax_label"))


# MXNet's Module keeps a row_sparse table in a kvstore and fetches rows for each batch. Its executor needs no such
# copy, so MXNet gets that.
TRAINING = {
    "graphc": """
model = lib.mod.Module(machine(lib, features))
model.fit(batches, optimizer=optimizer, eval_metric="mse", num_epoch=1, progress=False)
""",
    "mxnet": """
exe = machine(lib, features).simple_bind(lib.cpu(), grad_req=dict(w="write", v="write"), data=(batch, features))
for name in "wv":
    exe.arg_dict[name][:] = lib.nd.random.normal(0, 0.01, exe.arg_dict[name].shape).tostype("row_sparse")
update = lib.optimizer.get_updater(optimizer)
for rows in batches:
    exe.forward(is_train=True, data=rows.data[0], softmax_label=rows.label[0])
    exe.backward()
    for index, name in enumerate("wv"):
        update(index, exe.grad_dict[name], exe.arg_dict[name])
    lib.nd.waitall()
""",
}
FROM_FILE = """
from __future__ import annotations
import time
start = time.perf_counter()
import {lib} as lib
{machine}
features, batch = {features}, {batch}
batches = lib.io.LibSVMIter(data_libsvm={path!r}, data_shape=(features,), batch_size=batch)
optimizer = lib.optimizer.AdaGrad(learning_rate=0.01)
{training}
print(time.perf_counter() - start)
"""


def _from_memory(path: Path) -> None:
    x, y = graphc.io.load_libsvm(path, FEATURES)
    batches: Any = graphc.io.NDArrayIter(x, y, BATCH)
    feeds = [{"data": batch.data[0], "softmax_label": batch.label[0]} for batch in batches]
    shapes = {name: array.shape for name, array in feeds[0].items()}
    exe = machine(graphc, FEATURES).simple_bind(optimizer=graphc.optimizer.AdaGrad(), **shapes)
    model = graphc.mod.Module(machine(graphc, FEATURES))
    fit = functools.partial(model.fit, optimizer=graphc.optimizer.AdaGrad(), num_epoch=1, progress=False)
    ordered, shuffled = (graphc.io.NDArrayIter(x, y, BATCH, shuffle) for shuffle in (False, True))
    auc = graphc.metric.AUC()
    epochs = {
        "`exe.step` on ready batches": lambda: [exe.step(**feed) for feed in feeds],
        "`fit` with accuracy": lambda: fit(ordered),
        "`fit` with AUC": lambda: (fit(ordered, eval_metric=auc), auc.get()),
        "`fit` with accuracy, shuffled": lambda: fit(shuffled),
    }
    for epoch in epochs.values():
        epoch()
    seconds = dict(zip(epochs, fastest(*epochs.values(), rounds=5), strict=True))
    bare = next(iter(seconds.values()))
    rows = [(name, f"{t / len(feeds) * 1e3:.3f}", f"{t / bare:.2f}") for name, t in seconds.items()]
    table(["An epoch from memory", "ms per batch", "Ratio"], rows)


def _from_file(path: Path, pythons: dict[str, str]) -> None:
    seconds = {}
    for lib, python in pythons.items():
        parts = {"machine": inspect.getsource(machine), "training": TRAINING[lib]}
        script = FROM_FILE.format(lib=lib, features=FEATURES, batch=BATCH, path=str(path), **parts)
        last_number(python, script)  # fills the kernel cache
        seconds[lib] = statistics.median(last_number(python, script) for _ in range(3))
    rows = [(lib, f"{t:.2f}", f"{t / seconds['graphc']:.2f}") for lib, t in seconds.items()]
    table(["From the import and a file to the end of an epoch", "Seconds", "Ratio"], rows)


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--mxnet", metavar="PYTHON", help="a Python that has MXNet")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        path = write_clicks(Path(folder, "clicks"), args.rows)
        _from_memory(path)
        _from_file(path, {"graphc": sys.executable} | ({"mxnet": args.mxnet} if args.mxnet else {}))


if __name__ == "__main__":
    main(None)
