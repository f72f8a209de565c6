"""A whole process that trains a logistic regression for one pass over a text file, beside Vowpal Wabbit.

Each reads the same rows in its own format, and uses the threads that it takes by default. Vowpal Wabbit updates after
each row and graphc after each batch, so the log loss of each, on rows before they are trained on, is shown too.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.clicks import BATCH, FEATURES, last_number, write_clicks
from benchmarks.peers import environments
from benchmarks.timing import table

FIELDS = 26
GRAPHC = """
import graphc
from graphc import sym

score = sym.dot(sym.Variable("data", stype="csr"), sym.Variable("w", shape=({features}, 1), init=graphc.init.Zero()))
score = sym.broadcast_add(score, sym.Variable("bias", shape=(1,)))
model = graphc.mod.Module(sym.LogisticRegressionOutput(score, sym.Variable("softmax_label")))
batches = graphc.io.LibSVMIter({path!r}, ({features},), {batch}, round_batch=False)
loss = graphc.metric.create("logloss")
model.fit(batches, optimizer=graphc.optimizer.AdaGrad(learning_rate=0.1), eval_metric=loss, num_epoch=1, progress=False)
print(loss.get()[1])
"""
VOWPAL_WABBIT = """
import vowpalwabbit

model = vowpalwabbit.Workspace(arg_list=["--data", {path!r}, "--loss_function", "logistic", "-b", "20", "--quiet"])
assert model.get_weighted_examples() == {rows}
print(model.get_sum_loss() / {rows})
model.finish()
"""


def _for_vowpal_wabbit(source: Path, target: Path) -> Path:
    """Labels are -1 and 1, and a value of 1 is left out, which makes its file the shorter one."""
    with source.open() as lines, target.open("w") as file:
        file.writelines(f"{2 * int(line[0]) - 1} |{line[1:].replace(':1', '')}" for line in lines)
    return target


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip", choices=["vowpalwabbit"])
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        path = write_clicks(Path(folder, "clicks"), args.rows, fields=FIELDS)
        runs = {"graphc": (sys.executable, GRAPHC.format(path=str(path), features=FEATURES, batch=BATCH))}
        if not args.skip:
            script = VOWPAL_WABBIT.format(path=str(_for_vowpal_wabbit(path, Path(folder, "vw"))), rows=args.rows)
            runs["Vowpal Wabbit"] = environments.python("vowpalwabbit"), script
        losses = {name: last_number(*run) for name, run in runs.items()}  # this fills the kernel and page caches
        samples: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(args.rounds):
            for name, run in runs.items():
                start = time.perf_counter()
                last_number(*run)
                samples[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    rows = [(name, f"{t:.2f}", f"{t / seconds['graphc']:.2f}", f"{losses[name]:.4f}") for name, t in seconds.items()]
    table([f"{args.rows:,} rows of {FIELDS} ids", "Seconds", "Ratio", "Log loss"], rows)


if __name__ == "__main__":
    main(None)
