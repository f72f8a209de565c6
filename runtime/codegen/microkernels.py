"""The innermost loops of products and transpositions. Strides are arguments, so all models share them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from graphc.runtime.codegen import arithmetic
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import Callee, Function, Register
from graphc.runtime.ir.loops import RegisterTile
from graphc.runtime.process.target import Target

DOT_COLUMNS = 4  # the dot products that go side by side


class _Builder:
    """A function of pointers to `dtype`, which start with `*` in `names`, and of integers."""

    def __init__(self, target: Target, dtype: str, names: str) -> None:
        self.f, self.dtype, self.lanes, self._bits = Function(), dtype, target.lanes(dtype), 8 * target.vector_bytes
        self._formal = ", ".join(f"ptr %{n[1:]}" if n[0] == "*" else f"i64 %{n}" for n in names.split())
        self.arguments = [Register(f"%{n.lstrip('*')}", "index") for n in names.split()]

    def done(self) -> Callee:
        return self.f.callee(self._formal, self._bits)

    def do(self, op: str, a: Register, b: Register | int) -> Register:
        return arithmetic.binary(self.f, op, a, literal(b, "index") if isinstance(b, int) else b)

    def at(self, pointer: Register, count: Register | int, stride: Register | int = 1) -> Register:
        offset = self.do("mul", literal(count, "index") if isinstance(count, int) else count, stride)
        return Register(self.f.element(pointer.name, self.dtype, offset), "index")

    def first_lanes(self, count: Register) -> Register:
        numbers = Register("<" + ", ".join(f"i32 {k}" for k in range(self.lanes)) + ">", "int32", self.lanes)
        limit = arithmetic.cast(self.f, self.do("min", count, self.lanes), "int32")
        return arithmetic.compare(self.f, "lt", numbers, arithmetic.splat(self.f, limit, self.lanes))

    def load(self, pointer: Register, mask: Register | None = None) -> Register:
        if mask is None:
            return self.f.load(pointer.name, self.dtype, self.lanes)
        return self.f.masked_load(pointer.name, self.dtype, mask)

    def store(self, pointer: Register, value: Register, mask: Register | None = None) -> None:
        if mask is None:
            self.f.store(pointer.name, value)
        else:
            self.f.masked_store(pointer.name, value, mask)

    def scalar(self, pointer: Register) -> Register:
        return self.f.load(pointer.name, self.dtype)

    def zeros(self) -> Register:
        return self.f.cell(literal(0, self.dtype, self.lanes))

    def multiply_add(self, total: Register, x: Register, y: Register) -> None:
        self.f.set(total, self.f.intrinsic("fmuladd", x, y, self.f.get(total)))

    @contextmanager
    def loop(self, stop: Register, step: int = 1) -> Iterator[Register]:
        with self.f.loop(literal(0, "index"), stop, step) as i:
            yield i


@functools.cache
def panel(target: Target, dtype: str, tile: RegisterTile, whole: bool) -> Callee:
    """All m rows of one panel of `c = a @ b`. Unless it is `whole`, it has only n columns.

    Its last vector then overlaps the one before. Only a lone one is masked, since masked stores are slow on some CPUs.
    """
    code = _Builder(target, dtype, "m k *a a_row a_step *b b_step *c c_row n adds")
    f, lanes, (m, k, a, a_row, a_step, b, b_step, c, c_row, n, adds) = code.f, code.lanes, code.arguments
    columns: list[Register | int] = [v * lanes for v in range(tile.vectors)]
    mask = code.first_lanes(n) if not whole and tile.vectors == 1 else None
    if not whole and mask is None:
        columns[-1] = code.do("sub", n, lanes)
    done = f.cell(literal(0, "index"))
    for rows in dict.fromkeys([tile.rows, *(n for n in (4, 2, 1) if n < tile.rows)]):
        head, i = f.label("rows"), f.get(done)
        with f.when(code.do("le", code.do("add", i, rows), m), then_go_to=head):
            f.set(done, code.do("add", i, rows))
            starts = [code.at(a, code.do("add", i, r), a_row) for r in range(rows)]
            totals = [[code.zeros() for _ in columns] for _ in starts]
            with code.loop(k) as t:
                row = code.at(b, t, b_step)
                vectors = [code.load(code.at(row, column), mask) for column in columns]
                for start, row_totals in zip(starts, totals, strict=True):
                    factor = arithmetic.splat(f, code.scalar(code.at(start, t, a_step)), lanes)
                    for total, vector in zip(row_totals, vectors, strict=True):
                        code.multiply_add(total, factor, vector)
            places = [
                (code.at(code.at(c, code.do("add", i, r), c_row), column), total)
                for r, row_totals in enumerate(totals)
                for column, total in zip(columns, row_totals, strict=True)
            ]
            with f.when(code.do("ne", adds, 0)):
                for pointer, total in places:
                    f.set(total, arithmetic.binary(f, "add", code.load(pointer, mask), f.get(total)))
            for pointer, total in places:
                code.store(pointer, f.get(total), mask)
    return code.done()


@functools.cache
def dots(target: Target, dtype: str) -> Callee:
    """`c = a @ b` as dot products, for rows of `a` and columns of `b` that are consecutive."""
    code = _Builder(target, dtype, "m n k *a a_row *b b_column *c c_row adds")
    f, (m, n, k, a, a_row, b, b_column, c, c_row, adds) = code.f, code.arguments
    whole = code.do("and", k, -code.lanes)
    rest = code.do("sub", k, whole)
    with code.loop(n, DOT_COLUMNS) as j, code.loop(m) as i:
        columns = [code.do("add", j, r) for r in range(DOT_COLUMNS)]
        starts = [code.at(b, code.do("min", column, code.do("sub", n, 1)), b_column) for column in columns]
        row, totals = code.at(a, i, a_row), [code.zeros() for _ in columns]

        def add_terms(t: Register, mask: Register | None) -> None:
            x = code.load(code.at(row, t), mask)
            for start, total in zip(starts, totals, strict=True):
                code.multiply_add(total, x, code.load(code.at(start, t), mask))

        with code.loop(whole, code.lanes) as t:
            add_terms(t, None)
        with f.when(code.do("ne", rest, 0)):
            add_terms(whole, code.first_lanes(rest))
        for column, total in zip(columns, totals, strict=True):
            with f.when(code.do("lt", column, n)):
                pointer = code.at(code.at(c, i, c_row), column)
                result = f.cell(arithmetic.across(f, "add", f.get(total)))
                with f.when(code.do("ne", adds, 0)):
                    f.set(result, arithmetic.binary(f, "add", code.scalar(pointer), f.get(result)))
                f.line(f"store {f.get(result)}, ptr {pointer.name}")
    return code.done()


def _turned(f: Function, vectors: list[Register]) -> list[Register]:
    """The transpose of a square of vectors. Each round swaps the off-diagonal blocks of one size."""
    lanes, size = len(vectors), 1
    while size < lanes:
        low = [k - size + lanes if k & size else k for k in range(lanes)]
        high = [k + lanes if k & size else k + size for k in range(lanes)]
        for first in (k for k in range(lanes) if not k & size):
            x, y = vectors[first], vectors[first + size]
            for k, order in ((first, low), (first + size, high)):
                chosen = ", ".join(f"i32 {lane}" for lane in order)
                vectors[k] = f.assign(f"shufflevector {x}, {y}, <{lanes} x i32> <{chosen}>", x.dtype, lanes)
        size *= 2
    return vectors


@functools.cache
def transpose(target: Target, dtype: str) -> Callee:
    """`c[i, j] = a[j, i]` for an m x n matrix `c`, in squares of vectors."""
    code = _Builder(target, dtype, "m n *a a_row *c c_row")
    f, lanes, (m, n, a, a_row, c, c_row) = code.f, code.lanes, code.arguments
    with code.loop(n, lanes) as j, code.loop(m, lanes) as i:
        rows, columns = code.do("sub", m, i), code.do("sub", n, j)
        source, corner = code.at(code.at(a, j, a_row), i), code.at(code.at(c, i, c_row), j)
        smaller = code.do("min", rows, columns)
        with f.when(code.do("le", literal(lanes, "index"), smaller)):
            for r, vector in enumerate(_turned(f, [code.load(code.at(source, r, a_row)) for r in range(lanes)])):
                code.store(code.at(corner, r, c_row), vector)
        with f.when(code.do("lt", smaller, lanes)):
            read, written, last = code.first_lanes(rows), code.first_lanes(columns), code.do("sub", columns, 1)
            loaded = [code.load(code.at(source, code.do("min", last, r), a_row), read) for r in range(lanes)]
            for r, vector in enumerate(_turned(f, loaded)):
                with f.when(code.do("lt", literal(r, "index"), rows)):
                    code.store(code.at(corner, r, c_row), vector, written)
    return code.done()
