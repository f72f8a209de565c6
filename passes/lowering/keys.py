"""Lowers the search for a keyed table's slots to the routine that does it."""

from __future__ import annotations

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.values import Value
from graphc.passes.ir.primitives import RoutineCall
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import Routine
from graphc.runtime.keyed.store import index_name
from graphc.runtime.routines.keys import HEADER_WORDS, fill_rows, find_slots


class Lookups:
    """Each lookup waits for the table's previous one, so new keys get the same slots at any number of threads."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.headers: dict[str, Buffer] = {}  # the program's inputs that they need
        self._latest: dict[str, Buffer] = {}

    def slots(self, table: str, keys: Value, counted: Value | None = None) -> Value:
        """-1 stands for a key for which there is no room, and fails the check of ids that follows."""
        name, builder = index_name(table), self.builder
        header = self.headers.setdefault(name, Buffer(name, (HEADER_WORDS,), "int64"))
        listed = self._int64(keys)
        reads = header, listed, listed if counted is None else self._int64(counted), self._latest.get(table, header)
        found, count = builder.buffer("found", keys.shape, "int64"), expr.product(keys.shape)
        ready = self._latest[table] = builder.buffer("slots", keys.shape, "int64")
        for routine in (
            Routine(find_slots, reads, (found,), (count, int(counted is not None))),
            Routine(fill_rows, (header, found), (ready,), (count,)),
        ):
            builder.primitives.append(RoutineCall(routine, (builder.origin,)))
        return Value("dense", keys.shape, ready)

    def _int64(self, x: Value) -> Buffer:
        if x.values.dtype == "int64" and x.pattern is None:
            return x.values
        return self.builder.compute(x.shape, "int64", lambda *i: x.at(i), "keys")
