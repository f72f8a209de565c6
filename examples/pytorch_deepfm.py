"""Train the DeepFM of the library torchfm, unchanged, by a compiled step, or with --eager by PyTorch itself."""

import argparse
from collections.abc import Callable

import numpy as np

import graphc
from graphc.io import FrameIter, Keys

try:
    import torch
    from torchfm.model.dfm import DeepFactorizationMachineModel
except ModuleNotFoundError as error:
    raise SystemExit(f"{error.name} is not installed. This example needs: pip install torch torchfm") from None

from graphc.torch import compile_forward, compile_step

BATCH = 256


def loss_fn(model: torch.nn.Module, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.binary_cross_entropy(model(ids), labels)


def eager_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Callable[..., None]:
    """What `compile_step` replaces."""

    def step(ids: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss_fn(model, ids, labels).backward()
        optimizer.step()

    return step


def read(path: str, args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The key of each field's value in each row, and the labels."""
    columns = {"keys": Keys(args.keys), "label": Keys([args.label])}
    batches = list(FrameIter(path, columns, batch_size=100_000, column_names=args.header))
    if not batches:
        raise SystemExit(f"{path} has no rows")
    keys, labels = (np.concatenate([batch.data[k].asnumpy() for batch in batches]) for k in range(2))
    clicks = np.isin(labels[:, 0], columns["label"].encode({args.label: args.positive}))
    if clicks.all() or not clicks.any():
        raise SystemExit(f"{path} needs rows whose {args.label} is one of --positive {args.positive}, and other rows")
    return keys, clicks


def generated(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The label depends on how a site and an app go together."""
    rng, (tastes, traits) = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 100))
    keys = rng.integers(100, size=(rows, 2))
    return keys, 3 * tastes[keys[:, 0]] * traits[keys[:, 1]] > rng.logistic(size=rows)


def numbered(keys: np.ndarray, known: list[np.ndarray]) -> torch.Tensor:
    """Each field's `known` keys count from 1, and any other is 0."""
    ids = [np.isin(x, seen) * (1 + np.searchsorted(seen, x)) for x, seen in zip(keys.T, known, strict=True)]
    return torch.from_numpy(np.stack(ids, axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="a CSV, TSV or Parquet file")
    parser.add_argument("test", nargs="?", help="another such file, on which the model is scored")
    parser.add_argument("--keys", nargs="+", metavar="COLUMN", help="the columns of ids and categories")
    parser.add_argument("--label", default="label", help="the labels' column")
    parser.add_argument("--positive", nargs="+", default=["1"], metavar="VALUE", help="the labels that mean a click")
    parser.add_argument("--header", nargs="+", metavar="NAME", help="the columns of files that have no header")
    parser.add_argument("--rows", type=int, default=100_000, help="how many rows to generate")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--eager", action="store_true", help="train and predict without graphc's compiler")
    args = parser.parse_args()
    if args.train and not (args.test and args.keys):
        parser.error("a file to train on needs one to test on, and --keys")

    keys, clicks = read(args.train, args) if args.train else generated(args.rows, 1)
    test_keys, test_clicks = read(args.test, args) if args.train else generated(args.rows // 5, 2)
    known = [values[counts > 1] for values, counts in (np.unique(x, return_counts=True) for x in keys.T)]
    ids, labels = numbered(keys, known), torch.from_numpy(clicks).float()

    torch.manual_seed(args.seed)
    model = DeepFactorizationMachineModel(
        [len(seen) + 1 for seen in known], embed_dim=16, mlp_dims=(64, 64), dropout=0.2
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    step = eager_step(model, optimizer) if args.eager else compile_step(model, loss_fn, optimizer)
    rng = np.random.default_rng(args.seed)
    for _ in range(args.epochs):
        for rows in np.array_split(rng.permutation(len(ids)), -(-len(ids) // BATCH)):  # BatchNorm refuses a lone row
            step(ids[rows], labels[rows])
    if not args.eager:
        print(step.fallback_report())

    predict = model.eval() if args.eager else compile_forward(model.eval())
    metric = graphc.metric.create(["auc", "logloss"])
    with torch.no_grad():
        metric.update(test_clicks.astype("float32"), predict(numbered(test_keys, known)).numpy())
    for name, value in metric.get_name_value():
        print(f"{name}: {value:.4f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, graphc.GraphcError) as error:
        raise SystemExit(str(error)) from None
