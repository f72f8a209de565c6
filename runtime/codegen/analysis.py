"""What the code generator asks about a kernel: what to prefetch, and how much work it is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphc.runtime.codegen.arithmetic import is_library_call
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import RECORDS
from graphc.runtime.ir.expr import Buffer, Dim, Expr, unconditional, visit
from graphc.runtime.ir.loops import Kernel, is_indirect, listed_starts

_LINE = 64
_MOST_LINES = 16  # of one row; the hardware follows a longer one by itself
_MOST_COLUMN = 64
_CACHED_BYTES = 64 << 10  # a buffer this small is not worth prefetching


def vector_pieces(length: int, widest: int, lanes: int) -> Iterator[tuple[int, int]]:
    """The start and width of each piece. LLVM would take a vector of an odd number of registers apart into scalars."""
    start = 0
    while (rest := length - start) > 0:
        width = rest if rest <= lanes else min(widest, 1 << rest.bit_length() - 1)
        yield start, width
        start += width


def outer_reductions(root: Expr) -> list[Expr]:
    found = visit(root, lambda e: () if e.op in ("branch", "reduce") else e.args)
    return [e for e in found if e.op == "reduce"]


def run_starts(kernel: Kernel) -> Buffer | None:
    """The list of where each row's terms start, if the rows sum over runs of their own length."""
    for e in (e for stage in kernel.stages for e in outer_reductions(stage.value)):
        if (starts := listed_starts(e, kernel.row)) is not None and starts not in kernel.writes:
            return starts
    return None


def rising_searches(roots: list[Expr], variable: Expr, bound: set[Expr]) -> list[Expr]:
    """The searches of one list for a key that rises by 1 with `variable`, which a cursor can follow instead."""
    searches = dict.fromkeys(e for root in roots for e in unconditional(root) if e.op == "search")
    fixed = (e for e in searches if e.free <= bound | {variable} and variable not in e.args[0].free | e.args[1].free)
    return [
        e
        for e in fixed
        if expr.stride(e.args[2], variable) == 1 and not any(a.op == "search" for a in expr.walk(*e.args))
    ]


class Gather(NamedTuple):
    """The part of `table` at `position`, which follows from `key`, an element of a list that the loop walks through.

    `lines` are the offsets in bytes, from there, of its cache lines.
    """

    table: Buffer
    position: Expr
    key: Expr
    lines: tuple[int, ...]


def _part_of_row(load: Expr, key: Expr, bound: set[Expr]) -> tuple[Expr, int] | None:
    """Where the key also chooses among the later axes, as after a reshape: the first element read, and how many."""
    if key not in expr.walk(*load.args[1:]):
        return None
    position, length = expr.position(load), 1
    for v in position.free - bound:
        if (step := expr.stride(position, v)) is None or expr.hint(step) < 0:
            return None
        position, length = position - step * v, length + expr.hint(step * (v.value.extent - 1))
    return (position, length) if {e for e in expr.walk(position) if e.op in ("load", "search")} == {key} else None


def gathers(roots: list[Expr], variable: Expr, bound: set[Expr]) -> list[Gather]:
    """The rows, or columns, of large buffers that a loop over `variable` will gather, given the variables `bound`."""
    found: dict[Gather, None] = {}
    for e in (e for root in roots for e in unconditional(root) if e.op == "load"):
        shape, item = e.value.shape, RECORDS[e.dtype].nbytes
        for axis, i in enumerate(e.args[:2]):
            keys = (
                [k for k in expr.walk(i) if k.op in ("load", "search")]
                if variable in i.free and i.free <= bound
                else []
            )
            if len(keys) != 1 or keys[0].op != "load" or expr.hint(expr.product(shape)) * item <= _CACHED_BYTES:
                continue
            span, pitch = (expr.hint(expr.product(shape[k:])) * item for k in (axis + 1, axis))
            position, rows, edge = i * expr.product(shape[axis + 1 :]), 1, span
            if not axis and (part := _part_of_row(e, keys[0], bound)):
                position, span = part[0], part[1] * item
                edge = item * math.gcd(*expr.terms(position).values())
            # A row that does not start on a line's edge reaches into one more.
            count = (span + 2 * _LINE - math.gcd(edge, _LINE) - 1) // _LINE
            run = [min(k * _LINE, span - 1) for k in range(min(count, _MOST_LINES))]
            if axis and e.args[0].free <= bound - {variable} and not is_indirect(e.args[0]):  # within one row
                position += e.args[0] * expr.product(shape[1:])
            elif axis:
                if is_indirect(e.args[0]) or not all(isinstance(n, int) for n in shape) or shape[0] > _MOST_COLUMN:
                    break
                rows = expr.hint(shape[0])
            found[Gather(e.value, position, keys[0], tuple(r * pitch + k for r in range(rows) for k in run))] = None
            break
    return list(found)


def nanoseconds(kernel: Kernel) -> Dim:
    """A rough cost, by which the driver decides how finely to split the kernel."""
    total: Dim = 0
    for stage in kernel.stages:
        axes = (kernel.row, *stage.axes)
        total = total + _cost(stage.value, expr.product(a.value.extent for a in axes), kernel.row.value.extent)
    return total // 32


def _cost(root: Expr, times: Dim, rows: Dim) -> Dim:
    """In 32nds of a nanosecond, about what one lane of a vector operation takes."""
    each, loops = 2, expr.as_index(0)
    for e in visit(root, lambda e: () if e.op in ("reduce", "load") else e.args):
        if e.op == "reduce":
            variable, start, stop, body = e.args
            # A ragged loop runs through its variable's extent once over all the rows.
            repeats = expr.as_index(times) // rows if start.free or stop.free else times
            loops = loops + _cost(body, repeats * variable.value.extent, rows)
        elif e.op == "load":
            width = expr.product(e.value.shape[1:])
            indirect = any(is_indirect(a) for a in e.args)
            each += 2 + indirect * (8 + 96 // (max(width, 1) if isinstance(width, int) else 16))
        else:
            slow = e.op == "search" or (e.op == "call" and is_library_call(e.value, e.dtype))
            each += 300 if slow else 16 if e.op == "call" else 6 if e.op == "div" else 1
    return loops + times * each
