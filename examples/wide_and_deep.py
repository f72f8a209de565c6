"""A linear model and a network over embeddings, trained together on a LIBSVM file or on generated rows."""

import argparse
from typing import Any

import numpy as np
import scipy.sparse

import graphc
from graphc import sym


def wide_and_deep(features: int) -> sym.Symbol:
    x = sym.Variable("data", stype="csr")
    wide = x @ sym.Variable("wide", shape=(features, 1), stype="row_sparse", init=graphc.init.Zero())
    deep = x @ sym.Variable("embedding", shape=(features, 32), stype="row_sparse", init=graphc.init.Normal(0.05))
    for layer, width in enumerate([64, 32]):
        deep = sym.relu(sym.FullyConnected(deep, num_hidden=width, name=f"hidden{layer}"))
    return sym.LogisticRegressionOutput(wide + sym.FullyConnected(deep, num_hidden=1, name="head"), name="click")


def generated(rows: int, fields: int = 8, width: int = 50) -> tuple[Any, np.ndarray]:
    """One feature from each field. The label depends on a product of two of them, which the wide part cannot learn."""
    rng = np.random.default_rng(0)
    ids = rng.integers(width, size=(rows, fields)) + np.arange(fields) * width
    hidden = rng.normal(size=fields * width)[ids]
    labels = 0.3 * hidden.sum(axis=1) + 3 * hidden[:, 0] * hidden[:, 1] > rng.logistic(size=rows)
    parts = np.ones(ids.size), ids.ravel(), np.arange(rows + 1) * fields
    return scipy.sparse.csr_array(parts, shape=(rows, fields * width)), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a LIBSVM file with labels 0 and 1, or -1 and +1")
    parser.add_argument("--rows", type=int, default=200_000, help="how many rows to generate")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()

    if args.train:
        csr, labels = graphc.io.load_libsvm(args.train, binary_labels=True)
        x, y = csr.asscipy(), labels.asnumpy()
    else:
        x, y = generated(args.rows)
    if not x.nnz:
        raise SystemExit("there are no features to learn from")
    held = np.random.default_rng(0).permutation(len(y)) < len(y) / 10
    train = graphc.io.NDArrayIter(x[~held], y[~held], 256, shuffle=True)
    valid = graphc.io.NDArrayIter(x[held], y[held], 256)

    model = graphc.mod.Module(wide_and_deep(x.shape[1]))
    optimizer = graphc.optimizer.Adam(learning_rate=0.003)
    model.fit(train, valid, "auc", optimizer=optimizer, initializer=graphc.init.Xavier(), num_epoch=args.epochs)

    print(model.executor.fallback_report())
    print(f"AUC: {dict(model.score(valid, 'auc'))['auc']:.4f}")


if __name__ == "__main__":
    try:
        main()
    except graphc.GraphcError as error:
        raise SystemExit(error.message) from None
