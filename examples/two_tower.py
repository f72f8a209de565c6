"""Retrieval with two towers: one network makes a vector of a user's columns, and another of an item's."""

import argparse
from typing import Any

import numpy as np
import pyarrow as pa

import graphc
from graphc import nd, sym
from graphc.io import FrameIter, Keys
from graphc.optimizer import AdaGrad, Adam

WIDTH, BATCH, TEMPERATURE, BEST = 32, 256, 0.1, 20


def tower(name: str) -> sym.Symbol:
    fields = sym.KeyedTable(f"{name}_table", WIDTH)[sym.Variable(name)].flatten()
    hidden = sym.relu(sym.FullyConnected(fields, num_hidden=2 * WIDTH, name=f"{name}_hidden"))
    return sym.L2Normalization(sym.FullyConnected(hidden, num_hidden=WIDTH, name=f"{name}_out"))


def in_batch_loss(user: sym.Symbol, item: sym.Symbol) -> sym.Symbol:
    """A softmax over the batch's items, of which each user's own is the right one."""
    return sym.MakeLoss(sym.logsumexp(user @ item.T / TEMPERATURE, axis=1) - (user * item).sum(axis=1) / TEMPERATURE)


def generated(rows: int, seed: int) -> pa.Table:
    """Each user keeps to one of 50 genres of 20 items."""
    rng = np.random.default_rng(seed)
    user = rng.integers(1000, size=rows)
    return pa.table({"user": user, "item": user % 50 * 20 + rng.integers(20, size=rows)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a CSV, TSV or Parquet file with a user and an item in each row")
    parser.add_argument("--test", help="another such file, whose items are to be found")
    parser.add_argument("--user", nargs="+", default=["user"], metavar="COLUMN", help="what describes a user")
    parser.add_argument("--item", nargs="+", default=["item"], metavar="COLUMN", help="what describes an item")
    parser.add_argument("--header", nargs="+", metavar="NAME", help="the columns of a file that has no header")
    parser.add_argument("--rows", type=int, default=100_000, help="how many pairs to generate")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    if not args.train:
        args.train, args.test = generated(args.rows, 0), generated(args.rows // 10, 1)

    def batches(source: Any, columns: Any, shuffle: bool = False) -> FrameIter:
        return FrameIter(source, columns, batch_size=BATCH, shuffle=shuffle, column_names=args.header)

    columns, user, item = {"user": Keys(args.user), "item": Keys(args.item)}, tower("user"), tower("item")
    model = graphc.mod.Module(in_batch_loss(user, item), data_names=list(columns))
    optimizer = {"*_table": AdaGrad(learning_rate=0.05), "*": Adam(learning_rate=0.003)}
    train = batches(args.train, columns, shuffle=True)
    model.fit(train, optimizer=optimizer, initializer=graphc.init.Xavier(), num_epoch=args.epochs)
    print(model.executor.fallback_report())

    def computed(net: sym.Symbol, **inputs: Any) -> nd.NDArray:
        weights = {name: x for name, x in model.get_params()[0].items() if name in net.list_arguments()}
        return net.eval(**weights, **inputs)[0]

    # The catalogue is every distinct item of both files. Those that training never met have zeros for their rows.
    test = args.train if args.test is None else args.test
    items = (batch.data[0].asnumpy() for its in (args.train, test) for batch in batches(its, columns["item"]))
    catalogue = np.unique(np.concatenate(list(items)), axis=0)
    if len(catalogue) < BEST:
        raise SystemExit(f"there are fewer items than the {BEST} to recommend")
    numbers = {keys.tobytes(): k for k, keys in enumerate(catalogue)}
    best = sym.topk(user @ sym.Variable("candidates").T, k=BEST, dtype="int64")  # which never stores all the scores
    candidates = computed(item, item=catalogue)
    metric = graphc.metric.create([f"recall@{BEST}", f"ndcg@{BEST}"])
    for batch in (pairs := batches(test, columns)):
        keys = {its.name: x.asnumpy() for its, x in zip(pairs.provide_data, batch.data, strict=True)}
        found = computed(best, user=keys["user"], candidates=candidates)
        metric.update(np.array([numbers[row.tobytes()] for row in keys["item"]]), found)
    for name, value in metric.get_name_value():
        print(f"{name}{' on the training rows' if args.test is None else ''}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
