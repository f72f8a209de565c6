"""Retrieval with two towers: one network makes a vector of a user's columns, and another of an item's."""

import argparse
from typing import Any

import numpy as np
import pyarrow as pa

import graphc
from graphc import sym
from graphc.io import FrameIter, Keys, NDArrayIter
from graphc.optimizer import AdaGrad, Adam

WIDTH, BATCH, TEMPERATURE, BEST = 32, 256, 0.1, 20


def tower(name: str) -> sym.Symbol:
    fields = sym.KeyedTable(f"{name}_table", WIDTH)[sym.Variable(name)].flatten()
    hidden = sym.relu(sym.FullyConnected(fields, num_hidden=2 * WIDTH, name=f"{name}_hidden"))
    return sym.L2Normalization(sym.FullyConnected(hidden, num_hidden=WIDTH, name=f"{name}_out"))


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

    def keys_of(source: Any, names: list[str]) -> np.ndarray:
        batches = FrameIter(source, Keys(names), batch_size=65_536, column_names=args.header)
        return np.concatenate([batch.data[0].asnumpy() for batch in batches])

    # The catalogue is every distinct item of both files. Those that training never meets have zeros for their rows.
    test = args.train if args.test is None else args.test
    trained, wanted = keys_of(args.train, args.item), keys_of(test, args.item)
    catalogue, places = np.unique(np.concatenate([trained, wanted]), axis=0, return_inverse=True)
    if len(catalogue) < BEST:
        raise SystemExit(f"there are fewer items than the {BEST} to recommend")
    ids, wanted_ids = np.split(places, [len(trained)])

    user, item = tower("user"), tower("item")
    loss = sym.sampled_softmax(user, item, sym.Variable("id"), np.bincount(ids), temperature=TEMPERATURE)
    data = {"user": keys_of(args.train, args.user), "item": trained, "id": ids}
    model = graphc.mod.Module(sym.MakeLoss(loss), data_names=list(data))
    optimizer = {"*_table": AdaGrad(learning_rate=0.05), "*": Adam(learning_rate=0.003)}
    train = NDArrayIter(data, batch_size=min(BATCH, len(ids)), shuffle=True)
    model.fit(train, optimizer=optimizer, initializer=graphc.init.Xavier(), num_epoch=args.epochs)
    print(model.executor.fallback_report())

    index = graphc.Index(model.part(item).predict(catalogue))
    found, _ = index.search(model.part(user).predict(keys_of(test, args.user)), k=BEST)
    metric = graphc.metric.create([f"recall@{BEST}", f"ndcg@{BEST}"])
    metric.update(wanted_ids, found.data)
    for name, value in metric.get_name_value():
        print(f"{name}{' on the training rows' if args.test is None else ''}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
