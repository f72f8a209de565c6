"""Finds the tasks that depend on nothing but the patterns of csr inputs, such as the transpose of a constant graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import Builtin, Kernel, Routine, Task


def reusable(
    phases: Mapping[str, Sequence[Sequence[Task]]], patterns: Collection[Buffer], supplied: Collection[Buffer]
) -> dict[Task, frozenset[Buffer]]:
    """Each such task, with the `patterns` that it follows from. What it writes holds until one of them changes."""
    tasks = [task for waves in phases.values() for wave in waves for task in wave]
    sources, found = {b: frozenset([b]) for b in patterns}, {}
    writers = Counter(b for task in tasks for b in task.writes)
    for task in tasks:
        reads = set(task.reads).difference(task.writes)
        own = all(b not in supplied and writers[b] == 1 for b in task.writes)
        if own and reads and reads <= sources.keys() and _is_sized_by(task, reads):
            found[task] = frozenset().union(*(sources[b] for b in reads))
            sources |= dict.fromkeys(task.writes, found[task])
    return found


def _is_sized_by(task: Task, reads: Collection[Buffer]) -> bool:
    """Whether its loops run over what it reads, and not over a length that another input decides."""
    if not isinstance(task, Kernel):
        return isinstance(task, Routine) and isinstance(task.function, Builtin)
    lengths = {n for b in reads for n in b.shape}
    extents = (v.value.extent for stage in task.stages for v in (task.row, *stage.axes))
    return all(isinstance(n, int) or n in lengths for n in extents)
