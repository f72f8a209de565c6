"""The rewrites and schedules that only save time, by name. Each can be switched off, to test it or to measure it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphc.runtime.errors import InvalidValueError, suggestion
from graphc.runtime.process import settings

CHOICES = (
    "repeat_missed_steps",
    "softmax_by_blocks",
    "split_products",
    "multiply_distinct_ids",
    "merge_sibling_layers",
    "skip_positions",
    "sum_distinct_neighbours",
    "merge_lookups",
    "spread_narrow_gradients",
    "push_gathers",
    "order_axes",
    "find_products",
    "find_transpositions",
    "partition_batches",
    "sum_in_sweeps",
    "inline_arithmetic",
    "factor_outer_products",
    "split_frequent_ids",
    "fuse",
    "rows_abreast",
    "reuse_results",
)
_off: ContextVar[frozenset[str]] = ContextVar("choices that are off", default=frozenset())
_taken: ContextVar[set[str] | None] = ContextVar("choices that a plan has taken", default=None)


def switched_off() -> frozenset[str]:
    """By `without`, or by the environment's GRAPHC_WITHOUT."""
    names = _off.get() | settings.without()
    for name in names.difference(CHOICES):
        raise InvalidValueError(
            f"{name!r} is no choice of the compiler's.{suggestion(name, CHOICES)} The choices are {', '.join(CHOICES)}."
        )
    return names


def is_on(name: str) -> bool:
    assert name in CHOICES, name
    return name not in switched_off()


def take(name: str) -> bool:
    """Whether the choice is on. Ask only once it is known to apply, since the plan then lists it."""
    if (on := is_on(name)) and (taken := _taken.get()) is not None:
        taken.add(name)
    return on


@contextmanager
def recording() -> Iterator[set[str]]:
    """The choices that are taken inside the block."""
    taken = set[str]()
    token = _taken.set(taken)
    try:
        yield taken
    finally:
        _taken.reset(token)


@contextmanager
def without(*names: str) -> Iterator[None]:
    token = _off.set(_off.get().union(names))
    try:
        yield
    finally:
        _off.reset(token)
