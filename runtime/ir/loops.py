"""Loop programs: what the compiler hands to a code generator. Every choice of schedule is data here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr


@dataclass(frozen=True, eq=False)
class Stage:
    """`target[index] = value` for every value of the loop variables `axes`, outermost first.

    With `sets_bit`, it sets bit `index[0]` of the bitmap `target` instead. `vector` is the loop that goes in vectors:
    its last axis, or the kernel's row. Without one, a sum may still go in vectors along its own terms.
    """

    target: Buffer
    axes: tuple[Expr, ...]
    index: tuple[Expr, ...]
    value: Expr
    sets_bit: bool = False
    vector: Expr | None = None

    def renamed(self, names: Mapping[Expr, Expr]) -> Stage:
        if not names:
            return self
        axes, index = (tuple(expr.substitute(e, names) for e in group) for group in (self.axes, self.index))
        return replace(self, axes=axes, index=index, value=expr.substitute(self.value, names))


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each `row`, in any order, its stages in turn. Of each of `temporaries`, only the current row exists.

    So many rows as `abreast` go through each stage before the next, so that one row's arithmetic fills another's waits.
    """

    row: Expr
    stages: tuple[Stage, ...]
    temporaries: frozenset[Buffer]
    abreast: int = 1

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(b for s in self.stages for b in buffers_read(s.value, *s.index)))

    @property
    def writes(self) -> list[Buffer]:
        return [s.target for s in self.stages]


class Matrix(NamedTuple):
    """Element (i, j) lies in `buffer` at `start + i * row_stride + j * column_stride`."""

    buffer: Buffer
    start: Expr
    row_stride: Dim
    column_stride: Dim


class RegisterTile(NamedTuple):
    """The part of a product whose sums stay in registers: so many rows, each of so many vectors."""

    rows: int
    vectors: int


@dataclass(frozen=True, eq=False)
class Product:
    """`target = left @ right`, of m x k by k x n, for each value of the variables `stack`.

    The columns of `right` and `target` are consecutive, and go in vectors: in panels of `tile`, and the last
    in `edge`. The sum goes in runs of `depth` terms, so that a run of a panel stays in the first cache. Where `adds`
    holds, the product is added to `target`.

    Where `thin` holds there are too few rows or columns for a tile. Each element is then a dot product with a column of
    `by_columns`, which is `right` with its rows consecutive.
    """

    stack: tuple[Expr, ...]
    m: Dim
    n: Dim
    k: Dim
    left: Matrix
    right: Matrix
    target: Matrix
    tile: RegisterTile
    edge: RegisterTile
    depth: int
    adds: Expr
    thin: Expr
    by_columns: Matrix

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(x.buffer for x in (self.left, self.right, self.by_columns)))

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]


@dataclass(frozen=True, eq=False)
class Transposition:
    """Copies an m x n matrix whose rows are consecutive to one whose columns are, for each value of `stack`."""

    stack: tuple[Expr, ...]
    m: Dim
    n: Dim
    source: Matrix
    target: Matrix

    @property
    def reads(self) -> list[Buffer]:
        return [self.source.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]


Step: TypeAlias = Kernel | Product | Transposition

# The tile that a thread is working on: its first example, how many it has, its partition, and its place in that.
TILE_START, PARTITION, TILE_NUMBER = (expr.size(name, 0) for name in ("tile.start", "tile.partition", "tile.number"))


class Walk(NamedTuple):
    """The tiles of a loop over time: `tiles` lists the first row of each, and `groups` the first tile of each group.

    A thread takes whole groups, and the tiles of one in order, or `backwards`.
    """

    groups: Buffer
    tiles: Buffer
    group_count: Dim
    backwards: bool


@dataclass(frozen=True, eq=False)
class Tiled:
    """Takes tiles of at most `tile` of the `examples` through all of `steps`, one tile at a time.

    A thread takes whole partitions of `partition` examples, and the tiles of one in order, so a sum over a partition
    does not depend on the threads. Each thread has its own memory for the groups in `scratch`, which hold one tile.
    With a `walk`, the examples are the steps of sequences, and the walk gives the tiles in place of the partitions.
    """

    examples: Dim
    partition: Dim
    tile: int
    length: Expr  # the size that the steps know the current tile's length by
    steps: tuple[Step, ...]
    scratch: tuple[tuple[Buffer, ...], ...]
    walk: Walk | None = None

    @property
    def temporaries(self) -> frozenset[Buffer]:
        in_kernels = (b for step in self.steps if isinstance(step, Kernel) for b in step.temporaries)
        return frozenset([*in_kernels, *(b for group in self.scratch for b in group)])

    @property
    def reads(self) -> list[Buffer]:
        tables = (self.walk.groups, self.walk.tiles) if self.walk else ()
        return list(dict.fromkeys([*(b for step in self.steps for b in step.reads), *tables]))

    @property
    def writes(self) -> list[Buffer]:
        return [b for step in self.steps for b in step.writes]


@dataclass(frozen=True, eq=False)
class Builtin:
    """The record of a task that is written once, in `routines/`. A `divisible` one may be given several parts."""

    name: str
    function: Callable[[int, int, int, int], int]
    divisible: bool


@dataclass(frozen=True, eq=False)
class Routine:
    """A call of a built-in, or of a Python function between two runs of the driver.

    It reads `reads`, fills `writes`, and sets the size `finds`. A Python function gets the machine, this record
    and the fault so far, and returns the fault to stop with, or 0.
    """

    function: Builtin | Callable[[Any, Routine, int], int]
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    sizes: tuple[Dim, ...] = ()
    finds: Expr | None = None


Task: TypeAlias = Step | Tiled | Routine


def steps_of(task: Task) -> tuple[Step, ...]:
    return task.steps if isinstance(task, Tiled) else () if isinstance(task, Routine) else (task,)


def temporaries(task: Task) -> frozenset[Buffer]:
    """The buffers that exist only inside the task."""
    return task.temporaries if isinstance(task, Kernel | Tiled) else frozenset()


@dataclass(frozen=True, eq=False)
class Program:
    """Waves of independent tasks, by phase. The caller supplies every buffer that is not in a `scratch` group.

    The buffers of one group are never needed at the same time, and share their memory. A task in `reused`
    need not run again while the buffers that it is given there hold what they did.
    """

    phases: Mapping[str, tuple[tuple[Task, ...], ...]]
    scratch: tuple[tuple[Buffer, ...], ...] = field(default_factory=tuple)
    reused: Mapping[Task, frozenset[Buffer]] = field(default_factory=dict)

    def tasks(self) -> Iterator[Task]:
        return (task for waves in self.phases.values() for wave in waves for task in wave)


def pieces(stage: Stage) -> list[Stage]:
    """A stage that starts by branching on one of its axes, as one stage for each range of that axis."""
    done, todo = [], [stage]
    while todo:
        stage = todo.pop()
        test = stage.value.args[0] if stage.value.op == "branch" else stage.value
        if test is stage.value or test.op != "lt" or len(test.free) != 1 or is_indirect(test):
            done.append(stage)
            continue
        [axis], gap = test.free, test.args[1] - test.args[0]
        if axis not in stage.axes or expr.stride(gap, axis) != -1:
            done.append(stage)
            continue
        extent = expr.as_index(axis.value.extent)
        cut = expr.maximum(0, expr.minimum(gap + axis, extent))
        for start, length, value in ((cut, extent - cut, stage.value.args[2]), (0, cut, stage.value.args[1])):
            if expr.as_dim(length) != 0:
                own = [] if expr.as_dim(length) == 1 else [expr.var(length)]
                axes = tuple(v for a in stage.axes for v in (own if a is axis else [a]))
                todo.append(replace(stage, axes=axes, value=value).renamed({axis: expr.as_index(sum(own) + start)}))
    return done


def vectorises(root: Expr, variable: Expr, gathers: bool = False) -> bool:
    """Whether consecutive values of `variable` take the same path and, without `gathers`, read consecutive memory."""
    for e in expr.visit(root, lambda e: e.args if variable in e.free and (gathers or e.op != "load") else ()):
        if variable not in e.free:
            continue
        deciding = {"branch": e.args[:1], "reduce": e.args[1:3], "search": e.args}.get(e.op, ())
        if any(variable in a.free for a in deciding):
            return False
        if e.op == "load" and not gathers and not is_consecutive(e, variable):
            return False
    return True


def joined_length(load: Expr, variable: Expr) -> Dim | None:
    """If the variable runs over two axes of the buffer that are not neighbours in memory, the length of the second."""
    position, extent = expr.position(load), expr.as_index(variable.value.extent)
    for e in expr.walk(position) if expr.stride(position, variable) is None else ():
        divides = e.op == "floordiv" and e.args[0] is variable and not e.args[1].free
        if divides and e.args[1] is not extent and extent // e.args[1] * e.args[1] is extent:
            return expr.as_dim(e.args[1])
    return None


def is_consecutive(load: Expr, variable: Expr) -> bool:
    return expr.stride(expr.position(load), variable) in (0, 1)


def buffers_read(*roots: Expr) -> Iterator[Buffer]:
    seen, stack = set(roots), list(dict.fromkeys(reversed(roots)))  # in the order of `expr.walk`
    while stack:
        if (e := stack.pop()).op in ("load", "search"):
            yield e.value
        for a in reversed(e.args):
            if a.reads_memory and a not in seen:
                seen.add(a)
                stack.append(a)


def row_axis(buffer: Buffer) -> int | None:
    """The first axis that is longer than 1, along which kernels divide the buffer."""
    return next((k for k, n in enumerate(buffer.shape) if n != 1), None)


def is_indirect(index: Expr) -> bool:
    """Whether an index depends on data."""
    return index.reads_memory


def listed_starts(reduction: Expr, row: Expr) -> Buffer | None:
    """The list of where each row's terms start, if the reduction runs over its row's terms, or the first of them."""
    start, stop = reduction.args[1:3]
    load = start.args[0] if start.op == "cast" else start
    if load.op != "load" or load.value.shape != (row.value.extent + 1,) or load is not load.value[row]:
        return None
    return (
        load.value if expr.as_index(load.value[row + 1]) in (stop, *(stop.args if stop.op == "min" else ())) else None
    )
