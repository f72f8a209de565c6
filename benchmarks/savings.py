"""The work that graphc leaves out: missed steps of Adam, a catalogue's scores, and masked positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import graphc
from benchmarks import floors
from benchmarks.timing import cycle, fastest, table
from graphc import nd, sym
from graphc.passes.ir.choices import without

ROWS, ITEMS, WIDTH, HISTORIES, STEPS = 1_000_000, 100_000, 64, 256, 50
_rng = np.random.default_rng(0)


def _steps(net: Any, optimizer: Any, feeds: list[dict[str, np.ndarray]], *off: str) -> Callable[[], object]:
    with without(*off):
        exe = net.simple_bind(optimizer=optimizer, fallback="ignore", **{name: x.shape for name, x in feeds[0].items()})
        return cycle(exe.step, [{name: nd.array(x, dtype=x.dtype) for name, x in feed.items()} for feed in feeds])


def _row(words: str, first: float, second: float) -> list[str]:
    return [words, f"{first * 1e3:.2f}", f"{second * 1e3:.2f}", f"{first / second:.2f}"]


def _adam() -> list[str]:
    net = sym.square(sym.Embedding(sym.var("ids"), input_dim=ROWS, output_dim=16).sum(axis=1) - 1)
    ranks = (ROWS ** _rng.random((64, 1024, 26))).astype("int64")
    feeds = [{"ids": ids} for ids in ranks * 1_000_003 % ROWS]
    steps = (_steps(net, graphc.optimizer.Adam(lazy_update=lazy), feeds) for lazy in (False, True))
    return _row("Dense Adam, against lazy Adam, on a million rows of 16", *fastest(*steps, seconds=0.2))


def _softmax() -> list[str]:
    queries = sym.Embedding(sym.var("ids"), input_dim=1000, output_dim=WIDTH)
    scores = sym.FullyConnected(queries, num_hidden=ITEMS, no_bias=True)
    net = -sym.pick(sym.log_softmax(scores), sym.var("ids"))
    step = _steps(net, graphc.optimizer.SGD(), [{"ids": _rng.integers(1000, size=256)}])
    arithmetic = 3 * 2 * 256 * ITEMS * WIDTH / floors.peak()
    return _row(
        "A softmax loss over 100,000 items, against its three products", fastest(step, seconds=0.3)[0], arithmetic
    )


def _positions() -> list[list[str]]:
    ids = sym.var("ids")
    x = sym.Embedding(ids, input_dim=ITEMS, output_dim=WIDTH)
    hidden = sym.relu(sym.FullyConnected(x, num_hidden=4 * WIDTH, flatten=False))
    kept = sym.FullyConnected(hidden, num_hidden=WIDTH, flatten=False) * sym.expand_dims(ids > 0, 2)
    net, drawn = sym.square(kept.sum(axis=1) - 1), _rng.integers(1, ITEMS, (8, HISTORIES, STEPS))
    lengths = _rng.integers(1, 2 * STEPS // 5, (8, HISTORIES, 1))
    short, full = ([{"ids": x} for x in batches] for batches in (drawn * (np.arange(STEPS) < lengths), drawn))
    ways = (short, ()), (full, ()), (full, ("skip_positions",))
    times = fastest(*(_steps(net, graphc.optimizer.SGD(), feeds, *off) for feeds, off in ways), seconds=0.2)
    return [
        _row("Two layers on histories that are one fifth full, against full ones", *times[:2]),
        _row("Those layers on full histories, against the same without the rewrite", *times[1:]),
    ]


def main() -> None:
    table(["A step of", "ms", "Against, ms", "Ratio"], [_adam(), _softmax(), *_positions()])


if __name__ == "__main__":
    main()
