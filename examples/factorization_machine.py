"""Train a factorization machine on a LIBSVM file, or on generated clicks over a million features."""

import argparse
import io
import sys
from typing import Any

import numpy as np
import scipy.sparse

import graphc
from graphc import sym


def factorization_machine(features: int, factors: int) -> sym.Symbol:
    x = sym.Variable("data", stype="csr")
    bias = sym.Variable("bias", shape=(1,), init=graphc.init.Zero())
    w = sym.Variable("w", shape=(features, 1), stype="row_sparse", init=graphc.init.Zero())
    v = sym.Variable("v", shape=(features, factors), stype="row_sparse", init=graphc.init.Normal(0.01))
    pairs = 0.5 * (sym.square(x @ v) - sym.square(x) @ sym.square(v)).sum(axis=1, keepdims=True)
    return sym.LogisticRegressionOutput(bias + x @ w + pairs, sym.Variable("label"), name="click")


def generated_clicks(rows: int, features: int, fields: int = 20) -> tuple[Any, np.ndarray]:
    """Each row has one feature from each field, a few of them common and most rare. Hidden factors decide a click."""
    rng = np.random.default_rng(0)
    width = features // fields
    ids = (rng.zipf(1.3, (rows, fields)) - 1) % width + np.arange(fields) * width
    weights, factors = rng.normal(0, 0.4, features), rng.normal(0, 1, (features, 2))
    logits = weights[ids].sum(axis=1) + (factors[ids[:, 0]] * factors[ids[:, 1]]).sum(axis=1)
    parts = np.ones(ids.size, np.float32), ids.ravel(), np.arange(rows + 1) * fields
    return scipy.sparse.csr_array(parts, shape=(rows, features)), logits - logits.mean() > rng.logistic(size=rows)


def load(args: argparse.Namespace) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Training and validation rows. Without a validation file, a tenth of the rows is held out."""
    if args.train is None:
        x, y = generated_clicks(args.rows, args.features or 1_000_000)
    else:
        csr, labels = graphc.io.load_libsvm(args.train, args.features, binary_labels=True)
        x, y = csr.asscipy(), labels.asnumpy()
    if not x.nnz:
        raise SystemExit("there are no features to learn from")
    if args.valid is None:
        held = np.random.default_rng(0).permutation(len(y)) < len(y) / 10
        return x[~held], y[~held], x[held], y[held]
    csr, labels = graphc.io.load_libsvm(args.valid, binary_labels=True)
    valid = csr.asscipy()
    valid.resize(valid.shape[0], x.shape[1])  # a feature that training never saw has no weight
    return x, y, valid, labels.asnumpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a LIBSVM file with labels 0 and 1, or -1 and +1")
    parser.add_argument("--valid", metavar="FILE", help="a LIBSVM file to measure the AUC on")
    parser.add_argument("--features", type=int, help="the number of columns (default: what the file needs)")
    parser.add_argument("--rows", type=int, default=300_000, help="how many clicks to generate")
    parser.add_argument("--factors", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--learning-rate", type=float, default=0.03)
    parser.add_argument("--distributed", action="store_true", help="under mpiexec: split the tables and each batch")
    args = parser.parse_args()

    comm, rank, ranks = None, 0, 1
    if args.distributed:
        try:
            from mpi4py import MPI
        except ImportError:
            raise SystemExit("--distributed needs mpi4py and an MPI library: pip install mpi4py mpich") from None
        comm, rank, ranks = MPI.COMM_WORLD, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    if rank:
        sys.stdout = io.StringIO()
    part = {"batch_size": -(-args.batch_size // ranks), "num_parts": ranks, "part_index": rank}

    x, y, valid_x, valid_y = load(args)
    print(f"{x.shape[0]:,} training rows, {valid_x.shape[0]:,} validation rows, {x.shape[1]:,} features")
    train = graphc.io.NDArrayIter(x, y, shuffle=True, label_name="label", **part)
    valid = graphc.io.NDArrayIter(valid_x, valid_y, label_name="label", **part)

    model = graphc.mod.Module(factorization_machine(x.shape[1], args.factors), label_names=["label"], comm=comm)
    model.bind(train.provide_data, train.provide_label)
    model.init_params()
    # A large eps keeps a feature that is seen once or twice from taking full steps.
    model.init_optimizer(optimizer=graphc.optimizer.AdaGrad(learning_rate=args.learning_rate, eps=1))
    stypes = model.executor.storage_types()
    print("Storage types:")
    for name in ("data", "bias", "w", "v", "click_output", "grad(bias)", "grad(w)", "grad(v)"):
        print(f"  {name:14}{stypes[name]}")
    print(model.executor.fallback_report(), flush=True)

    model.fit(train, valid, eval_metric="auc", num_epoch=args.epochs)
    print(f"AUC: {dict(model.score(valid, 'auc'))['auc']:.4f}")


if __name__ == "__main__":
    try:
        main()
    except graphc.GraphcError as error:
        raise SystemExit(error.message) from None
