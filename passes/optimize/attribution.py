"""Which of the user's nodes a primitive computes, once equal work has been merged and inlined.

Merged work keeps the origin of the first node that asked for it, which says nothing about the others that read it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphc.passes.ir.nodes import Origin
from graphc.passes.ir.primitives import Compute, Graph, Primitive
from graphc.runtime.ir.loops import is_indirect

SHARED = "<shared>"  # in place of a parameter's name, for work that the updates of several have in common


def _updated(p: Primitive) -> str | None:
    origin = p.origins[0]
    return origin.name if origin.phase == "update" and origin.op != "clip_global_norm" else None


def mark_shared_updates(graph: Graph) -> Graph:
    """Work such as a step's learning rate belongs to no one parameter."""
    shared: set[Primitive] = set()
    for p in reversed(graph.primitives):
        if not isinstance(p, Compute) or not (name := _updated(p)):
            continue
        if any(r in shared or _updated(r) not in (name, None) for r in graph.readers[p.target]):
            shared.add(p)
    marked = (replace(p, origins=(replace(p.origins[0], name=SHARED),)) if p in shared else p for p in graph.primitives)
    return graph.with_primitives(list(marked)) if shared else graph


def _is_view(p: Primitive) -> bool:
    """Whether it is a constant, or only renames the elements of another buffer."""
    return isinstance(p, Compute) and p.value.op in ("load", "const") and not any(map(is_indirect, p.value.args))


def computing(graph: Graph) -> set[Origin]:
    """The nodes that are more than views. A check of ids does not count, since it is no part of their value."""
    work = (p for p in graph.primitives if not _is_view(p) and not (isinstance(p, Compute) and p.check))
    return {origin for p in work for origin in p.origins}


def inherited(p: Compute, computing: set[Origin]) -> Iterator[Origin]:
    """The origins that a reader gains when `p` is inlined. A node with real work is not named for a view."""
    view = _is_view(p)
    return (o for o in p.origins if o.name != SHARED and not (view and o in computing))
