"""Predict ratings from the product of a user's and an item's vector."""

import argparse
import re
from pathlib import Path

import numpy as np

import graphc
from graphc import sym


def read_ratings(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lines that start with user, item and rating, as MovieLens's do. The first may be a header."""
    rows = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig").splitlines(), 1):
        try:
            user, item, rating, *_ = re.split(r"\s*(?:::|,|\s)\s*", line.strip())
            rows.append((user, item, float(rating)))
        except ValueError:
            if number > 1 and line.strip():
                raise SystemExit(f"{path}, line {number}: expected a user, an item and a rating") from None
    if len(rows) < 2:
        raise SystemExit(f"{path} has fewer than two ratings")
    users, items, ratings = zip(*rows, strict=True)
    return np.unique(users, return_inverse=True)[1], np.unique(items, return_inverse=True)[1], np.array(ratings)


def generated_ratings(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hundred ratings for each user, from hidden tastes of rank 4 and noise of 0.3."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(rows // 100 + 1, size=rows), rng.integers(rows // 200 + 1, size=rows)
    tastes, traits = rng.normal(0, 0.7, (2, rows // 100 + 1, 4))
    return users, items, 3 + (tastes[users] * traits[items]).sum(axis=1) + rng.normal(0, 0.3, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?", help="lines of user, item and rating, parted by commas, spaces or ::")
    parser.add_argument("--rows", type=int, default=500_000, help="how many ratings to generate")
    parser.add_argument("--factors", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()

    users, items, ratings = read_ratings(args.ratings) if args.ratings else generated_ratings(args.rows)
    held = np.random.default_rng(0).permutation(len(ratings)) < len(ratings) / 10
    train = graphc.io.NDArrayIter({"user": users[~held], "item": items[~held]}, ratings[~held], 512, shuffle=True)
    valid = graphc.io.NDArrayIter({"user": users[held], "item": items[held]}, ratings[held], 512)

    def vectors(name: str, count: int) -> sym.Symbol:
        table = sym.Variable(f"{name}_weight", shape=(count, args.factors), stype="row_sparse")
        return table[sym.Variable(name)]

    mean = float(ratings[~held].mean())
    score = mean + (vectors("user", users.max() + 1) * vectors("item", items.max() + 1)).sum(axis=1)
    model = graphc.mod.Module(sym.LinearRegressionOutput(score, name="rating"), data_names=["user", "item"])
    optimizer = graphc.optimizer.Adam(learning_rate=0.02, wd=0.03)
    model.fit(train, valid, "rmse", optimizer=optimizer, initializer=graphc.init.Normal(0.1), num_epoch=args.epochs)

    print(model.executor.fallback_report())
    print(f"RMSE of the mean: {np.sqrt(np.mean((ratings[held] - mean) ** 2)):.4f}")
    print(f"RMSE: {dict(model.score(valid, 'rmse'))['rmse']:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
