"""A server that stays up: taking in a checkpoint of the changes, and memory over many requests."""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

import graphc
from benchmarks.keyed import SCATTER, resident
from benchmarks.timing import table
from graphc import nd, sym
from graphc.io import DataBatch, FrameIter, Keys
from graphc.module import Module

WIDTH, ROUNDS = 32, 9
TABLES = {
    "keyed": lambda rows: sym.KeyedTable("items", WIDTH),
    "row_sparse": lambda rows: sym.Variable("items", shape=(rows, WIDTH), stype="row_sparse"),
    "dense": lambda rows: sym.Variable("items", shape=(rows, WIDTH)),
}


def taking_in(kind: str, rows: int, folder: str) -> list[str]:
    """Each round times a full load, and then the next changes going into a server that has just predicted."""
    score = sym.FullyConnected(TABLES[kind](rows)[sym.Variable("data")], num_hidden=1)
    trainer, prefix = Module(sym.LogisticRegressionOutput(score, name="click")), f"{folder}/{kind}"
    trainer.bind([("data", (1024,))], [("click_label", (1024, 1))])
    trainer.init_params()
    trainer.init_optimizer(optimizer="adagrad")
    factor, random = SCATTER if kind == "keyed" else 1, np.random.default_rng(0)

    def train(ids: np.ndarray) -> None:
        trainer.forward_backward(DataBatch([nd.array(ids * factor, dtype="int64")], [nd.ones((len(ids), 1))]))
        trainer.update()

    for ids in np.array_split(np.arange(rows), 64):
        train(ids)
    trainer.save_checkpoint(prefix, 0)
    server, full, changes = Module.load(prefix, 0), [], []
    for epoch in range(1, ROUNDS + 1):
        train(ids := random.choice(rows, rows // 1000, replace=False))
        trainer.save_checkpoint(prefix, epoch, since=epoch - 1)
        start = time.perf_counter()
        loaded = Module.load(prefix, 0)
        full.append(time.perf_counter() - start)
        del loaded
        server.predict(ids * factor)
        start = time.perf_counter()
        server.load_params(f"{prefix}-{epoch:04d}.params")
        changes.append(time.perf_counter() - start)
        np.testing.assert_allclose(server.predict(ids * factor), trainer.predict(ids * factor), rtol=1e-5)
    whole, part = statistics.median(full), statistics.median(changes)
    return [kind, f"{whole * 1e3:.1f} ms", f"{part * 1e3:.2f} ms", f"{part / whole:.2%}"]


def request(random: np.random.Generator, rows: int, first: int) -> dict[str, list[object]]:
    """Raw items from `first` on, with histories whose greatest length is another each time."""
    longest = random.integers(1, 51)
    seen = [random.integers(first, first + 20_000, random.integers(1, longest + 1)).tolist() for _ in range(rows)]
    return {"item": random.integers(first, first + 20_000, rows).tolist(), "seen": [*seen]}


def train_days(prefix: str, days: int) -> None:
    """Items come and go, and the table is full from the first day on."""
    items, random = sym.KeyedTable("items", WIDTH, max_rows=15_000), np.random.default_rng(0)
    score = (items[sym.Variable("item")] * sym.embedding_bag(sym.Variable("seen"), items, padding_id=0)).sum(axis=1)
    model = Module(sym.LogisticRegressionOutput(score, sym.Variable("click")), ["item", "seen"])
    columns = {"item": Keys("item"), "seen": Keys("seen", namespace="item")}
    for day in range(days + 1):
        rows = 64 if day else 4096
        frame = request(random, rows, 100 * day) | {"click": random.integers(2, size=rows).tolist()}
        model.fit(FrameIter(pa.table(frame), columns, "click", 64), optimizer="adagrad", num_epoch=1, progress=False)
        model.save_checkpoint(prefix, day, since=day - 1 if day else None)


def staying_up(requests: int, folder: str) -> list[list[str]]:
    """One thread answers requests, and another takes in a file of changes after every 200."""
    prefix, days = f"{folder}/days", requests // 200
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as trainer:
        trainer.submit(train_days, prefix, days).result()
    server, random, found = Module.load(prefix, 0), np.random.default_rng(1), []
    due, taken = threading.Semaphore(0), list[int]()

    def follow() -> None:
        for day in range(1, days + 1):
            due.acquire()
            server.load_params(f"{prefix}-{day:04d}.params")
            Path(f"{prefix}-{day - 1:04d}.params").unlink()  # so no earlier file can have been needed
            taken.append(day)

    (follower := threading.Thread(target=follow, daemon=True)).start()
    for count in range(1, requests + 1):
        server.predict(request(random, int(random.integers(1, 33)), count // 2))
        if count % 200 == 0:
            due.release()
        if count == requests:
            follower.join()
        if count % (requests // 10) == 0:
            found.append([f"{count:,}", str(len(taken)), f"{resident() / 1e6:.1f} MB"])
    assert len(taken) == days
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the table, or 0 to leave that part out")
    parser.add_argument("--requests", type=int, default=100_000, help="or 0 to leave that part out")
    options = parser.parse_args()
    graphc.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        if options.rows:
            header = [f"{options.rows:,} rows of {WIDTH}", "Module.load", "Changes of 0.1% of the rows", "Share"]
            table(header, (taking_in(kind, options.rows, folder) for kind in TABLES))
        if options.requests:
            table(["Requests", "Files of changes taken in", "Resident memory"], staying_up(options.requests, folder))


if __name__ == "__main__":
    main()
