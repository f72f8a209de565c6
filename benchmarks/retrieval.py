"""The best items for each user, leaving out those seen, beside PyTorch's product and `topk` in blocks."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks.peers import environments
from benchmarks.timing import environment, fastest, table
from graphc import nd, sym
from graphc.runtime.process import settings

SEEN = 50  # items for each user

# Each shape of block is tried once, and the fastest is timed.
TORCH = """
import statistics, sys, time
import numpy as np, torch

folder, k, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(threads)
users, items, rows, columns = map(torch.from_numpy, np.load(f"{folder}/inputs.npz").values())

def best(height, width):
    results, room = [], torch.empty(min(height, len(users)) * min(width, len(items)))
    for top in range(0, len(users), height):
        block, values, ids = users[top : top + height], [], []
        own = (rows >= top) & (rows < top + height)
        r, c = rows[own] - top, columns[own]
        for left in range(0, len(items), width):
            part = items[left : left + width]
            scores = torch.mm(block, part.T, out=room[: len(block) * len(part)].view(len(block), -1))
            inside = (c >= left) & (c < left + width)
            scores[r[inside], c[inside] - left] = -torch.inf
            found = scores.topk(min(k, len(part)), sorted=False)
            values.append(found.values)
            ids.append(found.indices + left)
        results.append(torch.cat(ids, 1).gather(1, torch.cat(values, 1).topk(k).indices))
    return torch.cat(results)

def seconds(shape):
    start = time.perf_counter()
    best(*shape)
    return time.perf_counter() - start

shape = min([(64, len(items)), (256, 65536), (1024, 16384), (128, 16384)], key=seconds)
np.save(f"{folder}/ids.npy", best(*shape).numpy())
print(statistics.median(seconds(shape) for _ in range(3)), *shape)
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retrieval", description=__doc__)
    for name, default in {"users": 1000, "items": 1_000_000, "width": 64, "k": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    users, items = (rng.standard_normal((n, options.width), "float32") for n in (options.users, options.items))
    rows, columns = np.arange(options.users).repeat(SEEN), rng.integers(options.items, size=options.users * SEEN)
    seen = scipy.sparse.csr_matrix((np.ones(len(rows), "float32"), (rows, columns)), (options.users, options.items))

    scores = sym.dot(sym.var("users"), sym.var("items"), transpose_b=True)
    net = sym.topk(scores, k=options.k, dtype="int64", exclude=sym.var("seen", stype="csr"))
    arrays = {"users": nd.array(users), "items": nd.array(items), "seen": nd.sparse.csr_matrix(seen)}
    exe = net.bind(None, arrays, grad_req="null")
    ids = exe.forward()[0].asnumpy()
    [ours] = fastest(exe.forward, rounds=3)

    threads = str(settings.threads())
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "inputs.npz", users, items, rows, columns)
        command = [environments.python("modern"), "-c", TORCH, folder, str(options.k), threads]
        theirs, *block = subprocess.check_output(command, text=True, env=environment()).split()
        agreement = (np.load(Path(folder) / "ids.npy") == ids).mean()
    if agreement < 0.99:  # rounding may swap neighbours
        raise SystemExit(f"Only {agreement:.1%} of the ids agree with PyTorch's.")
    print(f"The top {options.k} of {options.items:,} items of width {options.width}, for {options.users:,} users.\n")
    row = [f"{ours:.3f}", f"{float(theirs):.3f}", " x ".join(block), f"{float(theirs) / ours:.1f}", f"{agreement:.2%}"]
    table(["graphc, s", "PyTorch, s", "PyTorch's block", "Times as fast", "Equal ids"], [row])


if __name__ == "__main__":
    main()
