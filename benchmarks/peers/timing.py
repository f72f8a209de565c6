"""The timing loop, which is the same for every system."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# A step and its feeds. The step trains on one feed, and returns the finished outputs from before the update.
Training = tuple[Callable[[Any], Any], Sequence[Any]]


def measure(prepare: Callable[[], Training]) -> tuple[float, float, list[np.ndarray]]:
    """Seconds for a step, seconds from the start to the end of the first step, and the first pass's outputs."""
    start = time.perf_counter()
    step, feeds = prepare()
    outputs = [np.array(step(feeds[0])).ravel()]
    first = time.perf_counter() - start
    outputs += [np.array(step(feed)).ravel() for feed in feeds[1:]]
    passes: list[float] = []
    deadline = time.perf_counter() + 1
    while len(passes) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for feed in feeds:
            step(feed)
        passes.append((time.perf_counter() - start) / len(feeds))
    return statistics.median(passes), first, outputs
