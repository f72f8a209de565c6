"""The rows of an explanation. Their fields are the keys of the JSON document, which docs/reports.md describes."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphc._explain.schedules import NEXT_MODULE
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.jit import engine


@dataclass(frozen=True)
class ValueRecord:
    """`nbytes` is `estimated` if it depends on how many rows or values the data stores."""

    name: str
    phase: str
    shape: tuple[int, ...]
    dtype: str
    stype: str
    nbytes: int
    estimated: bool


@dataclass(frozen=True)
class NodeRecord:
    """A node of the user's graph. `inputs` are positions among the nodes; `fallbacks` and `table_scans` likewise."""

    name: str
    op: str
    location: str
    source: str
    inputs: tuple[int, ...]
    outputs: tuple[str, ...]
    values: tuple[str, ...]  # its outputs, their gradients, and a weight's update and states
    fallbacks: tuple[int, ...]
    table_scans: tuple[int, ...] = ()


@dataclass(frozen=True)
class KernelRecord:
    """One task of the program: a "loop", "product", "transposition" or "tiled" task, or a built-in routine.

    `nbytes` is what it reads and writes, and `schedule` has a line for each of its steps.
    The tasks of one `wave` do not depend on each other, and run side by side on the threads.
    """

    index: int
    phase: str
    kind: str
    nodes: tuple[str, ...]
    nbytes: int
    code: str | None = field(default=None, repr=False)
    wave: int = 0
    schedule: tuple[str, ...] = ()

    def assembly(self) -> str:
        """The machine code that `code`, which is LLVM IR, becomes on this CPU."""
        if self.code is None:
            raise InvalidValueError("only the loops of an executor's explain() have generated code")
        return "".join(engine.assembly(module, engine.host()) for module in self.code.split(NEXT_MODULE))


@dataclass(frozen=True)
class RewriteRecord:
    """One use of a named rewrite, with the node that it changed."""

    rewrite: str
    node: str
    phase: str
    location: str


@dataclass(frozen=True)
class NoteRecord:
    """A table whose gradient is dense although some of its uses are lookups. It is no fallback."""

    value: str
    node: str
    nbytes: int
    location: str
    source: str
    reason: str
    remedy: str


@dataclass(frozen=True)
class ShardRecord:
    """Where a parameter lives when several ranks train it. `placement` is "split" or "replicated"."""

    parameter: str
    placement: str
    nbytes_per_rank: int
    nbytes_exchanged: int
