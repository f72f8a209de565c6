"""Chooses the batches that are taken in tiles, and splits the sums over them into partitions.

Most of a model is independent for each example, so one thread can take a few examples through every layer and back
while they stay in its cache. A sum over the batch, such as a weight's gradient, is then made for each partition of the
batch, and the partitions are added in order. They do not depend on the threads, so neither does the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import dims
from graphc.passes.ir.primitives import Compute, Graph, Primitive, typical
from graphc.passes.optimize import products
from graphc.passes.schedule import memory
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import Stage, pieces, row_axis
from graphc.runtime.rounding import ceil_div

_PARTITIONS = 16
_FEWEST_ROWS = 16  # in a partition, since each reads all the weights
_MOST_ROWS = 4096  # which bounds the rounding error of a partition's sum
_CACHES = 8  # a weight of so many times the second cache is not in the third either
_LARGE = 1 << 18  # elements of a weight that is better shared out between the threads than read by each


class BatchRows(NamedTuple):
    """A length that is `each` rows for every one of the `examples`, such as a batch of sequences laid end to end."""

    examples: Dim
    each: int

    @staticmethod
    def of(length: Dim) -> BatchRows:
        if isinstance(length, Expr) and len(terms := expr.terms(length)) == 1:
            [(sizes, each)] = terms.items()
            return BatchRows(expr.product(sizes), each)
        return BatchRows(length, 1)


def rows_each(p: Compute) -> int:
    """The rows of a layer that belong to one example."""
    each = BatchRows.of(p.axes[0].value.extent).each
    found = products.factors(p.axes, p.value) if p.form == "product" else None
    return each * max(1, expr.hint(products.extent(found.rows[1:]))) if found and found.rows[:1] == p.axes[:1] else each


def row_variable(p: Compute) -> Expr:
    """The loop that tiles divide: for a partition's sum that of its terms, and else the first."""
    return p.value.args[0] if p.partitioned else p.axes[0]


def weights_of(p: Compute) -> list[Buffer]:
    """What a layer reads whole for every example."""
    own = {e.value for e in expr.walk(p.value) if e.op == "load" and row_variable(p) in e.free}
    return [buffer for buffer in p.reads if buffer not in own]


def _reads_huge_weight(p: Compute, examples: Dim, graph: Graph) -> bool:
    """Whether each tile of a few rows would fetch a whole weight from the memory."""
    is_huge = any(expr.hint(memory.nbytes(b)) > _CACHES * graph.hardware.caches.second for b in weights_of(p))
    return is_huge and expr.hint(graph.partitions.get(examples, 0)) * rows_each(p) < 4 * _FEWEST_ROWS


def batch_of(p: Primitive, graph: Graph) -> Dim | None:
    """The batch in whose tiles `p` is computed, if it is."""
    if not isinstance(p, Compute) or p.check or not (p.axes or p.partitioned):
        return None
    examples = BatchRows.of(row_variable(p).value.extent).examples
    if p.form == "product" and not p.partitioned and _reads_huge_weight(p, examples, graph):
        return None
    is_update = all(origin.phase == "update" for origin in p.origins)
    return examples if examples in graph.partitions and (p.partitioned or not is_update) else None


def loads_by_piece(p: Compute) -> dict[Buffer, list[Expr]]:
    """Its loads and searches. Those in a part of a concatenation are given over the range of that part."""
    found = defaultdict(list)
    for e in expr.walk(*(piece.value for piece in pieces(Stage(p.target, p.axes, p.index, p.value)))):
        if e.op in ("load", "search"):
            found[e.value].append(e)
    return found


def reads_own_example(writer: Compute, reader: Compute, loads: Sequence[Expr]) -> bool:
    """Whether, within one batch, each example of the reader needs only the same example of the writer."""
    if writer.partitioned or any(e.op != "load" for e in loads):
        return False
    buffer, variable = writer.target, row_variable(reader)
    (examples, each), axis = BatchRows.of(variable.value.extent), row_axis(buffer) or 0
    example, held = expr.var(examples), BatchRows.of(buffer.shape[axis]).each
    row = example * each + (expr.var(each) if each > 1 else 0)
    for load in loads:
        index = [expr.substitute(i, {variable: row}) for i in load.args]
        # After a reshape, the first index alone may not show it.
        flat = expr.offset(buffer.shape, index) // expr.product((held, *buffer.shape[axis + 1 :]))
        if index[axis] // held is not example and flat is not example:
            return False
    return True


def _is_tall(p: Compute) -> bool:
    """Whether a product's partial sums take less memory than twice its factors, which tiles then need not store."""
    if p.form != "product" or (found := products.factors(p.axes, p.value)) is None:
        return False
    m, n, k = (expr.as_index(products.extent(group)) for group in (found.rows, [found.column], [found.k]))
    if expr.hint(_PARTITIONS * m * n) > 2 * expr.hint(k * (m + n)):
        return False
    if (m * n).op != "const" and all(e.value.given for e in expr.walk(m, n, k) if e.op == "size"):
        dims.holds((m * n <= _LARGE) | (m * n <= k * (m + n)))  # other shapes, with a huge result, get another program
    return True


def _is_worth_tiling(p: Compute, graph: Graph) -> bool:
    """Whether `p` is a layer of the forward pass, or reads a transposed copy, of which a tile is then enough."""
    if not p.axes or p.origins[-1].phase != "forward":
        return False
    rows = p.axes[0].value.extent
    if p.form == "product":
        shared = max(expr.hint(expr.product(b.shape)) for b in p.reads)
        return typical(rows) >= 2 * _FEWEST_ROWS and (expr.hint(rows) >= 2 * _FEWEST_ROWS or shared < _LARGE)
    sources = (graph.producers.get(b) for b in p.reads)
    return any(isinstance(q, Compute) and q.form == "transposition" and q.target.shape[0] == rows for q in sources)


def _partition(examples: Dim, each: int) -> Dim:
    """The examples in a partition, when the widest layer has `each` rows for one."""
    multiple = ceil_div(_FEWEST_ROWS // 2, each)
    length = (expr.as_index(examples) + _PARTITIONS * multiple - 1) // (_PARTITIONS * multiple) * multiple
    return expr.as_dim(expr.minimum(expr.maximum(length, ceil_div(_FEWEST_ROWS, each)), ceil_div(_MOST_ROWS, each)))


def _summed_batch(p: Compute) -> Dim:
    return BatchRows.of(p.value.args[0].value.extent).examples if p.value.op == "reduce" else -1


def _sums_over_examples(p: Compute) -> bool:
    k, start, stop, body = p.value.args
    if not expr.is_const(start, 0) or stop is not expr.as_index(k.value.extent):
        return False
    loads = [e for e in expr.walk(body) if e.op == "load" and k in e.free]
    return all(k in e.args[row_axis(e.value) or 0].free for e in loads) and (p.form != "product" or _is_tall(p))


def _split(p: Compute, partition: Dim) -> Iterator[Compute]:
    k, _, stop, body = p.value.args
    examples, each = BatchRows.of(k.value.extent)
    count, op = expr.as_dim((expr.as_index(examples) + partition - 1) // partition), p.value.value
    room = count  # memory is planned for the most that a found size can be, and fewer examples may make more partitions
    if any(e.op == "size" and not e.value.given for e in expr.walk(expr.as_index(examples))):
        room = expr.maximum(expr.as_index(examples) * each // _MOST_ROWS + 1, _PARTITIONS)
    partial = Buffer(f"{p.target.name}.partial", (room, *p.target.shape), p.target.dtype)
    own, other = expr.var(count), expr.var(count)
    value = expr.make(
        "reduce", (k, own * partition * each, expr.minimum(stop, (own + 1) * partition * each), body), body.dtype, op
    )
    yield replace(p, target=partial, index=(own, *p.index), value=value, stays_stored=True, partitioned=True)
    index = tuple(expr.var(i.value.extent) if i.op == "var" else i for i in p.index)
    total = expr.reduce(op, other, 0, count, partial[(other, *index)])
    yield replace(p, index=index, value=total, form="loops", stays_stored=False)


def partition_batches(graph: Graph) -> Graph:
    computes = [p for p in graph.primitives if isinstance(p, Compute)]
    layers = [
        (BatchRows.of(p.axes[0].value.extent).examples, rows_each(p)) for p in computes if _is_worth_tiling(p, graph)
    ]
    tall = (p.value.args[0].value.extent for p in computes if _is_tall(p))
    layers += [BatchRows.of(k) for k in tall if expr.hint(k) >= _MOST_ROWS]
    widest: dict[Dim, int] = {}
    for examples, each in layers:
        widest[examples] = max(each, widest.get(examples, 1))
    partitions = {examples: _partition(examples, each) for examples, each in widest.items()}
    done: list[Primitive] = []
    for p in graph.primitives:
        if isinstance(p, Compute) and (batch := _summed_batch(p)) in partitions and _sums_over_examples(p):
            done += _split(p, partitions[batch])
        else:
            done.append(p)
    return replace(graph, partitions=partitions).with_primitives(done) if partitions else graph
