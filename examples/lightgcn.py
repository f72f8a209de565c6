"""LightGCN: recommend items from vectors that are smoothed over the graph of users and what they chose."""

import argparse

import numpy as np
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.io import FrameIter, Keys

WIDTH, LAYERS, BATCH, RATE, PENALTY, BEST = 64, 3, 2000, 0.005, 1e-4, 20
Matrix = scipy.sparse.csr_array


def read_pairs(path: str, names: list[str], header: list[str] | None) -> np.ndarray:
    """The keys of a user and an item in each row."""
    batches = FrameIter(path, Keys(names), batch_size=100_000, column_names=header)
    return np.concatenate([np.empty((0, 2), "int64"), *(batch.data[0].asnumpy() for batch in batches)])


def generated_pairs(rows: int) -> np.ndarray:
    """Each user keeps to one of 20 groups of 40 items."""
    rng = np.random.default_rng(0)
    users = rng.integers(rows // 20 + 1, size=rows)
    return np.stack([users, users % 20 * 40 + rng.integers(40, size=rows)], axis=1)


def matrices(train: np.ndarray, test: np.ndarray | None) -> tuple[Matrix, Matrix]:
    """Users by items, with a 1 for each pair: those to train on, and the others. By default a fifth is held out."""
    pairs = np.unique(train, axis=0) if test is None else np.concatenate([train, test])
    order = np.random.default_rng(0).permutation(len(pairs))
    held = order < len(pairs) / 5 if test is None else np.arange(len(pairs)) >= len(train)
    if held.all() or not held.any():
        raise SystemExit("there are too few pairs to train on some and test on others")
    users, items = (np.unique(column, return_inverse=True)[1] for column in pairs.T)
    shape = users.max() + 1, items.max() + 1
    if shape[1] < BEST:
        raise SystemExit(f"there are fewer items than the {BEST} to recommend")
    seen, unseen = (Matrix((np.ones(rows.sum()), (users[rows], items[rows])), shape) for rows in (~held, held))
    return seen.sign().astype("float32"), unseen.sign().astype("float32")


def neighbours(seen: Matrix) -> Matrix:
    """Users and then items as the nodes of one graph. An edge weighs 1 / sqrt(the product of its ends' degrees)."""
    edges = Matrix(scipy.sparse.bmat([[None, seen], [seen.T, None]]))
    scale = np.maximum(edges.sum(axis=1), 1) ** -0.5
    return Matrix(edges * scale[:, None] * scale, dtype="float32")


def lightgcn(users: int, items: int) -> tuple[sym.Symbol, sym.Symbol]:
    """The loss, which ranks a chosen item above a random one, and the vectors of all nodes."""
    graph = sym.Variable("graph", stype="csr", shape=(users + items, users + items))
    # Three steps over the graph reach nearly every node, so the gradient may as well be dense.
    table = sym.Variable("table", shape=(users + items, WIDTH), init=graphc.init.Normal(0.1), grad_stype="default")
    layers = [table]
    for _ in range(LAYERS):
        layers.append(graph @ layers[-1])
    vectors = sym.add_n(*layers) / len(layers)

    user, chosen = sym.Variable("user"), sym.Variable("chosen")
    other = sym.random.randint_like(chosen, users, users + items, dtype="int64")
    margin = (vectors[user] * (vectors[chosen] - vectors[other])).sum(axis=1)
    squares = sym.add_n(*((table[node] ** 2).sum(axis=1) for node in (user, chosen, other)))
    return (PENALTY / 2 * squares - sym.log_sigmoid(margin)).mean(), vectors


def trained(seen: Matrix, epochs: int) -> nd.NDArray:
    """The vectors of the users, and then of the items."""
    (users, items), (user, item) = seen.shape, seen.nonzero()
    loss, vectors = lightgcn(users, items)
    exe = loss.simple_bind(optimizer=graphc.optimizer.Adam(learning_rate=RATE), user=(BATCH,), chosen=(BATCH,))
    exe.arg_dict["graph"][:] = nd.sparse.csr_matrix(neighbours(seen))
    print(exe.fallback_report())
    rng = np.random.default_rng(0)
    for _ in range(epochs):
        for rows in np.split(rng.permutation(len(user)), range(BATCH, len(user), BATCH)):
            exe.step(user=user[rows], chosen=users + item[rows])
    return vectors.eval(graph=exe.arg_dict["graph"], table=exe.arg_dict["table"])[0]


def quality(vectors: nd.NDArray, seen: Matrix, unseen: Matrix) -> dict[str, float]:
    """How well each user's best items, less those already seen, match those that were held out."""
    users = seen.shape[0]
    scores = sym.Variable("users") @ sym.Variable("items").T  # which topk never stores whole
    best = sym.topk(scores, k=BEST, exclude=sym.Variable("seen", stype="csr"), dtype="int64")
    [found] = best.eval(users=vectors[:users], items=vectors[users:], seen=nd.sparse.csr_matrix(seen))
    metric = graphc.metric.create([f"recall@{BEST}", f"ndcg@{BEST}"])
    metric.update(nd.sparse.csr_matrix(unseen), found)
    return dict(metric.get_name_value())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a CSV, TSV or Parquet file with a user and an item in each row")
    parser.add_argument("--test", help="another such file")
    parser.add_argument("--user", default="user", help="the users' column")
    parser.add_argument("--item", default="item", help="the items' column")
    parser.add_argument("--header", nargs="+", metavar="NAME", help="the columns of a file that has no header")
    parser.add_argument("--rows", type=int, default=40_000, help="how many pairs to generate")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()

    train, test = (path and read_pairs(path, [args.user, args.item], args.header) for path in (args.train, args.test))
    seen, unseen = matrices(train, test) if args.train else matrices(generated_pairs(args.rows), None)
    for name, value in quality(trained(seen, args.epochs), seen, unseen).items():
        print(f"{name}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
