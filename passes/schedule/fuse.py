"""Gathers primitives into kernels, and kernels into waves.

Primitives over the same rows share a kernel if each needs only its own row of the others. Every other dependence
puts the reader in a later wave, so no fusion can make a cycle.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import networkx as nx

from graphc.passes.ir.nodes import Origin, ordered
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, Use, Write, uses
from graphc.runtime.codegen.analysis import pieces
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import Kernel, Stage, Task, row_axis

PHASES = ("forward", "states", "backward", "step")

_MOST_STAGES = 40  # LLVM's time grows faster than a kernel's length
_LONGEST_TEMPORARY = 1024  # elements; a kernel's temporaries are on the stack


class Schedule(NamedTuple):
    phases: dict[str, tuple[tuple[Task, ...], ...]]
    origins: dict[Task, tuple[Origin, ...]]


def _rows(p: Compute | Write | Stage) -> Dim:
    return p.axes[0].value.extent if p.axes else 1


def _is_long(p: Primitive) -> bool:
    """A concatenation of so many arrays that it takes several kernels, which it shares with nothing."""
    if not isinstance(p, Compute) or p.value.op != "branch":
        return False
    if not all(isinstance(v.value.extent, int) for v in p.value.args[0].free):  # else no two pieces share their code
        return False
    return sum(e.op == "branch" for e in expr.walk(p.value)) > _MOST_STAGES


def _stops_program(p: Primitive) -> bool:
    """A check of ids, or a size that may turn out too large, both of which must come before any write."""
    if isinstance(p, RoutineCall):
        return callable(p.routine.function) or (p.routine.finds is not None and p.routine.finds.value.bound is None)
    return isinstance(p, Compute) and p.check is not None


def _same_row(writer: Compute | Write, reader: Compute | Write, reads: Sequence[Use], packed: int = 1) -> bool:
    """Whether each row of the reader touches only what the same row of the writer writes.

    A bitmap has `packed` rows to an element, of which each row sets and reads only its own bit.
    """
    if _rows(writer) != _rows(reader) or any(u.load.op != "load" for u in reads):
        return False
    if not writer.axes:
        return True
    row = {writer.axes[0]: reader.axes[0]}
    deciding = [(k, expr.substitute(i, row)) for k, i in enumerate(writer.index) if writer.axes[0] in i.free]
    if packed > 1 and [k for k, _ in deciding] != [0]:
        return False
    return all(u.load.args[k] is i // packed or writer.target.shape[k] == 1 for u in reads for k, i in deciding)


def _dependences(graph: Graph, members: list[Primitive], fusing: bool) -> nx.DiGraph:
    """An edge's `gap` is 0 if its ends may share a kernel, else 1."""
    edges = nx.DiGraph()
    edges.add_nodes_from(members)
    loads = {p: uses(p) for p in members if not isinstance(p, RoutineCall)}
    long = set(filter(_is_long, members))

    def link(first: Primitive, second: Primitive, shared: bool) -> None:
        if first in edges and first is not second:
            shared = shared and fusing and first not in long and second not in long
            gap = max(int(not shared), edges.get_edge_data(first, second, {"gap": 0})["gap"])
            edges.add_edge(first, second, gap=gap)

    def shares(writer: Primitive, reader: Primitive, buffer: Buffer, packed: int = 1) -> bool:
        if isinstance(writer, RoutineCall) or isinstance(reader, RoutineCall) or reader not in loads:
            return False
        return not _stops_program(writer) and _same_row(writer, reader, loads[reader][buffer], packed)

    for p in members:
        for source in graph.needs(p):
            link(source, p, shares(source, p, source.writes[0]) if source.writes else False)
        if isinstance(p, Write):
            for buffer, packed in ((p.target, 1), *([(p.bitmap, 8)] if p.bitmap else [])):
                for reader in graph.readers[buffer]:
                    link(reader, p, shares(p, reader, buffer, packed))
    guards = [p for p in members if _stops_program(p)]
    if guards:
        early = set(ordered(guards, edges.predecessors))
        edges.add_edges_from(((guard, "checked") for guard in guards), gap=1)
        visible = (p for p in members if isinstance(p, Write) or any(b in graph.results for b in p.writes))
        edges.add_edges_from((("checked", p) for p in visible if p not in early), gap=0)
    return edges


def _levels(edges: nx.DiGraph) -> dict[Primitive, int]:
    """Each primitive as early as it can be, unless a later place is in the kernel that reads it."""
    order = list(nx.topological_sort(edges))
    level: dict = {}
    for p in order:
        # Checks of inputs have the first wave to themselves, so that a sort runs beside the work that follows them.
        first = (
            0
            if isinstance(p, Compute) and (p.check or any(q.check for q in edges.succ[p] if isinstance(q, Compute)))
            else 1
        )
        level[p] = max([first, *(level[q] + edge["gap"] for q, edge in edges.pred[p].items())])
    # Stores that share their work, as a weight's and its states' do, all wait for the last of them.
    shared = nx.Graph((a, b) for a, b, gap in edges.edges(data="gap") if not gap and a != "checked")
    for component in nx.connected_components(shared):
        stores = [p for p in component if isinstance(p, Write)]
        level.update(dict.fromkeys(stores, max((level[p] for p in stores), default=0)))
    for p in reversed(order):
        if isinstance(p, Compute) and edges.succ[p]:
            latest = min(level[q] - edge["gap"] for q, edge in edges.succ[p].items())
            if any(level[q] == latest and not edge["gap"] for q, edge in edges.succ[p].items()):
                level[p] = latest
    return level


def _in_row(p: Compute | Write | Stage, row: Expr) -> Stage:
    """The work for one of a kernel's rows, which takes the place of the first axis."""
    own = {p.axes[0]: row} if p.axes else {}
    index = tuple(expr.substitute(i, own) for i in p.index)
    return Stage(p.target, p.axes[1:], index, expr.substitute(p.value, own))


def _kernel(members: Sequence[Compute | Write], graph: Graph, kept: set[Buffer]) -> Kernel:
    row, inside = expr.var(_rows(members[0]), "row"), set(members)
    stages, temporaries = [], set()
    for p in members:
        stage = _in_row(p, row)
        stages.append(stage)
        if isinstance(p, Write) and p.bitmap:
            marked = tuple(a for a in stage.axes if a in stage.index[0].free)
            stages.append(Stage(p.bitmap, marked, stage.index[:1], expr.const(1, "uint8"), sets_bit=True))
        elif isinstance(p, Compute) and p.target not in kept and inside.issuperset(graph.readers[p.target]):
            length = expr.product(p.target.shape[(row_axis(p.target) or 0) + 1 :])
            if isinstance(length, int) and length <= _LONGEST_TEMPORARY:
                temporaries.add(p.target)
    return Kernel(row, tuple(stages), frozenset(temporaries))


def _divided(p: Compute | Write) -> Iterator[Kernel]:
    """A long concatenation's kernels. They write apart, and mostly have the same code."""
    by_rows: dict[Dim, list[Stage]] = defaultdict(list)
    for piece in pieces(Stage(p.target, p.axes, p.index, p.value)):
        by_rows[_rows(piece)].append(piece)
    for rows, its in by_rows.items():
        row = expr.var(rows, "row")
        stages = [_in_row(piece, row) for piece in its]
        for k in range(0, len(stages), _MOST_STAGES):
            yield Kernel(row, tuple(stages[k : k + _MOST_STAGES]), frozenset())


def _batches(members: list[Compute | Write], edges: nx.DiGraph) -> Iterator[tuple[int, list[Compute | Write]]]:
    """The kernels for one level's primitives over the same rows, each with how many waves it has to wait."""
    position = {p: k for k, p in enumerate(members)}
    batch: list[Compute | Write] = []
    for component in sorted(
        nx.weakly_connected_components(edges.subgraph(members)), key=lambda c: min(map(position.__getitem__, c))
    ):
        joined = sorted(component, key=lambda p: (isinstance(p, Write), position[p]))
        if len(joined) > _MOST_STAGES:
            yield from enumerate(joined[k : k + _MOST_STAGES] for k in range(0, len(joined), _MOST_STAGES))
            continue
        if len(batch) + len(joined) > _MOST_STAGES:
            yield 0, batch
            batch = []
        batch = sorted(batch + joined, key=lambda p: isinstance(p, Write))
    if batch:
        yield 0, batch


def fuse(graph: Graph, fusing: bool = True) -> Schedule:
    kept = {*graph.results, *(p.check.source for p in graph.primitives if isinstance(p, Compute) and p.check)}
    schedule, placed = Schedule({}, {}), set[Primitive]()
    for phase in PHASES:
        needed = set(ordered(graph.roots(phase), graph.needs)) - placed
        placed |= needed
        members = [p for p in graph.primitives if p in needed]
        edges = _dependences(graph, members, fusing)
        level = _levels(edges)
        waves: dict[tuple[int, int], list[Task]] = defaultdict(list)
        alike: dict[tuple, list[Compute | Write]] = defaultdict(list)
        for p in members:
            if isinstance(
                p, RoutineCall
            ):  # first in its wave, since it may not be divisible. Python runs between waves.
                waves[level[p], -callable(p.routine.function)].append(p.routine)
                schedule.origins[p.routine] = p.origins
            else:
                alike[level[p], _rows(p), (fusing and not _is_long(p)) or p].append(p)
        for (at, _, _), group in alike.items():
            for delay, batch in _batches(group, edges):
                kernels = list(_divided(batch[0])) if _is_long(batch[0]) else [_kernel(batch, graph, kept)]
                waves[at, delay] += kernels
                origins = tuple(dict.fromkeys(itertools.chain(*(p.origins for p in batch))))
                schedule.origins.update(dict.fromkeys(kernels, origins))
        schedule.phases[phase] = tuple(tuple(waves[key]) for key in sorted(waves))
    return schedule
