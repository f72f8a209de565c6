"""The fallback policy: whether a fallback is ignored, warned of, or refused."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from graphc._running.report import FallbackReport
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Origin
from graphc.passes.schedule.scans import Scan
from graphc.runtime.errors import InvalidValueError, user_location
from graphc.runtime.memory.buffers import memory_limit
from graphc.runtime.memory.store import Store

_POLICIES = ("warn", "error", "ignore")
_policy: ContextVar[str | None] = ContextVar("fallback", default=None)
_shown: dict[str, dict] = {}


class FallbackWarning(UserWarning):
    """A sparse value has to become dense, or a whole table has to be swept."""


class FallbackError(InvalidValueError):
    """A fallback or table scan under the policy "error", or a fallback that cannot fit. `report` has the records."""

    def __init__(self, message: str, report: FallbackReport | None = None) -> None:
        super().__init__(message)
        self.report = report


def _valid(policy: str, source: str) -> str:
    if policy not in _POLICIES:
        raise InvalidValueError(f"{source} is {policy!r}; expected 'warn', 'error' or 'ignore'")
    return policy


@contextmanager
def fallback(policy: str) -> Iterator[None]:
    """Inside the block, bindings and array operations "warn" of each fallback, raise an "error", or "ignore" it."""
    token = _policy.set(_valid(policy, "the fallback policy"))
    try:
        yield
    finally:
        _policy.reset(token)


def policy(given: str | None = None) -> str:
    if given is not None:
        return _valid(given, "fallback")
    if chosen := _policy.get():
        return chosen
    if chosen := os.environ.get("GRAPHC_FALLBACK"):
        return _valid(chosen, "GRAPHC_FALLBACK")
    return "ignore" if os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") == "0" else "warn"


def enforce(fallbacks: Sequence[Fallback], policy: str, wording: type[FallbackReport] = FallbackReport) -> None:
    if huge := [f for f in fallbacks if f.nbytes > memory_limit()]:
        report = wording(huge)
        raise FallbackError(
            f"a fallback needs more than the {memory_limit():,} bytes that this process may use:\n{report}", report
        )
    report = wording(fallbacks)
    if fallbacks and policy == "error":
        raise FallbackError(f"the fallback policy is 'error':\n{report}", report)
    for location, text in report._warnings() if policy == "warn" else ():
        file, _, line = location.rpartition(":")
        # Python's default filter then shows a repeated operation once for each line.
        warnings.warn_explicit(f"\n{text}", FallbackWarning, file, int(line), registry=_shown.setdefault(file, {}))


def scan_policy(given: str) -> str:
    if given not in ("report", "error"):
        raise InvalidValueError(f"table_scans is {given!r}; expected 'report' or 'error'")
    return given


def enforce_scans(scans: Sequence[Scan], policy: str) -> None:
    if scans and policy == "error":
        report = FallbackReport([], scans)
        raise FallbackError("table_scans is 'error':\n" + "\n\n".join(map(str, report.table_scans)), report)


def report_conversion(op: str, store: Store, reason: str, remedy: str = "convert", given: str | None = None) -> None:
    """Apply the policy to a conversion of `store` to dense that is made outside any graph."""
    origin, stypes = Origin(op, op, user_location()), ((store.stype,), ("default",))
    enforce(
        [Fallback(origin, "the array", store.shape, store.shape, store.dtype, *stypes, reason, remedy)], policy(given)
    )
