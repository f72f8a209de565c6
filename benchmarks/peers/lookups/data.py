"""The weights and batches that every system is given, and the check that they all computed the same."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import Arrays, Workload, normal, random_table

_BATCHES = 64


@dataclass(frozen=True)
class Data:
    workload: Workload
    weights: Arrays  # by the names of the workload's symbol
    batches: list[Arrays]


def make(w: Workload) -> Data:
    rng = np.random.RandomState(0)
    batches = w.batches(_BATCHES, rng)
    widths = {"linear": {"w": 1}, "fm": {"w": 1, "v": w.width}}.get(w.model, {"v": w.width})
    layers = {
        "bag": {"head": (1, w.width)},
        "deep": {"fc256": (256, w.fields * w.width + 13), "fc128": (128, 256), "head": (1, 128)},
    }.get(w.model, {})
    tables = {name: random_table(rng, w.rows, width, 0.05) for name, width in widths.items()}
    return Data(w, tables | {f"{name}_weight": normal(rng, shape, 0.05) for name, shape in layers.items()}, batches)


def sample(outputs: Sequence[np.ndarray]) -> list[float]:
    """The first predictions of the last step."""
    return outputs[-1][:32].tolist()


def agree(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Rounding grows over 64 steps, so a few predictions may drift. A wrong step moves most of them."""
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    return all(gap < 0.1 for gap in gaps) and statistics.median(gaps) < 2e-4
