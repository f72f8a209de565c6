"""Collects primitives, and wraps the routines that find patterns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from graphc.passes.ir.nodes import Origin
from graphc.passes.ir.primitives import Compute, Primitive, RoutineCall, axes_for
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, Shape, as_index
from graphc.runtime.ir.loops import Routine
from graphc.runtime.routines import patterns, rounds


class Groups(NamedTuple):
    """Key `unique[u]` stands at the positions `order[starts[u]:starts[u + 1]]`, in order."""

    unique: Buffer
    starts: Buffer
    order: Buffer

    def combine(self, op: str, u: Expr, term: Callable[[Expr, Expr], Expr]) -> Expr:
        """Reduce `term(p, order[p])` over the positions of one key."""
        p = expr.var(self.order.shape[0], "p")
        return expr.reduce(op, p, self.starts[u], self.starts[u + 1], term(p, expr.as_index(self.order[p])))


class Builder:
    origin: Origin

    def __init__(self) -> None:
        self.primitives: list[Primitive] = []
        self.permutations: set[Buffer] = set()
        self.states: dict[
            Hashable, Buffer
        ] = {}  # of loops, which are read before the primitive that fills them is made

    def buffer(self, role: str, shape: Shape, dtype: str) -> Buffer:
        return Buffer(f"{self.origin.name}.{role}{len(self.primitives)}", tuple(map(expr.as_dim, shape)), dtype)

    def compute(self, shape: Shape, dtype: str, element: Callable[..., Dim], role: str = "t", **facts: Any) -> Buffer:
        return self.fill(self.buffer(role, shape, dtype), element, **facts)

    def fill(self, target: Buffer, element: Callable[..., Dim], **facts: Any) -> Buffer:
        dtype = target.dtype
        index = axes_for(target.shape)
        value = element(*index)
        value = expr.cast(value, dtype) if isinstance(value, Expr) else expr.const(value, dtype)
        self.primitives.append(Compute(target, index, value, (self.origin,), **facts))
        return target

    def call(self, routine: Routine) -> None:
        self.primitives.append(RoutineCall(routine, (self.origin,)))

    def group(self, keys: Buffer, limit: Dim) -> Groups:
        n = expr.product(keys.shape)
        count = expr.size("distinct", min(expr.hint(n), expr.hint(limit)), expr.minimum(as_index(n), limit))
        unique, starts = self.buffer("unique", (count,), "int64"), self.buffer("starts", (count + 1,), "int64")
        order, spare = self.buffer("order", (n,), "int64"), self.buffer("spare", (2 * n,), "int64")
        counters = self.buffer("counters", (patterns.group_counters(n),), "int64")
        written = unique, starts, order, spare, counters
        self.call(Routine(patterns.group, (keys,), written, (n, limit, *rounds.STATE), count))
        self.permutations.add(order)
        return Groups(unique, starts, order)

    def _sums(self, n: Dim) -> Buffer:
        return self.buffer("sums", (n // rounds.SHORTEST_CHUNK + 1,), "int64")

    def select(self, n: Dim, keep: Callable[[Expr], Expr], share: int = 1) -> Buffer:
        """The positions below `n` that `keep` accepts, thought to be one in `share`."""
        flags = self.compute((n,), "uint8", keep, "flags")
        count = expr.size("kept", expr.hint(n) // share, n if share == 1 else None)
        positions = self.buffer("kept", (count,), "int64")
        self.call(Routine(patterns.select, (flags,), (positions, self._sums(n)), (n, *rounds.STATE), count))
        return positions

    def scan(self, n: Dim, length: Callable[[Expr], Dim]) -> tuple[Buffer, Expr]:
        """Where each of `n` runs starts, and their total length."""
        return self.starts(self.compute((n,), "int64", length, "lengths"), 16 * expr.hint(n))

    def starts(self, lengths: Buffer, hint: int, bound: Dim | None = None) -> tuple[Buffer, Expr]:
        """As `scan`, of lengths that are listed already, and whose total is thought to be `hint`."""
        total = expr.size("total", hint, bound)
        return self.add_up(lengths, total), total

    def add_up(self, lengths: Buffer, total: Expr) -> Buffer:
        """Where each run starts. The size `total` is found as the sum of the lengths."""
        n = expr.product(lengths.shape)
        starts = self.buffer("starts", (n + 1,), "int64")
        self.call(Routine(patterns.scan, (lengths,), (starts, self._sums(n)), (n, *rounds.STATE), total))
        return starts

    def expand(self, starts: Buffer, total: Dim) -> Buffer:
        """For each position, the run that it is in."""
        owners = self.buffer("owners", (total,), "int64")
        self.call(Routine(patterns.expand, (starts,), (owners,), (starts.shape[0] - 1, total)))
        return owners
