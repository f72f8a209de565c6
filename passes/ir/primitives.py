"""The few primitives that everything is lowered to, and the form of a graph of them.

A `Compute` gives each element of a new buffer as an expression: a map, a reduction, a gather and a segment sum are
all of this kind. A `Write` changes rows of the caller's arrays. A `RoutineCall` groups ids, scans or selects.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Origin, ordered
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, Shape
from graphc.runtime.ir.loops import Routine, Walk, buffers_read
from graphc.runtime.process.forking import cached_property
from graphc.runtime.process.target import Caches, Hardware, Target


def axes_for(shape: Shape) -> tuple[Expr, ...]:
    """A fresh variable for each axis, or the constant 0 for one of length 1."""
    return tuple(expr.as_index(0) if n == 1 else expr.var(n) for n in shape)


@dataclass(frozen=True)
class Check:
    """What is needed to word the error when `source` holds a bad value, which leaves -1 in `target`.

    It holds ids below `length`, unless there is `advice` on some other fault.
    """

    source: Buffer
    target: Buffer
    length: Dim
    mode: str
    name: str
    origin: Origin
    advice: str = ""


class Carry(NamedTuple):
    """A loop's `state`, of which a compute reads the rows of the step before, and the order of the steps."""

    state: Buffer
    walk: Walk


class _Loops:
    """What a compute and a write, which are both loops around an expression, have in common."""

    @cached_property
    def sizes(self: Any) -> tuple[Expr, ...]:
        """Those that have to be known before it runs."""
        return _sizes_in(self.value, *self.index, *(a.value.extent for a in self.axes))

    @cached_property
    def uses(self: Any) -> Uses:
        """Every load and search, by buffer. A ragged loop stands in for the loops that its bounds depend on."""
        return _find_uses(self)


def _sizes_in(*roots: Dim) -> tuple[Expr, ...]:
    return tuple(e for e in expr.walk(*(n for n in roots if isinstance(n, Expr))) if e.op == "size")


@dataclass(frozen=True, eq=False)
class Compute(_Loops):
    target: Buffer
    index: tuple[Expr, ...]  # from `axes_for`
    value: Expr
    origins: tuple[Origin, ...]
    fallback: Fallback | None = None
    check: Check | None = None
    stays_stored: bool = False  # it is never inlined
    sharded: bool = False  # it is made from a table of which this process holds only a part
    on_demand: bool = False  # it stands for a sparse or quantized value, and is computed whole only if it is read whole
    form: str = "loops"  # or "product" or "transposition", whose operands have to be loads
    partitioned: bool = False  # its first axis runs over the partitions of a batch, and it sums over one
    carry: Carry | None = None  # it comes before the primitive that fills this state

    @cached_property
    def axes(self) -> tuple[Expr, ...]:
        return tuple(i for i in self.index if i.op == "var")

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffers_read(self.value)))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.target,)

    def at(self, index: Sequence[Expr]) -> Expr:
        return expr.substitute(self.value, {a: i for a, i in zip(self.index, index, strict=True) if a.op == "var"})


@dataclass(frozen=True, eq=False)
class Write(_Loops):
    """`target[index] = value` over `axes`, no element twice, after every read of `target`."""

    target: Buffer
    axes: tuple[Expr, ...]
    index: tuple[Expr, ...]
    value: Expr
    origins: tuple[Origin, ...]
    bitmap: Buffer | None = None  # in which to mark the rows written

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffers_read(self.value, *self.index)))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return ()  # it defines no buffer


@dataclass(frozen=True, eq=False)
class RoutineCall:
    routine: Routine
    origins: tuple[Origin, ...]

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.routine.reads

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.routine.writes

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        return _sizes_in(*self.routine.sizes)


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The computes on a loop's cycles, which run together one step at a time.

    Fusion puts one in the graph in place of its members. No earlier pass meets one.
    """

    members: tuple[Compute, ...]
    walk: Walk

    @cached_property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(origin for p in self.members for origin in p.origins))

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        read = (self.walk.groups, self.walk.tiles, *(b for p in self.members for b in p.reads))
        return tuple(b for b in dict.fromkeys(read) if b not in self.writes)

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(p.target for p in self.members)

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(size for p in self.members for size in p.sizes))


Primitive: TypeAlias = Compute | Write | RoutineCall


@dataclass(frozen=True)
class Graph:
    """Primitives, each after those it reads. `results` are the buffers that the caller receives, by phase.

    A scatter belongs to the phase that `effects` gives for its target.
    """

    primitives: tuple[Primitive, ...]
    results: dict[Buffer, str]
    effects: dict[Buffer, str]
    permutations: frozenset[Buffer] = field(default_factory=frozenset)  # lists of positions that skip none
    # The examples in one, for each batch that is taken in tiles.
    partitions: dict[Dim, Dim] = field(default_factory=dict)
    hardware: Hardware = Hardware(Target("", ""), Caches())  # what the schedule is made for

    @cached_property
    def producers(self) -> dict[Buffer | Expr, Primitive]:
        found: dict[Buffer | Expr, Primitive] = {b: p for p in self.primitives for b in p.writes}
        calls = (p for p in self.primitives if isinstance(p, RoutineCall))
        return found | {p.routine.finds: p for p in calls if p.routine.finds is not None}

    @cached_property
    def readers(self) -> dict[Buffer, list[Primitive]]:
        found = defaultdict(list)
        for primitive in self.primitives:
            for buffer in primitive.reads:
                found[buffer].append(primitive)
        return found

    def needs(self, primitive: Primitive) -> list[Primitive]:
        """Those that come before it."""
        producers, keys = self.producers, (*primitive.reads, *primitive.sizes)
        state = primitive.carry.state if isinstance(primitive, Compute) and primitive.carry else None
        return list(dict.fromkeys(producers[key] for key in keys if key in producers and key is not state))

    def roots(self, phase: str | None = None) -> list[Primitive]:
        made = [self.producers[b] for b, when in self.results.items() if phase in (None, when)]
        return made + [p for p in self.primitives if isinstance(p, Write) and phase in (None, self.effects[p.target])]

    def with_primitives(self, primitives: Iterable[Primitive]) -> Graph:
        """The graph of these primitives, in any order, less those that nothing needs."""
        graph = replace(self, primitives=tuple(primitives))
        roots = graph.roots()
        while True:
            live = ordered(roots, graph.needs)
            states = (graph.producers[p.carry.state] for p in live if isinstance(p, Compute) and p.carry)
            if not (missing := [p for p in states if p not in live]):
                return replace(self, primitives=tuple(live))
            roots += missing


def replace_loads(
    primitive: Compute | Write, rule: Callable[[Expr], Expr], known: dict[Expr, Expr] | None = None
) -> Compute | Write:
    def visit(e: Expr) -> Expr:
        return rule(e) if e.op == "load" else e

    value = expr.rewrite(primitive.value, visit, known)
    if isinstance(primitive, Write):
        return replace(primitive, value=value, index=tuple(expr.rewrite(i, visit, known) for i in primitive.index))
    return replace(primitive, value=value)


@dataclass(frozen=True)
class Use:
    """A load, with the loops around it, and whether a branch guards it."""

    load: Expr
    loops: tuple[Expr, ...]
    guarded: bool


class Uses(dict[Buffer, list[Use]]):
    def __missing__(self, buffer: Buffer) -> list[Use]:
        return []


def _find_uses(primitive: Compute | Write) -> Uses:
    found = Uses()
    stack = [(e, primitive.axes, False) for e in (*primitive.index, primitive.value)]
    seen = set()
    while stack:
        e, loops, guarded = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if e.op in ("load", "search"):
            found.setdefault(e.value, []).append(Use(e, loops, guarded))
        for k, operand in enumerate(e.args):
            if e.op == "reduce" and k == 3:
                covered = e.args[1].free | e.args[2].free
                stack.append((operand, (*(v for v in loops if v not in covered), e.args[0]), guarded))
            elif operand.reads_memory:
                stack.append((operand, loops, guarded or (e.op == "branch" and k > 0)))
    return found


def typical(dim: Dim) -> int:
    """A dimension for decisions about cost. A size bound small, such as a batch of 1, may well grow."""
    return expr.evaluate(dim, lambda size: max(size.value.hint, 64))
