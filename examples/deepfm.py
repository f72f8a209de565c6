"""DeepFM: predict clicks from a raw CSV or Parquet file, with tables that grow to hold the values that they meet."""

import argparse
from typing import Any

import numpy as np
import pyarrow as pa

import graphc
from graphc import sym
from graphc.io import FrameIter, Keys, Numbers
from graphc.optimizer import AdaGrad, Adam, Ftrl


def deepfm(with_numbers: bool, width: int = 16) -> sym.Symbol:
    keys = sym.Variable("keys")
    wide = sym.KeyedTable("wide", 1, init=graphc.init.Zero())[keys].sum(axis=1)
    vectors = sym.KeyedTable("vectors", width, min_count=2)[keys]  # a value that is met once gets no vector
    pairs = (vectors.sum(axis=1) ** 2 - (vectors**2).sum(axis=1)).sum(axis=1, keepdims=True) / 2
    deep = vectors.flatten()
    if with_numbers:
        numbers = sym.Variable("numbers")
        deep = sym.concat(deep, sym.sign(numbers) * sym.log1p(sym.abs(numbers)), dim=1)  # counts have long tails
    for layer, size in enumerate([128, 64]):
        deep = sym.relu(sym.FullyConnected(deep, num_hidden=size, name=f"hidden{layer}"))
    return sym.LogisticRegressionOutput(wide + pairs + sym.FullyConnected(deep, num_hidden=1), name="click")


def generated(rows: int, seed: int) -> pa.Table:
    """The label depends on the price, and on how a site and an app go together."""
    rng, (tastes, traits) = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 100))
    site, app, price = rng.integers(100, size=rows), rng.integers(100, size=rows), rng.exponential(size=rows)
    label = 3 * tastes[site] * traits[app] - price > rng.logistic(size=rows)
    return pa.table({"label": label, "site": [f"site{k}.example" for k in site], "app": app, "price": price})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a CSV, TSV or Parquet file, or a folder of them")
    parser.add_argument("--valid", help="another such file, by which training stops early")
    parser.add_argument("--label", default="label", help="the column of 0 and 1")
    parser.add_argument("--keys", nargs="+", metavar="COLUMN", help="the columns of ids and categories")
    parser.add_argument("--numbers", nargs="+", metavar="COLUMN", help="the columns of numbers")
    parser.add_argument("--rows", type=int, default=200_000, help="how many rows to generate")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--save", metavar="PREFIX", help="Module.load(PREFIX, 0).predict(file) then scores a raw file")
    args = parser.parse_args()
    if not args.train:
        args.train, args.valid = generated(args.rows, 1), generated(args.rows // 5, 2)
        args.label, args.keys, args.numbers = "label", ["site", "app"], ["price"]
    elif not args.keys:
        parser.error("a file needs --keys")

    columns: dict[str, Any] = {"keys": Keys(args.keys)}
    if args.numbers:
        columns["numbers"] = Numbers(args.numbers, missing=0)
    train = FrameIter(args.train, columns, label=args.label, batch_size=256, shuffle=True)
    valid = None if args.valid is None else FrameIter(args.valid, columns, label=args.label, batch_size=1024)

    model = graphc.mod.Module(deepfm(bool(args.numbers)), data_names=list(columns))
    model.fit(
        train,
        valid,
        ["logloss", "auc"],
        optimizer={"wide": Ftrl(), "vectors": AdaGrad(learning_rate=0.05, initial_accumulator_value=0.1), "*": Adam()},
        initializer=graphc.init.Xavier(),
        num_epoch=args.epochs,
        early_stopping=None if valid is None else 1,
    )

    print(model.executor.fallback_report())
    print(f"Keys: {len(model.get_params()[0]['wide'].indices)}")
    name, data = ("AUC on the training rows", train) if valid is None else ("AUC", valid)
    print(f"{name}: {dict(model.score(data, 'auc'))['auc']:.4f}")
    if args.save:
        model.save_checkpoint(args.save, 0)


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
