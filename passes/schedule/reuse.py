"""Finds the tasks whose results hold from one run to the next.

They depend on nothing but the patterns of csr inputs, as the transpose of a constant graph does, or in a prediction on
nothing but weights, as the averages over a graph do.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from graphc.passes.ir import costs
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import (
    PARTITION,
    TILE_NUMBER,
    TILE_START,
    Builtin,
    Kernel,
    Product,
    Routine,
    Stage,
    Task,
    Tiled,
    Transposition,
)


def _expressions(x: Any) -> Iterator[Expr]:
    if isinstance(x, Expr):
        yield x
    elif isinstance(x, Buffer):
        yield from _expressions(x.shape)
    elif isinstance(x, tuple | Kernel | Stage | Product | Transposition | Tiled | Routine):
        for part in x if isinstance(x, tuple) else vars(x).values():
            yield from _expressions(part)


def _sizes(x: Any) -> set[Expr]:
    found = list(expr.walk(*_expressions(x)))
    extents = _expressions(tuple(e.value.extent for e in found if e.op == "var"))
    return {e for e in (*found, *expr.walk(*extents)) if e.op == "size"}


def _is_sized_by(task: Task, reads: Collection[Buffer]) -> bool:
    """Whether it uses no length that another input decides."""
    if isinstance(task, Routine) and not isinstance(task.function, Builtin):
        return False
    own = {TILE_START, PARTITION, TILE_NUMBER, getattr(task, "length", None), getattr(task, "finds", None)}
    return _sizes(task) - own <= _sizes(tuple(reads))


def _following(
    tasks: Sequence[Task], given: Collection[Buffer], supplied: Collection[Buffer]
) -> dict[Task, frozenset[Buffer]]:
    sources, found = {b: frozenset([b]) for b in given}, {}
    writers = Counter(b for task in tasks for b in set(task.writes))
    for task in tasks:
        reads = set(task.reads).difference(task.writes)
        own = all(b not in supplied and writers[b] == 1 for b in task.writes)
        if own and reads and reads <= sources.keys() and _is_sized_by(task, reads):
            found[task] = frozenset().union(*(sources[b] for b in reads))
            sources |= dict.fromkeys(task.writes, found[task])
    return found


def elements_touched(task: Task) -> int:
    return sum(expr.hint(expr.product(b.shape)) for b in {*task.reads, *task.writes})


def reusable(
    phases: Mapping[str, Sequence[Sequence[Task]]],
    patterns: Collection[Buffer],
    weights: Collection[Buffer],
    supplied: Collection[Buffer],
) -> dict[Task, frozenset[Buffer]]:
    """Each such task, with the `patterns` and `weights` that it follows from. It holds until one of them changes."""
    tasks = [task for waves in phases.values() for wave in waves for task in wave]
    found = _following(tasks, {*patterns, *weights}, supplied)
    saved = costs.OPERATION * sum(map(elements_touched, found))
    watched = {b for sources in found.values() for b in sources}.difference(patterns)
    return found if saved >= costs.WATCH * len(watched) else _following(tasks, patterns, supplied)
