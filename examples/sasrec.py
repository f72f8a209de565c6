"""SASRec: predict a user's next item by attention over those that came before it."""

import argparse

import numpy as np

import graphc
from graphc import sym
from graphc.io import FrameIter, Keys, Numbers

WIDTH, BLOCKS, BATCH, NEGATIVES = 32, 2, 64, 128


def read_events(path: str, user: str, item: str, time: str | None, header: list[str] | None) -> np.ndarray:
    """The keys of a user and an item in each row, in order of time."""
    when = Numbers(time, dtype="float64") if time else None
    batches = list(FrameIter(path, Keys([user, item]), label=when, batch_size=100_000, column_names=header))
    events = np.concatenate([np.empty((0, 2), "int64"), *(batch.data[0].asnumpy() for batch in batches)])
    if time and batches:
        return events[np.argsort(np.concatenate([batch.label[0].asnumpy() for batch in batches]), kind="stable")]
    return events


def generated_events(rows: int) -> np.ndarray:
    """Each user goes through a ring of 500 items, by one to three at a time."""
    rng, users = np.random.default_rng(0), rows // 20 + 1
    items = (rng.integers(500, size=(users, 1)) + rng.integers(1, 4, (users, 20)).cumsum(axis=1)) % 500
    return np.stack([np.repeat(np.arange(users), 20), items.ravel()], axis=1)


def histories(events: np.ndarray, length: int) -> np.ndarray:
    """Each user's last items, numbered from 1 and padded with 0 in front. A user needs three: two to train on."""
    events = events[np.argsort(events[:, 0], kind="stable")]
    items = np.unique(events[:, 1], return_inverse=True)[1] + 1
    lists = [
        history[-length:] for history in np.split(items, np.flatnonzero(np.diff(events[:, 0])) + 1) if len(history) > 2
    ]
    if not lists or max(map(max, lists)) < 10:
        raise SystemExit("there are too few events: ten items are needed, and a user who has three")
    return np.stack([np.pad(history, (length - len(history), 0)) for history in lists])


def dense(x: sym.Symbol, name: str) -> sym.Symbol:
    return sym.FullyConnected(x, num_hidden=WIDTH, flatten=False, name=name)


def sasrec(items: int, length: int) -> tuple[sym.Symbol, sym.Symbol]:
    """The loss of every next item against random ones, and the ten best items after the whole history."""
    history, following = sym.Variable("history"), sym.Variable("following")
    table = sym.Variable("table", shape=(items, WIDTH), stype="row_sparse", init=graphc.init.Normal(0.1))
    positions = sym.Variable("positions", shape=(length, WIDTH), init=graphc.init.Normal(0.02), grad_stype="default")
    place = sym.contrib.arange_like(history, axis=1)
    x = table[history] + positions[place.reverse(axis=0)]  # counted back from the newest item
    visible = (place.reshape((1, 1, -1)) <= place.reshape((1, -1, 1))) * (history > 0).expand_dims(1)
    for k in range(BLOCKS):
        y = sym.LayerNorm(x, name=f"before_attention{k}")
        match = sym.batch_dot(dense(y, f"query{k}"), dense(y, f"key{k}"), transpose_b=True) / WIDTH**0.5
        x = x + sym.Dropout(sym.batch_dot(sym.softmax(match - 1e9 * (1 - visible)), dense(y, f"value{k}")), p=0.2)
        y = sym.LayerNorm(x, name=f"before_layers{k}")
        x = x + sym.Dropout(dense(sym.relu(dense(y, f"inner{k}")), f"outer{k}"), p=0.2)
    x = sym.LayerNorm(x, name="last")

    others = table[sym.random.randint(1, items, shape=NEGATIVES)]
    scores = sym.concat((x * table[following]).sum(axis=2, keepdims=True), x @ others.T, dim=2)
    loss = (-sym.log_softmax(scores)[:, :, 0] * (history > 0)).mean()
    return loss, 1 + sym.topk(x[:, -1] @ table[1:].T, k=10, dtype="int64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="?", help="a CSV, TSV or Parquet file with a user and an item in each row")
    parser.add_argument("--user", default="user", help="the users' column")
    parser.add_argument("--item", default="item", help="the items' column")
    parser.add_argument("--time", help="a column of numbers that orders the rows, if the file's order does not")
    parser.add_argument("--header", nargs="+", metavar="NAME", help="the columns of a file that has no header")
    parser.add_argument("--length", type=int, default=20, help="how many items the model looks back over")
    parser.add_argument("--rows", type=int, default=100_000, help="how many events to generate")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    source = args.events, args.user, args.item, args.time, args.header
    lists = histories(read_events(*source) if args.events else generated_events(args.rows), args.length + 2)
    items, shape = int(lists.max()) + 1, (BATCH, None)
    loss, best = sasrec(items, args.length)
    exe = loss.simple_bind(optimizer=graphc.optimizer.Adam(learning_rate=0.005), history=shape, following=shape)
    print(exe.fallback_report())
    rng = np.random.default_rng(0)
    for _ in range(args.epochs):  # on all but each user's last item
        for batch in np.split(rng.permutation(lists), range(BATCH, len(lists), BATCH)):
            start = batch.any(axis=0).argmax()  # a batch is as long as its longest history
            exe.step(history=batch[:, start:-2], following=batch[:, start + 1 : -1])

    ranker = best.simple_bind(grad_req="null", history=shape)
    ranker.copy_params_from({name: exe.arg_dict[name] for name in ranker.arg_dict if name != "history"})
    metric = graphc.metric.create(["recall@10", "ndcg@10", "mrr@10"])
    for batch in np.split(lists, range(BATCH, len(lists), BATCH)):
        metric.update(batch[:, -1], ranker.forward(history=batch[:, 1:-1])[0])
    for name, value in metric.get_name_value():
        print(f"{name}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
