"""Shares out the sum for a very frequent id, such as padding, which would otherwise keep one thread busy alone.

The sorted positions are cut into blocks of a fixed length. An id sums its first terms itself, and the blocks after
those are summed beforehand, side by side. The blocks do not depend on the number of threads, so neither does the
result. An id that is rarer than one block is summed as before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from graphc.passes.ir import costs
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, Write, axes_for
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr, as_index, unconditional
from graphc.runtime.ir.loops import listed_starts
from graphc.runtime.routines import patterns

BLOCK = 1024


def _long_sums(p: Compute | Write, sorted_ids: Collection[Buffer]) -> Iterator[Expr]:
    for e in unconditional(p.value):
        if (
            e.op == "reduce"
            and e.value == "add"
            and e.free <= set(p.axes)
            and listed_starts(e, p.axes[0]) in sorted_ids
        ):
            terms = expr.hint(e.args[0].value.extent)
            width = expr.hint(expr.product(axis.value.extent for axis in p.axes[1:] if axis in e.free))
            if terms >= 4 * BLOCK and terms * width * costs.GATHER >= costs.WAVE:
                yield e


def _split(p: Compute | Write, whole: Expr, name: str) -> tuple[Compute, Expr]:
    """The sums of the blocks, and what takes the place of the `whole` sum."""
    (k, start, stop, term), row = whole.args, p.axes[0]
    starts, columns = listed_starts(whole, row), [axis for axis in p.axes[1:] if axis in whole.free]
    assert starts is not None
    count = expr.as_dim((as_index(k.value.extent) + BLOCK - 1) // BLOCK)
    sums = Buffer(name, (count, *(axis.value.extent for axis in columns)), whole.dtype)
    block, *index = axes_for(sums.shape)
    first = block * BLOCK
    owner = expr.search(starts, 0, starts.shape[0], first + 1) - 1
    end = expr.minimum(as_index(starts[owner + 1]), first + BLOCK)
    end = expr.select(as_index(starts[owner]) <= first - BLOCK, end, first)
    moved = expr.substitute(term, {row: owner, **dict(zip(columns, index, strict=True))})
    blocks = Compute(sums, (block, *index), expr.reduce("add", k, first, end, moved), p.origins, stays_stored=True)
    own, b = (start + BLOCK - 1) // BLOCK + 1, expr.var(count, "block")  # the first block that the id leaves to others
    rest = expr.reduce("add", b, own, (stop + BLOCK - 1) // BLOCK, sums[(b, *columns)])
    first_terms = expr.reduce("add", k, start, expr.minimum(stop, own * BLOCK), term)
    return blocks, first_terms + expr.branch(stop > own * BLOCK, rest, 0)


def split_frequent_ids(graph: Graph) -> Graph:
    sorts = (p for p in graph.primitives if isinstance(p, RoutineCall) and p.routine.function is patterns.group)
    sorted_ids = {sort.writes[1] for sort in sorts}
    done: list[Primitive] = []
    for p in graph.primitives:
        if sorted_ids and not isinstance(p, RoutineCall) and p.axes:
            parted: dict[Expr, Expr] = {}
            for whole in _long_sums(p, sorted_ids):
                blocks, parted[whole] = _split(p, whole, f"{p.target.name}.frequent")
                done.append(blocks)
            if parted:
                p = replace(p, value=expr.substitute(p.value, parted))
        done.append(p)
    return graph.with_primitives(done) if len(done) > len(graph.primitives) else graph
