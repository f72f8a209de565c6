"""Timing of rivals in alternation, so that a machine's drift falls on all alike."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any


def cycle(call: Callable[..., object], feeds: Sequence[Mapping[str, Any]]) -> Callable[[], object]:
    """A function that makes the call on the next feed each time, already warmed up on all of them."""
    for feed in feeds:
        call(**feed)
    endless = itertools.cycle(feeds)
    return lambda: call(**next(endless))


def fastest(*calls: Callable[[], object], rounds: int = 9, seconds: float = 0.04) -> list[float]:
    """Seconds for one call of each: the median over rounds of the mean within a round."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                call()
                count += 1
            times.append(elapsed / count)
    return [statistics.median(times) for times in samples]


def environment(**settings: str) -> dict[str, str]:
    """For a timed process. It leaves out OPENBLAS_*, by which some machines hold BLAS to older instructions."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | settings


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def restart_on_one_thread() -> None:
    """Replace this process by the same command on one thread. BLAS and graphc read their settings as they load."""
    wanted = environment(GRAPHC_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if wanted != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, wanted)
