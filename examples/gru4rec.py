"""GRU4Rec: predict a user's next item with a recurrent layer, which stops at the end of each history."""

import argparse

import numpy as np
from sasrec import generated_events, histories, read_events

import graphc
from graphc import autograd, gluon, nd
from graphc.gluon import nn, rnn

WIDTH, BATCH, NEGATIVES = 64, 128, 256


class GRU4Rec(gluon.Block):
    """`chances` has the probability with which each item is drawn as a negative."""

    def __init__(self, chances: np.ndarray) -> None:
        super().__init__()
        self.log_chances = gluon.Constant("log_chances", np.log(chances, dtype="float32"))
        self.seen, self.scored = (nn.Embedding(len(chances), WIDTH, sparse_grad=True) for _ in range(2))
        self.dropout, self.gru = nn.Dropout(0.2), rnn.GRU(WIDTH, layout="NTC")

    def forward(self, history: nd.NDArray) -> nd.NDArray:
        """The state after each item. A history is padded with 0 at its end, where the states are zeros."""
        return self.gru(self.dropout(self.seen(history)), None, (history > 0).sum(axis=1))

    def loss(self, history: nd.NDArray, following: nd.NDArray, others: nd.NDArray) -> nd.NDArray:
        """Of every next item against the `others`. Each score is lowered by the log of the item's chance."""
        states, chosen = self(history)[history > 0], following[history > 0]  # the mask leaves out the padding
        own = (states * self.scored(chosen)).sum(axis=1) - self.log_chances.data()[chosen]
        rivals = states @ self.scored(others).T - self.log_chances.data()[others]
        return -nd.log_softmax(nd.concat(own.expand_dims(1), rivals, dim=1))[:, 0].mean()

    def best(self, history: nd.NDArray) -> nd.NDArray:
        """The ten best items after the whole history."""
        last = nd.SequenceLast(self(history), (history > 0).sum(axis=1), use_sequence_length=True, axis=1)
        return 1 + nd.topk(last @ self.scored.weight.data()[1:].T, k=10, dtype="int64")


def padded_at_the_end(lists: np.ndarray, by: np.ndarray) -> nd.NDArray:
    """`lists`, with the places where `by` has its padding moved from the front to the end."""
    return nd.array(np.take_along_axis(lists, np.argsort(by == 0, axis=1, kind="stable"), axis=1), dtype="int64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="?", help="a CSV, TSV or Parquet file with a user and an item in each row")
    parser.add_argument("--user", default="user", help="the column of users, or of sessions")
    parser.add_argument("--item", default="item", help="the items' column")
    parser.add_argument("--time", help="a column of numbers that orders the rows, if the file's order does not")
    parser.add_argument("--header", nargs="+", metavar="NAME", help="the columns of a file that has no header")
    parser.add_argument("--length", type=int, default=50, help="how many items the model looks back over")
    parser.add_argument("--rows", type=int, default=100_000, help="how many events to generate")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    source = args.events, args.user, args.item, args.time, args.header
    lists = histories(read_events(*source) if args.events else generated_events(args.rows), args.length + 2)
    trained = lists[:, :-1]
    weights = (1 + np.bincount(trained[trained > 0], minlength=lists.max() + 1)) ** 0.75
    chances, rng = weights / weights.sum(), np.random.default_rng(0)  # popular items are the harder negatives
    net = GRU4Rec(chances)
    net.initialize(graphc.init.Normal(0.1))
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.005})
    for _ in range(args.epochs):  # on all but each user's last item
        for batch in np.split(rng.permutation(lists), range(BATCH, len(lists), BATCH)):
            history, following = (padded_at_the_end(x, batch[:, :-2]) for x in (batch[:, :-2], batch[:, 1:-1]))
            others = nd.array(rng.choice(len(chances), NEGATIVES, p=chances), dtype="int64")
            with autograd.record():
                loss = net.loss(history, following, others)
            loss.backward()
            trainer.step(1)
    print(trainer.fallback_report())

    metric = graphc.metric.create(["recall@10", "ndcg@10", "mrr@10"])
    for batch in np.split(lists, range(BATCH, len(lists), BATCH)):
        metric.update(batch[:, -1], net.best(padded_at_the_end(batch[:, 1:-1], batch[:, 1:-1])))
    for name, value in metric.get_name_value():
        print(f"{name}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
