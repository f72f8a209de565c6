"""Evaluates expressions inside loops: loads, branches, searches and reductions, scalar or in vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphc.runtime.codegen import analysis, arithmetic, elementary, sums
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import TYPES, Function, Length, Register, float_bits
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Buffer, Dim, Expr
from graphc.runtime.ir.frame import FAULT, OUT_OF_BOUNDS
from graphc.runtime.ir.loops import is_consecutive, row_axis
from graphc.runtime.process.target import Target

_LINES_IN_FLIGHT = 64  # how far prefetch runs ahead, in cache lines
_FEWEST_TURNS = 4
_ROW_WORK = 4  # a row, with its update, costs about as much as this many of its terms
_PART, _PARTS = Register("%part", "index"), Register("%parts", "index")


class Evaluator:
    """Each loop variable is bound to a scalar start and a width: it stands for that many consecutive values."""

    def __init__(self, target: Target, checked: bool, temporaries: frozenset[Buffer]) -> None:
        self.f = Function()
        self.lanes, self.checked, self.temporaries = target.lanes, checked, temporaries
        self.bound: dict[Expr, tuple[Register, int]] = {}
        self.known: dict[Expr, Register] = {}
        self._stack: dict[Buffer, str] = {}
        self._numbers: dict[Expr, Register] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is bound or computed inside is forgotten after, since it does not dominate what follows."""
        bound, known = len(self.bound), len(self.known)
        yield
        while len(self.bound) > bound:
            self.bound.popitem()
        while len(self.known) > known:
            self.known.popitem()

    def answer_with_cost(self, nanoseconds: Dim) -> None:
        """A task that is called with no parts only says how much work it is."""
        with self.f.when(arithmetic.compare(self.f, "eq", _PARTS, literal(0, "index"))), self.scope():
            self.f.leave(self.index(nanoseconds).name)

    def share(self, length: Dim, block: int = 1) -> tuple[Register, Register]:
        """This part's range. It is whole blocks, so that an item is in a vector, or not, however the task is split."""
        f, blocks = self.f, self.index((length + block - 1) // block)

        def boundary(k: Register) -> Register:
            before = arithmetic.binary(f, "udiv", arithmetic.binary(f, "mul", blocks, k), _PARTS)
            return arithmetic.binary(
                f, "min", arithmetic.binary(f, "mul", before, literal(block, "index")), self.index(length)
            )

        return boundary(_PART), boundary(arithmetic.binary(f, "add", _PART, literal(1, "index")))

    def share_by_work(self, rows: Dim, starts: Buffer) -> tuple[Register, Register]:
        """This part's range of rows, where each part has about as much work in its rows and their terms."""
        f, zero, height = self.f, literal(0, "index"), self.index(rows)

        def work_before(row: Register) -> Register:
            terms = self._listed(starts, row)
            return arithmetic.binary(f, "add", terms, arithmetic.binary(f, "mul", row, literal(_ROW_WORK, "index")))

        def boundary(k: Register) -> Register:
            goal = arithmetic.binary(f, "udiv", arithmetic.binary(f, "mul", work_before(height), k), _PARTS)
            return self._bisect(zero, height, work_before, goal)

        start, stop = f.cell(zero), f.cell(height)
        with f.when(arithmetic.compare(f, "lt", literal(1, "index"), _PARTS)):
            f.set(start, boundary(_PART))
            f.set(stop, boundary(arithmetic.binary(f, "add", _PART, literal(1, "index"))))
        return f.get(start), f.get(stop)

    def width(self, e: Expr) -> int:
        return max((self.bound[v][1] for v in e.free), default=1)

    def index(self, dim: Dim) -> Register:
        return self.value(expr.as_index(dim))

    def value(self, e: Expr, width: int | None = None) -> Register:
        if e not in self.known:
            self.known[e] = self._compute(e, self.width(e))
        return arithmetic.splat(self.f, self.known[e], width or self.known[e].width)

    def _compute(self, e: Expr, width: int) -> Register:
        f = self.f
        match e.op:
            case "const":
                return self._constant(e)
            case "size":
                return Register(f.parameter(e), "index")
            case "var":
                lanes = Register("<" + ", ".join(f"i64 {k}" for k in range(width)) + ">", "index", width)
                start = self.bound[e][0]
                return start if width == 1 else arithmetic.binary(f, "add", arithmetic.splat(f, start, width), lanes)
            case "poly":
                return self._polynomial(e, width)
            case "load" if not all(is_consecutive(e, v) for v in e.free if self.bound[v][1] > 1):
                return self._gather(e, width)
            case "load":
                pointer, count = self.address(e.value, e.args)
                return arithmetic.splat(f, f.load(pointer, e.dtype, count), width)
            case "branch":
                return self._branch(e, width)
            case "reduce":
                return sums.reduce(self, e)
            case "search":
                return self._search(e)
            case "require":
                return self._require(e)
        constant_exponent = e.op == "call" and e.value == "pow" and e.args[1].op == "const"
        if constant_exponent and (power := elementary.constant_power(f, self.value(e.args[0], width), e.args[1].value)):
            return power
        args = [self.value(a, width) for a in e.args]
        if e.op == "cast":
            return arithmetic.cast(f, args[0], e.dtype)
        if e.op == "call":
            return arithmetic.math(f, e.value, *args)
        return arithmetic.select(f, *args) if e.op == "select" else arithmetic.binary(f, e.op, *args)

    def _constant(self, e: Expr) -> Register:
        """The graph's own numbers are parameters, so that kernels that differ only in them are one kernel."""
        if e.dtype in ("index", "bool", "uint64") or e.value == 0 or not math.isfinite(e.value):
            return literal(e.value, e.dtype)
        if e not in self._numbers:
            name = self.f.parameter(float_bits(e.value) if e.dtype in FLOATS else e.value)
            if e.dtype in FLOATS:
                name = self.f.on_entry(f"bitcast i64 {name} to double")
            if TYPES[e.dtype] not in ("double", "i64"):
                narrow = "fptrunc double" if e.dtype in FLOATS else "trunc i64"
                name = self.f.on_entry(f"{narrow} {name} to {TYPES[e.dtype]}")
            self._numbers[e] = Register(name, e.dtype)
        return self._numbers[e]

    def _polynomial(self, e: Expr, width: int) -> Register:
        total = None
        for atoms, coefficient in expr.terms(e).items():
            term = literal(coefficient, "index", width)
            for atom in atoms:
                term = arithmetic.binary(self.f, "mul", self.value(atom, width), term)
            total = term if total is None else arithmetic.binary(self.f, "add", total, term)
        assert total is not None
        return total

    def _located(self, buffer: Buffer, index: Sequence[Expr]) -> tuple[Expr, Dim | None]:
        """The position of `buffer[index]`, and the length of the row on the stack if the buffer is a temporary."""
        if buffer not in self.temporaries:
            return expr.offset(buffer.shape, index), None
        first = (row_axis(buffer) or 0) + 1
        length = expr.product(buffer.shape[first:])
        if buffer not in self._stack:
            self._stack[buffer] = self.f.on_entry(f"alloca [{length} x {TYPES[buffer.dtype]}], align 64")
        return expr.offset(buffer.shape[first:], index[first:]), length

    def address(self, buffer: Buffer, index: Sequence[Expr]) -> tuple[str, int]:
        """A pointer to `buffer[index]`, and how many consecutive elements the index covers."""
        position, stack_length = self._located(buffer, index)
        wide = [v for v in position.free if self.bound[v][1] > 1]
        constant = expr.terms(position).get((), 0) if stack_length is None else 0
        at = self.index(position - sum(wide) - constant)
        for v in wide:
            at = arithmetic.binary(self.f, "add", at, self.bound[v][0])
        if constant:  # a parameter, so that the kernels of a model's many tables are one kernel
            at = arithmetic.binary(self.f, "add", at, Register(self.f.parameter(constant), "index"))
        count = self.width(position)
        return self.element(buffer, at, count, stack_length), count

    def element(self, buffer: Buffer, at: Register, count: int = 1, stack_length: Dim | None = None) -> str:
        f = self.f
        if self.checked:
            length = f.parameter(Length(buffer)) if stack_length is None else str(stack_length)
            room = arithmetic.binary(f, "sub", Register(length, "index"), literal(count, "index"))
            outside = [arithmetic.compare(f, "lt", *pair) for pair in ((at, literal(0, "index")), (room, at))]
            with f.when(arithmetic.binary(f, "or", *outside)):
                f.leave(str(OUT_OF_BOUNDS))
        return f.element(f.parameter(buffer) if stack_length is None else self._stack[buffer], buffer.dtype, at)

    def _gather(self, load: Expr, width: int) -> Register:
        """Lane by lane, which is no slower than the gather instructions of most CPUs."""
        position, stack_length = self._located(load.value, load.args)
        [(variable, (first, _))] = ((v, self.bound[v]) for v in load.free if self.bound[v][1] > 1)
        result = Register("poison", load.dtype, width)
        for lane in range(width):
            with self.scope():
                own = expr.var(variable.value.extent)
                self.bound[own] = arithmetic.binary(self.f, "add", first, literal(lane, "index")), 1
                pointer = self.element(
                    load.value, self.index(expr.substitute(position, {variable: own})), 1, stack_length
                )
            one = self.f.load(pointer, load.dtype)
            result = self.f.assign(f"insertelement {result}, {one}, i32 {lane}", load.dtype, width)
        return result

    def _branch(self, e: Expr, width: int) -> Register:
        condition = self.value(e.args[0])
        result = self.f.cell(literal(0, e.dtype, width))
        opposite = arithmetic.binary(self.f, "xor", condition, literal(1, "bool"))
        for test, value in ((condition, e.args[1]), (opposite, e.args[2])):
            with self.f.when(test), self.scope():
                self.f.set(result, self.value(value, width))
        return self.f.get(result)

    def _search(self, e: Expr) -> Register:
        start, stop, key = (self.value(a) for a in e.args)
        return self._bisect(start, stop, lambda i: self._listed(e.value, i), key)

    def _listed(self, buffer: Buffer, i: Register) -> Register:
        return self.f.assign(f"load i64, ptr {self.element(buffer, i)}", "index")

    def _bisect(
        self, start: Register, stop: Register, rising: Callable[[Register], Register], key: Register
    ) -> Register:
        """The first position at which `rising` is at least `key`, or `stop`."""
        f = self.f
        low, high = f.cell(start), f.cell(stop)
        head = f.label("search")
        first, last = f.get(low), f.get(high)
        with f.when(arithmetic.compare(f, "lt", first, last), then_go_to=head):
            middle = arithmetic.binary(f, "shr", arithmetic.binary(f, "add", first, last), literal(1, "index"))
            less = arithmetic.compare(f, "lt", rising(middle), key)
            f.set(low, arithmetic.select(f, less, arithmetic.binary(f, "add", middle, literal(1, "index")), first))
            f.set(high, arithmetic.select(f, less, last, middle))
        return first

    def cursors(self, roots: list[Expr], variable: Expr, start: Register) -> dict[Expr, Register]:
        """Before a scalar loop: a cell for each search whose answer only moves forward, with its first answer."""
        searches = analysis.rising_searches(roots, variable, set(self.bound))
        with self.scope():
            self.bound[variable] = start, 1
            return {e: self.f.cell(self.value(e)) for e in searches}

    def advance(self, cursors: dict[Expr, Register]) -> None:
        """Within that loop. The key rises by 1 and the list's keys are distinct, so one step is enough."""
        f = self.f
        for e, cell in cursors.items():
            at = f.get(cell)
            with f.when(arithmetic.compare(f, "lt", at, self.value(e.args[1]))), self.scope():
                held = self._listed(e.value, at)
                passed = arithmetic.cast(f, arithmetic.compare(f, "lt", held, self.value(e.args[2])), "index")
                f.set(cell, arithmetic.binary(f, "add", at, passed))
            self.known[e] = f.get(cell)

    def _require(self, e: Expr) -> Register:
        f, condition = self.f, self.value(e.args[0])
        bits = f"i{condition.width}"
        packed = f.assign(f"bitcast {condition} to {bits}", "bool")
        with f.when(f.assign(f"icmp ne {bits} {packed.name}, -1", "bool")):
            word = f.assign(f"getelementptr i64, ptr %frame, i64 {FAULT}", "index")
            f.line(f"store atomic i64 {f.parameter(e.value)}, ptr {word.name} monotonic, align 8")
        return condition

    def blocks(self, variable: Expr, start: Register, length: Dim | Register, widths: Sequence[int]) -> Iterator[None]:
        """Bind `variable` to each block of a range, once for each width that the range needs, widest first.

        The last of `widths` is one register. What a known length leaves over is one partly filled register.
        """
        f = self.f
        assert variable not in self.bound, "what is known of the variable would be stale"
        if isinstance(length, int):
            looped = length - length % widths[0] if length >= 2 * widths[0] else 0
            if looped:
                yield from self._loop(variable, start, literal(looped, "index"), widths[0])
            for first, width in analysis.vector_pieces(length - looped, widths[0], widths[-1]):
                with self.scope():
                    self.bound[variable] = arithmetic.binary(f, "add", start, literal(looped + first, "index")), width
                    yield
            return
        left = length if isinstance(length, Register) else self.index(length)
        for width in dict.fromkeys([*widths, 1]):
            span = arithmetic.binary(f, "and", left, literal(-width, "index"))
            yield from self._loop(variable, start, span, width)
            start, left = arithmetic.binary(f, "add", start, span), arithmetic.binary(f, "sub", left, span)

    def _loop(self, variable: Expr, start: Register, length: Register, width: int) -> Iterator[None]:
        with self.f.loop(start, arithmetic.binary(self.f, "add", start, length), width) as i, self.scope():
            self.bound[variable] = i, width
            yield

    def hoist(self, root: Expr) -> None:
        """Do the searches that are already possible, which LLVM would not move out of a loop."""
        for e in expr.unconditional(root):
            if e.op == "search" and e.free <= self.bound.keys():
                self.value(e)

    def prefetch(self, roots: list[Expr], variable: Expr, written: Sequence[Buffer] = ()) -> None:
        """Ask for the rows that the loop over `variable` will need some turns from now."""
        f, scalars = self.f, {v for v, (_, width) in self.bound.items() if width == 1}
        gathers = [j for j in analysis.gathers(roots, variable, scalars) if j.key.value not in self.temporaries]
        for key in dict.fromkeys(j.key for j in gathers):
            by_key, keys = [j for j in gathers if j.key is key], key.value
            turns = max(_FEWEST_TURNS, _LINES_IN_FLIGHT // max(1, sum(len(j.lines) for j in by_key)))
            ahead = expr.minimum(expr.offset(keys.shape, key.args) + turns, expr.product(keys.shape) - 1)
            with self.scope():
                later, pointer = expr.arg(0, key.dtype), self.element(keys, self.value(ahead))
                self.known[later] = f.load(pointer, key.dtype)
                for table, position, _, lines in by_key:
                    at = self.index(expr.substitute(position, {key: later}))
                    start = f.assign(f"getelementptr {TYPES[table.dtype]}, ptr {f.parameter(table)}, {at}", "index")
                    f.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
                    for line in lines:
                        pointer = f.assign(f"getelementptr i8, ptr {start.name}, i64 {line}", "index").name
                        f.line(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 {int(table in written)}, i32 3, i32 1)")
