"""Loop programs: what the compiler hands to a code generator. They hold nothing about any CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr


@dataclass(frozen=True, eq=False)
class Stage:
    """`target[index] = value` for every value of the loop variables `axes`, outermost first.

    With `sets_bit`, it sets bit `index[0]` of the bitmap `target` instead.
    """

    target: Buffer
    axes: tuple[Expr, ...]
    index: tuple[Expr, ...]
    value: Expr
    sets_bit: bool = False


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each `row`, in any order, its stages in turn. Of each of `temporaries`, only the current row exists."""

    row: Expr
    stages: tuple[Stage, ...]
    temporaries: frozenset[Buffer]

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(b for s in self.stages for b in buffers_read(s.value, *s.index)))

    @property
    def writes(self) -> list[Buffer]:
        return [s.target for s in self.stages]


@dataclass(frozen=True, eq=False)
class Routine:
    """A call of one of `routines.py`, by name, or of a Python function between two runs of the driver.

    It reads `reads`, fills `writes`, and sets the size `finds`. A Python function gets the machine, this record
    and the fault so far, and returns the fault to stop with, or 0.
    """

    function: str | Callable[[Any, Routine, int], int]
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    sizes: tuple[Dim, ...] = ()
    finds: Expr | None = None


Task: TypeAlias = Kernel | Routine


@dataclass(frozen=True, eq=False)
class Program:
    """Waves of independent tasks, by phase. The caller supplies every buffer that is not in a `scratch` group.

    The buffers of one group are never needed at the same time, and share their memory.
    """

    phases: Mapping[str, tuple[tuple[Task, ...], ...]]
    scratch: tuple[tuple[Buffer, ...], ...] = field(default_factory=tuple)

    def tasks(self) -> Iterator[Task]:
        return (task for waves in self.phases.values() for wave in waves for task in wave)


def buffers_read(*roots: Expr) -> Iterator[Buffer]:
    return (e.value for e in expr.walk(*roots) if e.op in ("load", "search"))


def row_axis(buffer: Buffer) -> int | None:
    """The first axis that is longer than 1, along which kernels divide the buffer."""
    return next((k for k, n in enumerate(buffer.shape) if n != 1), None)


def is_indirect(index: Expr) -> bool:
    """Whether an index depends on data."""
    return any(buffers_read(index))
