"""Reads the table scans off the final primitives: the loops whose bounds grow with a table, fallbacks apart."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.passes.ir import dims
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.heights import Tall
from graphc.passes.ir.nodes import Node, Origin
from graphc.passes.ir.primitives import Graph, Primitive, RoutineCall
from graphc.passes.storage.heights import Heights
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim
from graphc.runtime.ir.loops import is_indirect

# Each cause has its reason and its remedy, which follow "Why:" and "Try:".
_CAUSES = {
    "penalty": (
        "it sums over all of {table}, not only the rows that the batch reads",
        "pass wd= to the optimizer, with lazy_update=True, or put the penalty on the looked-up rows",
    ),
    "product": (
        "it multiplies by every row of {table}",
        "look up some candidate rows of {table}, such as sampled negatives, and multiply by those",
    ),
    "graph": (
        "it multiplies {table} by a csr matrix with as many rows, all of which are needed",
        "choose the neighbours of the batch, and feed only their rows of the matrix",
    ),
    "statistic": (
        "it combines all the rows of {table}",
        "look the rows up first, and compute this over them",
    ),
    "whole": (
        "its value is needed for every row of {table}",
        "look the rows up first, and keep the whole value out of the outputs",
    ),
    "dense_gradient": (
        "the gradient of {table} is dense, so every row of it is written",
        "drop grad_stype='default' and sparse_grad=False, and give args_grad a row_sparse array for {table}",
    ),
    "one_hot": (
        "it computes every element of the one-hot rows, zeros included",
        "use the ids themselves, with pick or a lookup, or multiply the one-hot rows by a table with dot",
    ),
}


@dataclass(frozen=True)
class Scan:
    """The node at `origin` makes each call run through all `height` rows of `table`, and touch `nbytes`."""

    origin: Origin
    table: str
    height: int
    nbytes: int
    reason: str
    remedy: str
    cause: str  # a key of `_CAUSES`


def _bounds(p: Primitive) -> Iterator[tuple[Dim, bool]]:
    """The bound of each loop, and whether the loop runs over the result, as against a reduction."""
    if isinstance(p, RoutineCall):
        written = [n for b in p.writes for n in b.shape]
        yield from ((n, True) for n in written)
        yield from ((n, False) for b in p.reads for n in b.shape if n not in written)
    else:
        yield from ((axis.value.extent, True) for axis in p.axes)
        yield from ((e.args[0].value.extent, False) for e in expr.walk(p.value) if e.op == "reduce")


def _read_by_ids(graph: Graph, heights: Heights) -> set[Tall]:
    """What the program reads through ids, though it may take a rewrite to see it, as in `(h @ table.T)[:, ids]`."""
    loads = (
        e for p in graph.primitives if not isinstance(p, RoutineCall) for e in expr.walk(p.value) if e.op == "load"
    )
    given = (e for e in loads if e.value not in graph.producers)
    found = (heights.of(n) for e in given for n, i in zip(e.value.shape, e.args, strict=True) if is_indirect(i))
    return {tall for tall in found if tall is not None and tall.looked_up}


def _costs_less_than_its_lookups(p: Primitive, graph: Graph, excused: Collection[Primitive], heights: Heights) -> bool:
    """Whether a value is computed whole only because the batch reads more of it than there is."""
    if len(p.writes) != 1 or p.writes[0] in graph.results:
        return False
    [target], wanted = p.writes, 0
    for reader in (r for r in graph.readers[target] if r not in excused):
        if isinstance(reader, RoutineCall):
            return False
        if any(b.dtype == "int64" and heights.of(b.shape[0]) for b in reader.reads if b.shape):
            return False  # its ids are those of a whole graph, not of a batch
        for use in reader.uses[target]:
            if not any(map(is_indirect, use.load.args)):
                return False
            wanted += math.prod(expr.hint(v.value.extent) for v in use.load.free)
    return not wanted or wanted >= expr.hint(expr.product(target.shape))


def _scanning(graph: Graph, heights: Heights, fallbacks: Sequence[Fallback]) -> dict[Tall, list[Primitive]]:
    loops: dict[Primitive, list[tuple[Tall, bool]]] = {}
    for p in graph.primitives:
        loops[p] = [(tall, own) for n, own in _bounds(p) if (tall := heights.of(n))]
        if loops[p] and isinstance(p, RoutineCall) and p.routine.finds is not None:
            heights.found(p.routine.finds, loops[p][0][0])
    if not any(loops.values()):
        return {}
    read, reported = _read_by_ids(graph, heights), {f.origin for f in fallbacks}
    found: dict[Tall, list[Primitive]] = defaultdict(list)
    excused = set[Primitive]()
    for p in reversed(graph.primitives):
        counted = [(tall, own) for tall, own in loops[p] if tall.of_parameters or tall.one_hot or tall in read]
        if counted and all(own for _, own in counted) and _costs_less_than_its_lookups(p, graph, excused, heights):
            excused.add(p)
        elif reported.isdisjoint(p.origins):
            for tall in dict.fromkeys(tall for tall, _ in counted):
                found[tall].insert(0, p)
    return found


def _cause(nodes: Sequence[Node], tall: Tall, heights: Heights) -> str:
    """Of the operations on one line of the model that run along the table."""

    def holds(x: Node) -> bool:
        return any(heights.of(n) is tall for n in heights.shape(x))

    if any(node is tall.one_hot for node in nodes):
        return "one_hot"
    if products := [node for node in nodes if node.op == "matmul" and any(map(holds, node.inputs))]:
        return "graph" if any(node.inputs[0].attrs.get("layout") == "csr" for node in products) else "product"
    totals = [node for node in nodes if node.op == "reduce" and holds(node.inputs[0]) and not holds(node)]
    if totals:
        return "penalty" if all(n == 1 for node in totals for n in node.shape) else "statistic"
    return "whole"


def _touched(p: Primitive, tall: Tall, heights: Heights) -> Iterator[Buffer]:
    buffers = (*p.reads, *p.writes) if isinstance(p, RoutineCall) else (*p.reads, p.target)
    return (b for b in buffers if any(heights.of(n) is tall for n in b.shape))


def _bytes(primitives: Sequence[Primitive], tall: Tall, heights: Heights, unstored: Collection[Buffer]) -> int:
    """Of the tall arrays that they touch. A loop that touches none counts the values that it computes."""
    arrays = {b for p in primitives for b in _touched(p, tall, heights) if b not in unstored}
    if arrays or tall.one_hot is None:
        return sum(math.prod(dims.concrete(b.shape)) * np.dtype(b.dtype).itemsize for b in arrays)
    return math.prod(dims.concrete(tall.one_hot.shape)) * np.dtype(tall.one_hot.dtype).itemsize


def _blamed(primitives: Sequence[Primitive], tall: Tall, heights: Heights) -> Iterator[tuple[Origin, str]]:
    """The forward nodes that cause the scans of one table, each with its cause."""
    origins = dict.fromkeys(o for p in primitives for o in p.origins if o in heights.operations)
    causes = {o: _cause(heights.operations[o], tall, heights) for o in origins if o.phase == "forward"}
    if tall.one_hot is not None and (tall.one_hot.origin in causes or not tall.tables):
        yield tall.one_hot.origin, "one_hot"
        return
    products = [o for o, cause in causes.items() if cause in ("product", "graph")]
    totals = [o for o, cause in causes.items() if cause in ("penalty", "statistic")]
    if products:  # a softmax over the scores is the product's doing, and a sum over the table itself is not
        totals = [o for o in totals if causes[o] == "penalty" and not _has_batch(heights.operations[o])]
    blamed = {o.location: o for o in (*totals, *products)} or {o.location: o for o in list(causes)[-1:]}
    yield from ((o, causes[o]) for o in blamed.values())
    if not blamed:
        backward = [o for o in origins if o.phase == "backward"]
        yield (backward or primitives[0].origins)[-1], "dense_gradient"


def _has_batch(nodes: Sequence[Node]) -> bool:
    return any(not isinstance(n, int) for node in nodes for x in node.inputs for n in x.shape[:1] if x.op != "variable")


def find_scans(
    graph: Graph, heights: Heights, fallbacks: Sequence[Fallback], unstored: Collection[Buffer]
) -> list[Scan]:
    """`unstored` are the buffers that live only inside a kernel."""
    scans = []
    for tall, primitives in _scanning(graph, heights, fallbacks).items():
        blamed = list(_blamed(primitives, tall, heights))
        nbytes = _bytes(primitives, tall, heights, unstored)
        for k, (origin, cause) in enumerate(blamed):
            if cause == "one_hot":
                assert tall.one_hot is not None
                table, height = origin.name, expr.hint(tall.one_hot.shape[-1])
            else:
                read = {b.name for p in primitives for b in p.reads}
                x, axis = next((t for t in tall.tables if t[0].attrs["name"] in read), tall.tables[0])
                table, height = x.attrs["name"], expr.hint(x.shape[axis])
            own = [p for p in primitives if origin in p.origins]
            share = _bytes(own, tall, heights, unstored) if k else nbytes  # the first has the gradient and the update
            reason, remedy = (text.format(table=table) for text in _CAUSES[cause])
            scans.append(Scan(origin, table, height, share, reason, remedy, cause))
    return scans
