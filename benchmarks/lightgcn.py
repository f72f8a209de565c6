"""Trains `examples/lightgcn.py`, and the same model in PyTorch. The times include binding, and leave out imports."""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import table
from examples import lightgcn
from graphc import nd


def _in_torch(python: str, seen: lightgcn.Matrix, epochs: int) -> tuple[float, nd.NDArray]:
    graph, (user, item) = lightgcn.neighbours(seen), seen.nonzero()
    threads = int(os.environ.get("GRAPHC_NUM_THREADS", len(os.sched_getaffinity(0))))
    sizes = *seen.shape, lightgcn.WIDTH, lightgcn.LAYERS, lightgcn.BATCH, epochs, threads
    edges = {"indptr": graph.indptr.astype("int32"), "indices": graph.indices.astype("int32"), "data": graph.data}
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "given.npz"), Path(folder, "result.npz")
        np.savez(given, sizes=sizes, rates=(lightgcn.RATE, lightgcn.PENALTY), user=user, item=item, **edges)
        subprocess.run([python, "-P", Path(__file__).with_name("lightgcn_torch.py"), given, result], check=True)
        with np.load(result) as theirs:
            return float(theirs["seconds"]), nd.array(theirs["vectors"])


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lastfm", type=Path, metavar="FOLDER", help="train.tsv and test.tsv: user, artist and plays")
    parser.add_argument("--torch", metavar="PYTHON", help="a Python that has PyTorch")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args(argv)
    if args.lastfm:
        header = ["user", "item", "plays"]
        pairs = (lightgcn.read_pairs(args.lastfm / name, header[:2], header) for name in ("train.tsv", "test.tsv"))
        seen, unseen = lightgcn.matrices(*pairs)
    else:
        seen, unseen = lightgcn.matrices(lightgcn.generated_pairs(40_000), None)

    runs = {}
    for name in ("graphc, first in its process", "graphc, again"):
        start = time.perf_counter()
        vectors = lightgcn.trained(seen, args.epochs)
        runs[name] = time.perf_counter() - start, vectors
    if args.torch:
        runs["PyTorch"] = _in_torch(args.torch, seen, args.epochs)
    rows = [
        (name, f"{seconds:.2f}", *(f"{x:.4f}" for x in lightgcn.quality(vectors, seen, unseen).values()))
        for name, (seconds, vectors) in runs.items()
    ]
    table(["LightGCN", "Seconds", f"recall@{lightgcn.BEST}", f"NDCG@{lightgcn.BEST}"], rows)


if __name__ == "__main__":
    main(None)
