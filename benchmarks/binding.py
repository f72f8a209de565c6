"""How the time to bind and take a first step grows with the size of the graph."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import graphc
from benchmarks.timing import table
from graphc import sym


def _chain(length: int) -> tuple[Any, np.ndarray]:
    net = sym.Variable("data") * sym.Variable("weight", shape=(1, 8))
    for _ in range(length // 2):
        net = sym.tanh(net) * 1.01
    return net, np.ones((4, 8), np.float32)


def _tables(count: int) -> tuple[Any, np.ndarray]:
    ids = sym.split(sym.Variable("data"), num_outputs=count, axis=1, squeeze_axis=True)
    rows = [sym.Embedding(column, input_dim=100 + k, output_dim=8) for k, column in enumerate(ids)]
    return sym.FullyConnected(sym.concat(*rows, dim=1), num_hidden=1), np.ones((4, count), np.int64)


def _seconds(build: Callable[[int], tuple[Any, np.ndarray]], size: int) -> tuple[float, float]:
    net, data = build(size)
    start = time.perf_counter()
    exe = net.simple_bind(optimizer=graphc.optimizer.AdaGrad(), data=data.shape)
    bound = time.perf_counter()
    exe.step(data=data)
    return bound - start, time.perf_counter() - bound


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also 100,000 operators and 5,000 tables, in minutes")
    factors, rows = (1, 10, 100) if parser.parse_args(argv).large else (1, 10), []
    for name, build, least in (("operators in a chain", _chain, 1000), ("tables", _tables, 50)):
        _seconds(build, least // 2)
        for size in (least * factor for factor in factors):
            bind, step = _seconds(build, size)
            rows.append((f"{size:,} {name}", f"{bind:.2f}", f"{step:.2f}", f"{(bind + step) / size * 1e3:.1f}"))
    table(["Graph", "Bind, s", "First step, s", "Both, ms for each"], rows)


if __name__ == "__main__":
    main(None)
