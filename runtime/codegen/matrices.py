"""Lays out the loops of products and transpositions, around the microkernels that do their arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphc.runtime.codegen import arithmetic, microkernels
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import Generated, Register
from graphc.runtime.codegen.values import Evaluator
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, as_index
from graphc.runtime.ir.loops import Matrix, Product, RegisterTile, Transposition
from graphc.runtime.process.target import Target
from graphc.runtime.rounding import ceil_div

_ROWS = 96  # in a block, which is the unit that threads share. It is a multiple of every register tile's rows.
_PANELS = 4
_ROW_VECTORS = 8
_SQUARE = 64  # the side of a transposition's block
_DOT_DEPTH = 4096


def nanoseconds(task: Product | Transposition) -> Expr:
    elements = as_index(expr.product((task.m, task.n, *(v.value.extent for v in task.stack))))
    return elements * task.k // 64 + elements // 8 if isinstance(task, Product) else elements // 4


@contextmanager
def _over(code: Evaluator, start: Dim, stop: Dim, step: int = 1) -> Iterator[Expr]:
    variable = expr.var(stop)
    with code.f.loop(code.index(start), code.index(stop), step) as i, code.scope():
        code.bound[variable] = i, 1
        yield variable


@contextmanager
def _where(code: Evaluator, condition: Expr) -> Iterator[None]:
    with code.f.when(code.value(condition)), code.scope():
        yield


@contextmanager
def _blocks(
    code: Evaluator, task: Product | Transposition, rows: int, columns: int, edge: int = 0
) -> Iterator[Sequence[Expr]]:
    """This part's blocks of the target: the first row and column of each, and how many of both it has.

    The last `edge` columns stay together, in the last block of their rows.
    """
    f, m, n = code.f, as_index(task.m), as_index(task.n)
    code.answer_with_cost(nanoseconds(task))
    across = (n - max(0, edge - 1) + columns - 1) // columns
    extents = tuple(map(expr.as_dim, (*(v.value.extent for v in task.stack), (m + rows - 1) // rows, across)))
    item = expr.var(expr.product(extents))
    with f.loop(*code.share(item.value.extent)) as number, code.scope():
        code.bound[item] = number, 1
        *stack, i, j = (code.index(e) for e in expr.unravel(extents, item))
        row, column = expr.var(m), expr.var(n)
        code.bound.update((v, (at, 1)) for v, at in zip(task.stack, stack, strict=True))
        for v, at, size in ((row, i, rows), (column, j, columns)):
            code.bound[v] = arithmetic.binary(f, "mul", at, literal(size, "index")), 1
        is_last = column + columns >= across * columns
        yield row, column, expr.minimum(m - row, rows), expr.select(is_last, n - column, columns)


def _pointer(code: Evaluator, x: Matrix, i: Dim, j: Dim, rows: Dim, columns: Dim) -> str:
    """To element (i, j), which starts a block of that size. Checked mode looks at both ends of the block."""
    first = x.start + as_index(i) * x.row_stride + as_index(j) * x.column_stride
    if code.checked:
        with _where(code, as_index(rows) * columns > 0):
            for at in (first, first + (as_index(rows) - 1) * x.row_stride + (as_index(columns) - 1) * x.column_stride):
                code.element(x.buffer, code.index(at))
    return f"ptr {code.f.element(code.f.parameter(x.buffer), x.buffer.dtype, code.index(first))}"


def _may_be_one_row(p: Product, target: Target) -> bool:
    columns = _ROW_VECTORS * target.lanes(p.target.buffer.dtype)
    return expr.hint(p.m) == 1 and expr.hint(p.n) >= 2 * columns and not _ROW_VECTORS % p.tile.vectors


def product(p: Product, target: Target, checked: bool) -> Generated:
    code, dtype = Evaluator(target, checked, frozenset()), p.target.buffer.dtype
    f, lanes, k = code.f, target.lanes(dtype), as_index(p.k)
    width = p.tile.vectors * lanes
    edge = p.n - (ceil_div(p.n, lanes) - p.edge.vectors) * lanes if isinstance(p.n, int) else 0
    with _blocks(code, p, _ROWS, _PANELS * width, edge) as (i, j, m, n):

        def arguments(right: Matrix, t: Expr, depth: Expr, column: Expr, columns: Dim) -> list[str | Register]:
            a, b = _pointer(code, p.left, i, t, m, depth), _pointer(code, right, t, column, depth, columns)
            return [a, b, _pointer(code, p.target, i, column, m, columns), code.index(as_index(p.adds | (t > 0)))]

        if not expr.is_const(p.thin, False):
            with _where(code, p.thin), _over(code, 0, expr.maximum(k, 1), _DOT_DEPTH) as t:
                depth = expr.minimum(k - t, _DOT_DEPTH)
                a, b, c, adds = arguments(p.by_columns, t, depth, j, n)
                a_row, b_column, c_row = map(
                    code.index, (p.left.row_stride, p.by_columns.column_stride, p.target.row_stride)
                )
                f.invoke(
                    microkernels.dots(target, dtype),
                    *map(code.index, (m, n, depth)),
                    a,
                    a_row,
                    b,
                    b_column,
                    c,
                    c_row,
                    adds,
                )

        with _where(code, ~p.thin), _over(code, 0, expr.maximum(k, 1), p.depth) as t:
            depth, whole = expr.minimum(k - t, p.depth), n // width * width
            if not isinstance(p.n, int):
                panels = [(p.tile, as_index(0), whole, True), (p.edge, whole, n, False)]
            elif p.n % width:
                whole = expr.minimum(n, p.n - edge - j)
                panels = [(p.tile, as_index(0), whole, True)] * (p.n > edge) + [(p.edge, whole, n, not p.n % lanes)]
            else:
                panels = [(p.tile, as_index(0), n, True)]
            if _may_be_one_row(p, target):  # a narrow panel would then wait for each of its loads
                row, (_, _, stop, _) = RegisterTile(1, _ROW_VECTORS), panels[0]
                wide = expr.select(expr.equal(m, 1), stop // (row.vectors * lanes) * row.vectors * lanes, 0)
                panels = [(row, as_index(0), wide, True), (p.tile, wide, stop, True), *panels[1:]]
            for tile, start, stop, is_whole in panels:
                with _over(code, start, stop, tile.vectors * lanes) as at:
                    columns = expr.minimum(n - at, tile.vectors * lanes)
                    a, b, c, adds = arguments(p.right, t, depth, j + at, columns)
                    strides = (p.left.row_stride, p.left.column_stride, p.right.row_stride, p.target.row_stride)
                    a_row, a_step, b_step, c_row, count = map(code.index, (*strides, columns))
                    panel = microkernels.panel(target, dtype, tile, is_whole)
                    f.invoke(panel, *map(code.index, (m, depth)), a, a_row, a_step, b, b_step, c, c_row, count, adds)
    return f.task(8 * target.vector_bytes)


def transposition(t: Transposition, target: Target, checked: bool) -> Generated:
    code = Evaluator(target, checked, frozenset())
    with _blocks(code, t, _SQUARE, _SQUARE) as (i, j, m, n):
        a, c = (_pointer(code, x, i, j, m, n) for x in (t.source, t.target))
        a_row, c_row = code.index(t.source.column_stride), code.index(t.target.row_stride)
        code.f.invoke(
            microkernels.transpose(target, t.target.buffer.dtype), code.index(m), code.index(n), a, a_row, c, c_row
        )
    return code.f.task(8 * target.vector_bytes)
