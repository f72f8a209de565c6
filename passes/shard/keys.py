"""Finds the lists of ids through which a program reads each sharded table, and refuses any other read of one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import is_indirect
from graphc.runtime.routines.patterns import group


def never_whole(graph: Graph, tables: Collection[Buffer]) -> Graph:
    """Mark what is made from all of a table, so that `push_gathers` computes it only at ids, whatever that costs."""
    wide, done = set(tables), []
    for p in graph.primitives:
        if isinstance(p, Compute) and not p.check:
            loads = (use.load for buffer, reads in p.uses.items() if buffer in wide for use in reads)
            if any(not any(map(is_indirect, load.args)) for load in loads):
                wide.add(p.target)
                p = replace(p, sharded=True)
        done.append(p)
    return replace(graph, primitives=tuple(done))


def key_of(load: Expr) -> Expr | None:
    """The load of the id whose row, or whose bit of a bitmap, this reads."""
    row = load.args[0]
    if row.op == "floordiv" and load.dtype == "uint8" and expr.is_const(row.args[1], 8):
        row = row.args[0]
    key = row.args[0] if row.op == "cast" else row
    return key if load.op == "load" and key.op == "load" and key.dtype == "int64" else None


def keys_read(graph: Graph, tables: Mapping[Buffer, str]) -> dict[str, list[Buffer]]:
    """For each table, the buffers of ids that index it. `tables` names the table of each of their buffers."""
    found: dict[str, dict[Buffer, None]] = {}
    for p in graph.primitives:
        for buffer, reads in () if isinstance(p, RoutineCall) else p.uses.items():
            for use in reads if buffer in tables else ():
                if (key := key_of(use.load)) is None:
                    raise needs_whole(tables[buffer], p)
                found.setdefault(tables[buffer], {})[key.value] = None
    return {name: list(keys) for name, keys in found.items()}


def needs_whole(name: str, reader: Primitive) -> UnsupportedError:
    origin = reader.origins[0]
    return UnsupportedError(
        f"{origin.name} ({origin.op} at {origin.location}) needs all of {name!r}, which is split between the ranks. "
        f"Read it only by lookups or csr products or, if it is small, give it grad_stype='default' and no stype, so "
        f"that every rank keeps a copy."
    )


def sources(graph: Graph, keys: Buffer) -> list[Buffer]:
    """The lists that together hold the same ids as `keys`, before any were made distinct, copied or joined."""
    producer = graph.producers.get(keys)
    if isinstance(producer, RoutineCall) and producer.routine.function is group and keys is producer.writes[0]:
        return sources(graph, producer.reads[0])
    if isinstance(producer, Compute) and not producer.check and _joins(producer):
        return list(dict.fromkeys(b for part in producer.reads for b in sources(graph, part)))
    return [keys]


def covering(graph: Graph, lists: list[Buffer]) -> list[Buffer]:
    """Those of `lists` that are not merely a choice among the ids of the others."""

    def chosen_from_others(keys: Buffer) -> bool:
        producer = graph.producers.get(keys)
        if not isinstance(producer, Compute) or producer.value.op != "load":
            return False
        return set(sources(graph, producer.value.value)) <= set(lists)

    return [keys for keys in lists if not chosen_from_others(keys)]


def _joins(p: Compute) -> bool:
    """Whether it lays lists end to end, or side by side."""
    pieces, stack = [], [p.value]
    while stack:
        e = stack.pop()
        if e.op == "branch":
            stack += e.args[1:]
        else:
            pieces.append(e)
    direct = all(e.op == "load" and not any(map(is_indirect, e.args)) for e in pieces)
    return direct and expr.product(p.target.shape) == expr.as_dim(sum(expr.product(b.shape) for b in p.reads))
