"""One request of 26 fields and a history of 50, as a dict of raw values and as the arrays that those become."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphc
from benchmarks.timing import cycle, fastest, table
from graphc import io, sym

FIELDS = [f"C{k}" for k in range(1, 27)]
HISTORY, WIDTH = 50, 16


def raw_rows(count: int) -> list[dict[str, Any]]:
    """Ids of eight hexadecimal digits, as in Criteo's logs, of which one in twenty is missing."""
    random = np.random.default_rng(0)
    ids = np.array([f"{value:08x}" for value in random.integers(2**32, size=1000)])
    return [
        {name: None if random.random() < 0.05 else str(random.choice(ids)) for name in FIELDS}
        | {"seen": random.choice(ids, HISTORY).tolist()}
        for _ in range(count)
    ]


def fitted(rows: Sequence[dict[str, Any]]) -> Any:
    columns = {"fields": io.Keys(FIELDS), "history": io.Keys("seen")}
    vectors = sym.KeyedTable("vectors", WIDTH)
    history = sym.embedding_bag(sym.Variable("history"), vectors, mode="mean")
    features = sym.concat(sym.flatten(vectors[sym.Variable("fields")]), history, dim=1)
    score = sym.FullyConnected(sym.relu(sym.FullyConnected(features, num_hidden=64)), num_hidden=1)
    model = graphc.mod.Module(sym.LogisticRegressionOutput(score, name="click"), list(columns))
    labelled = [row | {"click": k % 2} for k, row in enumerate(rows)]
    model.fit(io.FrameIter(labelled, columns, "click", 64), num_epoch=1, progress=False)
    return model


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=256, help="how many different ones take turns")
    rows = raw_rows(parser.parse_args(argv).requests)
    model = fitted(rows)
    encoded = [{name: column.encode([row]).asnumpy() for name, column in model.columns.items()} for row in rows]
    for row, arrays in zip(rows, encoded, strict=True):
        np.testing.assert_array_equal(model.predict(row).asnumpy(), model.predict(arrays).asnumpy())
    forms = {"Encoded arrays": encoded, "Raw values in a dict": rows}
    seconds = fastest(*(cycle(model.predict, [{"eval_data": x} for x in requests]) for requests in forms.values()))
    figures = [
        (name, f"{t * 1e6:.0f}", f"{(t - seconds[0]) * 1e6:.0f}") for name, t in zip(forms, seconds, strict=True)
    ]
    table(["One request", "µs", "µs over the encoded one"], figures)


if __name__ == "__main__":
    main(None)
