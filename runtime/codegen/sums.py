"""Reductions: along the lanes of a vector, or several side by side in one loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphc.runtime.codegen import analysis, arithmetic
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import Register
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr
from graphc.runtime.ir.loops import vectorises

if TYPE_CHECKING:
    from graphc.runtime.codegen.values import Evaluator

_RUN = 1024  # float32 terms that are added up before the sum moves into a float64


def _accumulator(code: Evaluator, e: Expr, width: int) -> Register:
    return code.f.cell(literal(expr.identity(e.value, e.dtype).value, e.dtype, width))


def _accumulate(code: Evaluator, op: str, total: Register, body: Expr) -> None:
    f = code.f
    if op == body.op == "add" and all(a.op == "mul" for a in body.args):
        for product in body.args:
            _accumulate(code, op, total, product)
    elif op == "add" and body.op == "mul" and body.dtype in FLOATS:
        factors = [code.value(a, total.width) for a in body.args]
        f.set(total, f.intrinsic("fmuladd", *factors, f.get(total)))
    else:
        term = code.value(body, total.width)
        f.set(total, arithmetic.binary(f, op, f.get(total), term))


def _is_long_float32_sum(e: Expr) -> bool:
    extent = e.args[0].value.extent
    return e.value == "add" and e.dtype == "float32" and not (isinstance(extent, int) and extent <= _RUN)


def _runs(code: Evaluator, e: Expr, totals: Sequence[Register]) -> Iterator[tuple[Register, Register]]:
    """The range of a reduction, in runs, after each of which the float32 `totals` are carried into float64.

    A running float32 sum stops growing at 2**24 terms, and loses digits long before. A short range is one run,
    and never touches the carries.
    """
    f, start, stop = code.f, code.value(e.args[1]), code.value(e.args[2])
    if not totals:
        yield start, stop
        return
    carries = [f.cell(Register("undef", "float64", total.width)) for total in totals]
    position = f.cell(start)
    head = f.label("run")
    first = f.get(position)
    last = arithmetic.binary(f, "min", stop, arithmetic.binary(f, "add", first, literal(_RUN, "index")))
    yield first, last
    span = arithmetic.binary(f, "sub", stop, start)
    with f.when(f.unlikely(arithmetic.compare(f, "lt", literal(_RUN, "index"), span))):
        later, more = arithmetic.compare(f, "lt", start, first), arithmetic.compare(f, "lt", last, stop)
        for total, carry in zip(totals, carries, strict=True):
            before = arithmetic.select(f, later, f.get(carry), literal(0, "float64", total.width))
            now = arithmetic.binary(f, "add", before, arithmetic.cast(f, f.get(total), "float64"))
            f.set(carry, now)
            f.set(
                total,
                arithmetic.select(f, more, literal(0, "float32", total.width), arithmetic.cast(f, now, "float32")),
            )
        with f.when(more, then_go_to=head):
            f.set(position, last)


def runs_along_lanes(code: Evaluator, e: Expr) -> bool:
    """Whether a reduction is best done with its own variable in the lanes."""
    variable, start, stop, body = e.args
    length = expr.as_dim(stop - start)
    long = not isinstance(length, int) or length > 3
    return code.width(e) == 1 and long and vectorises(body, variable)


def reduce(code: Evaluator, e: Expr) -> Register:
    if not runs_along_lanes(code, e):
        return together(code, [e])[0]
    f, (variable, start, stop, body) = code.f, e.args
    length, lanes, in_runs = expr.as_dim(stop - start), code.lanes(e.dtype), _is_long_float32_sum(e)
    code.hoist(body)
    if isinstance(length, int) and not in_runs:
        widths = [2 * lanes, lanes]
        used = [width for _, width in analysis.vector_pieces(length, *widths)]
    else:
        widths = used = [lanes, 1] if start.free or stop.free else [4 * lanes, lanes, 1]
    totals = {n: _accumulator(code, e, n) for n in dict.fromkeys(used)}
    for first, last in _runs(code, e, list(totals.values()) if in_runs else []):
        span: Dim | Register = arithmetic.binary(f, "sub", last, first) if in_runs else length
        for _ in code.blocks(variable, first, span, widths):
            _accumulate(code, e.value, totals[code.bound[variable][1]], body)
    result, *others = map(f.get, totals.values())
    for other in others:
        if other.width & other.width - 1:
            other = arithmetic.padded(f, other, literal(expr.identity(e.value, e.dtype).value, e.dtype, other.width))
        result = arithmetic.binary(f, e.value, arithmetic.halved(f, e.value, result, other.width), other)
    return arithmetic.across(f, e.value, result)


def together(code: Evaluator, reductions: list[Expr]) -> list[Register]:
    """Reductions over the same range, in one loop."""
    variable = expr.var(reductions[0].args[0].value.extent)
    bodies = [expr.substitute(r.args[3], {r.args[0]: variable}) for r in reductions]
    for body in bodies:
        code.hoist(body)
    totals = [_accumulator(code, r, code.width(r)) for r in reductions]
    carried = [total for r, total in zip(reductions, totals, strict=True) if _is_long_float32_sum(r)]
    for first, last in _runs(code, reductions[0], carried):
        with code.f.loop(first, last) as k, code.scope():
            code.bound[variable] = k, 1
            code.prefetch(bodies, variable)
            for reduction, total, body in zip(reductions, totals, bodies, strict=True):
                _accumulate(code, reduction.value, total, body)
    return [code.f.get(total) for total in totals]
