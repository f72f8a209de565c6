"""Gathers primitives into kernels, kernels into tiled tasks, and tasks into waves.

Primitives over the same rows share a kernel if each needs only its own row of the others. Those over a batch that is
taken in tiles share a task if each needs only its own example. Every other dependence puts the reader in a later wave,
so no fusion can make a cycle.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx

from graphc.passes.ir import costs
from graphc.passes.ir.nodes import Origin, ordered
from graphc.passes.ir.primitives import Compute, Graph, Primitive, Recurrence, RoutineCall, Use, Write
from graphc.passes.schedule import batches, matrices, recurrences, tiles
from graphc.passes.schedule.vectors import with_vectors
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import Kernel, Stage, Task, is_indirect, pieces, row_axis
from graphc.runtime.routines import patterns

PHASES = ("forward", "states", "backward", "step")

_MOST_STAGES = 40  # LLVM's time grows faster than a kernel's length
_LONGEST_TEMPORARY, _STACK = 4096, 40 << 10  # elements of one of a kernel's temporaries and of all, on its stack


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
    if isinstance(p, Recurrence):
        return any(member.check for member in p.members)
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


def _is_loops(p: Primitive) -> bool:
    return isinstance(p, Write) or (isinstance(p, Compute) and p.form == "loops" and not p.partitioned)


def _lists_ids(p: Primitive, graph: Graph) -> bool:
    """Whether it only lays out ids for a sort, which should start as early as it can."""
    if not isinstance(p, Compute) or p.target in graph.results or not p.reads:
        return False
    direct = all(not any(map(is_indirect, e.args)) for e in expr.walk(p.value) if e.op == "load")
    checked = all(isinstance(q := graph.producers.get(b), Compute) and q.check for b in p.reads)
    return direct and checked and all(isinstance(reader, RoutineCall) for reader in graph.readers[p.target])


def _dependences(
    graph: Graph, members: Sequence[Primitive], fusing: bool, batch: Mapping[Primitive, Dim]
) -> nx.DiGraph:
    """An edge's `gap` is 0 if its ends may share a task, else 1. Those in `batch` are computed in its tiles."""
    edges = nx.DiGraph()
    edges.add_nodes_from(members)
    by_piece: dict[Primitive, Any] = {p: batches.loads_by_piece(p) for p in batch if isinstance(p, Compute)}
    long = set(filter(_is_long, members))

    def link(first: Primitive, second: Primitive, shared: bool) -> None:
        if first in edges and first is not second:
            shared = shared and fusing and first not in long and second not in long
            gap = max(int(not shared), edges.get_edge_data(first, second, {"gap": 0})["gap"])
            edges.add_edge(first, second, gap=gap)

    def shares(writer: Primitive, reader: Primitive, buffer: Buffer, packed: int = 1) -> bool:
        if not isinstance(writer, Compute | Write) or not isinstance(reader, Compute | Write) or reader not in edges:
            return False
        reads = reader.uses[buffer]
        if writer in batch or reader in batch:
            alike = (
                isinstance(writer, Compute) and isinstance(reader, Compute) and batch.get(writer) == batch.get(reader)
            )
            return alike and batches.reads_own_example(writer, reader, by_piece[reader][buffer])  # type: ignore[arg-type]
        harmless = _lists_ids(reader, graph)  # a bad id is only copied, and the program stops before it is used
        plain = _is_loops(writer) and _is_loops(reader) and (harmless or not _stops_program(writer))
        return plain and _same_row(writer, reader, reads, packed)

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


def _goes_first(p: Primitive, edges: nx.DiGraph) -> bool:
    """Checks of inputs and copies of weights have the first wave, so that a sort runs beside the work that follows."""
    if not isinstance(p, Compute):
        return False
    beside = (q for q, edge in edges.pred[p].items() if not edge["gap"])
    return p.form == "transposition" or any(q.check for q in (p, *edges.succ[p], *beside) if isinstance(q, Compute))


def _earliest(edges: nx.DiGraph, order: Sequence[Primitive], least: Callable[[Primitive], int]) -> dict[Any, int]:
    level: dict[Any, int] = {}
    for p in order:
        level[p] = max([least(p), *(level[q] + edge["gap"] for q, edge in edges.pred[p].items())])
    return level


def _has_sums(p: Primitive) -> bool:
    return isinstance(p, Compute) and any(e.op == "reduce" for e in expr.walk(p.value))


def _beside_late_sort(edges: nx.DiGraph, order: Sequence[Primitive], level: dict[Any, int]) -> dict[Any, int]:
    """If the ids of a long sort take some waves to list, the sums wait for it, so that all threads have work then."""
    sorts = [p for p in order if isinstance(p, RoutineCall) and p.routine.function is patterns.group and level[p] > 1]
    sort = max(sorts, key=lambda p: expr.hint(p.routine.sizes[0]), default=None)
    if sort is None or expr.hint(sort.routine.sizes[0]) * costs.SORT < costs.WAVE:
        return level
    if any(map(_has_sums, nx.ancestors(edges, sort))):
        return level
    return _earliest(edges, order, lambda p: max(level[p], level[sort] * _has_sums(p)))


def _may_wait(p: Primitive, edges: nx.DiGraph) -> bool:
    """Whether it is a sum of each row for which only results wait, as they do for a penalty."""
    if not isinstance(p, Compute) or len(p.axes) != 1 or not p.stays_stored or not _has_sums(p):
        return False
    readers = {q for q in edges.succ[p] if not isinstance(q, Write) or p.target in q.reads}
    return all(isinstance(q, Compute) and not q.check for r in readers for q in (r, *nx.descendants(edges, r)))


def _condenses(p: Compute, edges: nx.DiGraph) -> bool:
    """Whether it makes a large value small. That value has other readers, and would be stored to wait for it."""
    size = expr.hint(expr.product(p.target.shape))
    sources = (q for q, edge in edges.pred[p].items() if isinstance(q, Compute) and not edge["gap"])
    return any(len(edges.succ[q]) > 1 and expr.hint(expr.product(q.target.shape)) >= 16 * size for q in sources)


def _after_packing(
    edges: nx.DiGraph, order: Sequence[Primitive], level: dict[Any, int], batch: Collection[Primitive]
) -> dict[Any, int]:
    """Tiles wait for all the copies of weights, or one that came late would cut them in two."""
    copies = set[Primitive]()
    for p in order:
        is_fixed = isinstance(p, Compute) and Expr not in map(type, p.target.shape) and not _has_sums(p)
        if (is_fixed or getattr(p, "form", None) == "transposition") and copies.issuperset(edges.pred[p]):
            copies.update([] if p in batch else [p])
    last = max((level[p] for p in copies if any(q in batch for q in edges.succ[p])), default=0)
    return _earliest(edges, order, lambda p: max(level[p], (last + 1) * (p in batch))) if last else level


def _levels(edges: nx.DiGraph, batch: Collection[Primitive] = ()) -> dict[Primitive, int]:
    """Each primitive as early as it can be, unless a later place is in the kernel that reads it."""
    order = list(nx.topological_sort(edges))
    level = _beside_late_sort(edges, order, _earliest(edges, order, lambda p: int(not _goes_first(p, edges))))
    level = _after_packing(edges, order, level, batch) if batch else level
    # Stores that share their work, as a weight's and its states' do, all wait for the last of them.
    shared = nx.Graph((a, b) for a, b, gap in edges.edges(data="gap") if not gap and a != "checked")
    waiting: list[Primitive] = []
    for component in nx.connected_components(shared):
        stores = [p for p in component if isinstance(p, Write)]
        sums = [p for p in component if stores and _may_wait(p, edges)]
        level.update(dict.fromkeys([*stores, *sums], max((level[p] for p in stores), default=0)))
        waiting += sums
    if waiting:
        level = _earliest(edges, order, level.__getitem__)
    for p in reversed(order):
        if isinstance(p, Compute) and edges.succ[p] and not _condenses(p, edges):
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
    stages, temporaries, room = [], set(), _STACK
    for p in members:
        stage = _in_row(p, row)
        stages.append(stage)
        if isinstance(p, Write) and p.bitmap:
            marked = tuple(a for a in stage.axes if a in stage.index[0].free)
            stages.append(Stage(p.bitmap, marked, stage.index[:1], expr.const(1, "uint8"), sets_bit=True))
        elif isinstance(p, Compute) and p.target not in kept and inside.issuperset(graph.readers[p.target]):
            length = expr.product(p.target.shape[(row_axis(p.target) or 0) + 1 :])
            if isinstance(length, int) and length <= min(_LONGEST_TEMPORARY, room):
                temporaries.add(p.target)
                room -= length
    return Kernel(row, tuple(stages), frozenset(temporaries))


def _divided(p: Compute | Write) -> Iterator[Kernel]:
    """A long concatenation's kernels. They write apart, and mostly have the same code."""
    by_rows: dict[Dim, list[Stage]] = defaultdict(list)
    for piece in pieces(Stage(p.target, p.axes, p.index, p.value)):
        by_rows[_rows(piece)].append(piece)
    for rows, alike_pieces in by_rows.items():
        row = expr.var(rows, "row")
        stages = [_in_row(piece, row) for piece in alike_pieces]
        for k in range(0, len(stages), _MOST_STAGES):
            yield Kernel(row, tuple(stages[k : k + _MOST_STAGES]), frozenset())


def _batches(members: list[Compute | Write], edges: nx.DiGraph) -> Iterator[tuple[int, list[Compute | Write]]]:
    """The kernels for one level's primitives over the same rows, each with how many waves it has to wait."""
    position = {p: k for k, p in enumerate(members)}
    batch: list[Compute | Write] = []

    def is_flat(group: Iterable[Compute | Write]) -> bool:
        """A bias or the like has its rows in vectors only if it shares no kernel with a matrix."""
        return isinstance(_rows(members[0]), int) and all(len(p.axes) < 2 for p in group)

    components = nx.weakly_connected_components(edges.subgraph(members))
    for component in sorted(components, key=lambda c: (is_flat(c), min(map(position.__getitem__, c)))):
        joined = sorted(component, key=lambda p: (isinstance(p, Write), position[p]))
        if len(joined) > _MOST_STAGES:
            yield from enumerate(joined[k : k + _MOST_STAGES] for k in range(0, len(joined), _MOST_STAGES))
            continue
        if len(batch) + len(joined) > _MOST_STAGES or (batch and is_flat(batch) != is_flat(joined)):
            yield 0, batch
            batch = []
        batch = sorted(batch + joined, key=lambda p: isinstance(p, Write))
    if batch:
        yield 0, batch


def _origins(members: Iterable[Primitive]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(itertools.chain(*(p.origins for p in members))))


def _steps(
    members: Sequence[Primitive], edges: nx.DiGraph, level: Mapping[Primitive, int], fusing: bool
) -> Iterator[tuple[tuple[int, int], list[Any]]]:
    """The members of each kernel, and each other primitive alone, with its wave."""
    alike: dict[tuple, list[Any]] = defaultdict(list)
    for p in members:
        if isinstance(p, RoutineCall):  # first in its wave, since it may not be divisible. Python runs between waves.
            yield (level[p], -callable(p.routine.function)), [p]
        elif _is_loops(p):
            alike[level[p], _rows(p), (fusing and not _is_long(p)) or p].append(p)
        else:
            yield (level[p], 0), [p]
    for (at, _, _), group in alike.items():
        yield from (((at, delay), kernel) for delay, kernel in _batches(group, edges))


def _tasks(step: Sequence[Any], graph: Graph, kept: set[Buffer]) -> list[Task]:
    p = step[0]
    if isinstance(p, RoutineCall):
        return [p.routine]
    if isinstance(p, Recurrence):
        return [_step_by_step(p, graph, kept)]
    if _is_loops(p):
        return list(map(with_vectors, _divided(p) if _is_long(p) else [_kernel(step, graph, kept)]))
    stage = Stage(p.target, p.axes, p.index, p.value)
    return [matrices.product(stage, graph.hardware) if p.form == "product" else matrices.transposition(stage)]


def _steps_of_tile(members: Sequence[Compute], graph: Graph) -> list[list[Compute]]:
    edges = _dependences(graph, members, True, {})
    return [step for _, step in sorted(_steps(members, edges, _levels(edges), True), key=lambda item: item[0])]


def _step_by_step(loop: Recurrence, graph: Graph, kept: set[Buffer]) -> Task:
    inside = replace(graph, primitives=loop.members)
    states = {p.carry.state for p in loop.members if p.carry}
    kept = {*kept, *states, *(p.target for p in loop.members if p.check or graph.readers[p.target])}
    steps = _steps_of_tile(loop.members, inside)
    return tiles.walked(loop.walk, steps, graph.hardware, kept, lambda step: _kernel(step, inside, kept))


def _in_tiles(examples: Dim, members: list[Compute], graph: Graph, kept: set[Buffer]) -> list[Task]:
    steps = _steps_of_tile(members, graph)
    if len(steps) == 1 and not members[0].partitioned:
        return _tasks(steps[0], graph, kept)
    return [tiles.tiled(examples, steps, graph, kept, lambda step: _kernel(step, graph, kept))]


def fuse(graph: Graph, fusing: bool = True) -> Schedule:
    kept = {*graph.results, *(p.check.source for p in graph.primitives if isinstance(p, Compute) and p.check)}
    graph, schedule, placed = recurrences.contracted(graph), Schedule({}, {}), set[Primitive]()
    for phase in PHASES:
        needed = set(ordered(graph.roots(phase), graph.needs)) - placed
        placed |= needed
        members = [p for p in graph.primitives if p in needed]
        batch = {
            p: n
            for p in members
            if (n := batches.batch_of(p, graph)) is not None and not _is_long(p) and not _lists_ids(p, graph)
        }
        edges = _dependences(graph, members, fusing, batch)
        level = _levels(edges, batch)
        made = [
            (at, step, _tasks(step, graph, kept))
            for at, step in _steps([p for p in members if p not in batch], edges, level, fusing)
        ]
        together: dict[tuple[int, Dim], list[Any]] = defaultdict(list)
        for p, examples in batch.items():
            together[level[p], examples].append(p)
        made += [
            ((at, 0), tiled, _in_tiles(examples, tiled, graph, kept)) for (at, examples), tiled in together.items()
        ]
        waves: dict[tuple[int, int], list[Task]] = defaultdict(list)
        for at, step, tasks in made:
            waves[at] += tasks
            schedule.origins.update(dict.fromkeys(tasks, _origins(step)))
        schedule.phases[phase] = tuple(tuple(waves[key]) for key in sorted(waves))
    return schedule
