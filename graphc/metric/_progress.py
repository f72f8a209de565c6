"""What training tells the user: a bar on a terminal, and log lines elsewhere."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Iterable
from typing import Any, Self

from graphc.metric import EvalMetric

_BAR_SECONDS, _LINE_SECONDS = 0.2, 30
_WORK_PER_REPORT = 50  # an AUC takes a sort, so reports grow rarer as they grow dearer


def say(logger: Any, line: str) -> None:
    """Log a line. If the user has named no logger, and logging would drop it, it goes to standard error."""
    own = logging.getLogger("graphc")
    if logger is not None or own.isEnabledFor(logging.INFO):
        (logger or own).info("%s", line)
    elif own.level == logging.NOTSET and not logging.root.manager.disable:
        print(line, file=sys.stderr, flush=True)


def figures(pairs: Iterable[tuple[str, Any]], prefix: str = "") -> str:
    return "".join(f" {prefix}{name}={float(value):.6f}" for name, value in pairs)


class Progress:
    """One epoch's report."""

    def __init__(self, logger: Any, shown: bool, epoch: int, batches: int | None, metric: EvalMetric) -> None:
        self.logger, self.shown, self.title, self.metric = logger, shown, f"Epoch[{epoch}]", metric
        self.batches = self.samples = 0
        self.bar: Any = None
        if shown and sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm  # noqa: PLC0415 - slow to import, and only a terminal needs it

            self.bar = tqdm(desc=self.title, total=batches, unit="batch", leave=False, mininterval=0, miniters=1)
        self.interval = _LINE_SECONDS if self.bar is None else _BAR_SECONDS
        self.start = time.perf_counter()
        self.due = self.start + self.interval if shown else math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if self.bar is not None:
            self.bar.close()
        if self.shown and error is None:
            say(self.logger, f"{self.title} {self._summary()}")

    def advance(self, samples: int) -> None:
        self.batches += 1
        self.samples += samples
        if (now := time.perf_counter()) < self.due:
            return
        if self.bar is None:
            say(self.logger, f"{self.title} Batch[{self.batches}] {self._summary()}")
        else:
            self.bar.set_postfix_str(self._summary(), refresh=False)
            self.bar.update(self.batches - self.bar.n)
        self.due = now + max(self.interval, _WORK_PER_REPORT * (time.perf_counter() - now))

    def _summary(self) -> str:
        speed = self.samples / max(time.perf_counter() - self.start, 1e-9)
        return f"{speed:,.0f} samples/s{figures(self.metric.get_global_name_value(), 'Train-')}"
