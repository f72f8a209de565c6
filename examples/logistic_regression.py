"""Train a logistic regression on a LIBSVM file, which is streamed and so may be larger than memory."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import graphc
from graphc import sym


def write_sample(path: Path, rows: int, features: int) -> Path:
    """Rows of ten features each, labelled by a hidden linear model."""
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.2, (rows, 10)) % features
    labels = rng.normal(size=features)[ids].sum(axis=1) > rng.logistic(size=rows)
    lines = (f"{label:d} {' '.join(f'{i}:1' for i in row)}\n" for label, row in zip(labels, ids, strict=True))
    path.write_text("".join(lines))
    return path


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a LIBSVM file with labels 0 and 1, or -1 and +1")
    parser.add_argument("--valid", metavar="FILE", help="a LIBSVM file to score (default: the training file)")
    parser.add_argument("--features", type=int, default=1 << 20, help="more than the largest column number")
    parser.add_argument("--rows", type=int, default=50_000, help="how many rows to generate")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--save", metavar="PREFIX", help="where to write a checkpoint")
    args = parser.parse_args()

    path = args.train or write_sample(scratch / "sample.libsvm", args.rows, args.features)
    train = graphc.io.LibSVMIter(path, (args.features,), 256, binary_labels=True)
    valid = graphc.io.LibSVMIter(args.valid or path, (args.features,), 256, binary_labels=True)

    weight = sym.Variable("weight", shape=(args.features, 1), stype="row_sparse", init=graphc.init.Zero())
    score = sym.Variable("data", stype="csr") @ weight + sym.Variable("bias", shape=(1,))
    model = graphc.mod.Module(sym.LogisticRegressionOutput(score, name="click"))
    model.fit(train, optimizer="adagrad", optimizer_params={"learning_rate": 0.1}, num_epoch=args.epochs)

    print(model.executor.fallback_report())
    for name, value in model.score(valid, ["accuracy", "auc", "cross-entropy"]):
        print(f"{name}: {value:.4f}")
    if args.save:
        model.save_checkpoint(args.save, args.epochs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(Path(folder))
        except graphc.GraphcError as error:
            raise SystemExit(error.message) from None
