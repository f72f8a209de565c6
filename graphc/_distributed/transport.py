"""Carries out a program's exchanges over MPI, between two runs of its generated code.

An exchange keeps what it received in memory of its own. A program that runs out of room and starts again, which one
rank may do alone, then finds it there, and nothing is sent twice.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np

from graphc._distributed.routing import route
from graphc._distributed.team import Team, tag
from graphc.passes.shard.exchanges import Exchange, Route, Rows, Sums
from graphc.runtime import buffers, native
from graphc.runtime.expr import Buffer
from graphc.runtime.loops import Routine
from graphc.runtime.machine import Machine
from graphc.runtime.routines import OUT_OF_ROOM


class Transport:
    """Gives each exchange of one program the function that makes it."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.counts: dict[Route, tuple[np.ndarray, np.ndarray]] = {}  # ids for each owner, and from each rank

    def __call__(self, exchange: Exchange) -> _Mover:
        kinds: dict[type, type[_Mover]] = {Route: _IdMover, Rows: _RowMover, Sums: _SumMover}
        return kinds[type(exchange)](self, exchange)


class _Mover:
    def __init__(self, transport: Transport, exchange: Any) -> None:
        self.team, self.counts, self.exchange = transport.team, transport.counts, exchange
        self.tag, self.last_call = tag(exchange.label), 0
        self.memory: dict[object, np.ndarray] = {}

    def __repr__(self) -> str:
        return f"exchange of {self.exchange.label}"

    def __call__(self, machine: Machine, routine: Routine, fault: int) -> int:
        if fault or self.last_call == self.team.calls:
            return fault
        self.last_call = self.team.calls
        with self.team.timed():
            return self.move(machine)

    def move(self, machine: Machine) -> int:
        raise NotImplementedError

    def room(self, key: object, size: int, dtype: str) -> np.ndarray:
        if key not in self.memory or len(self.memory[key]) < size:
            self.memory[key] = buffers.allocate([size + size // 4 + 1], dtype)
        return self.memory[key]

    def target(self, machine: Machine, buffer: Buffer, size: int) -> np.ndarray:
        memory = self.room(buffer, size, buffer.dtype)
        machine.bind(buffer, memory)
        return memory

    def all_to_all(self, source: np.ndarray, sent: np.ndarray, target: np.ndarray, received: np.ndarray) -> None:
        self.team.comm.Alltoallv([source, sent], [target, received])
        counts = sent.tolist()
        self.team.sent += (sum(counts) - counts[self.team.rank]) * source.itemsize


class _IdMover(_Mover):
    exchange: Route

    def move(self, machine: Machine) -> int:
        e, team = self.exchange, self.team
        count, total = machine.value(e.unique.shape[0]), machine.value(e.order.shape[0])
        rows, sent = self.room("rows", count, "int64"), np.empty(team.size, np.int64)
        sizes = (e.places, count), (e.senders, count), (e.slots, total)
        arrays = (*map(machine.arrays.__getitem__, e.reads), *(self.target(machine, *size) for size in sizes))
        addresses = np.array([buffers.address(array) for array in (*arrays, rows, sent)], np.int64)
        native.function(route, 4)(team.size, count, total, buffers.address(addresses))
        received = team.meet(self.tag, sent)
        self.counts[e], wanted = (sent, received), sum(received.tolist())
        self.all_to_all(rows, sent, self.target(machine, e.wanted, wanted), received)
        return OUT_OF_ROOM if machine.set_count(e.wanted.shape[0], wanted) else 0  # type: ignore[arg-type]


class _RowMover(_Mover):
    exchange: Rows

    def move(self, machine: Machine) -> int:
        e = self.exchange
        sent, received = self.counts[e.route][:: 1 if e.to_owners else -1]
        widths = [math.prod(map(machine.value, buffer.shape[1:])) for buffer in e.reads]
        count = sum(received.tolist())
        targets = [self.target(machine, buffer, count * width) for buffer, width in zip(e.writes, widths, strict=True)]
        self.team.meet(self.tag)
        for source, target, width in zip(e.reads, targets, widths, strict=True):
            self.all_to_all(machine.arrays[source], sent * width, target, received * width)
        return 0


class _SumMover(_Mover):
    exchange: Sums

    def move(self, machine: Machine) -> int:
        """One allreduce serves all the values of one dtype and one way of combining."""
        e, team = self.exchange, self.team
        alike = defaultdict(list)
        for combine, source, target in zip(e.combines, e.reads, e.writes, strict=True):
            alike[combine, source.dtype].append((machine.view(source).reshape(-1), target))
        packed = {}
        for key, pairs in alike.items():
            size, start = sum(len(values) for values, _ in pairs), 0
            memory = packed[key] = self.room(key, size, key[1])[:size]
            for values, target in pairs:
                part = memory[start : start + len(values)]
                part[:], start = values, start + len(values)
                machine.bind(target, part)
        team.meet(tag(f"{e.label} {[len(memory) for memory in packed.values()]}"))
        for (combine, _), memory in packed.items():
            if combine == "add":
                team.comm.Allreduce(team.mpi.IN_PLACE, memory)
            else:  # MPI's own extremes may drop a NaN
                parts = np.empty((team.size, len(memory)), memory.dtype)
                team.comm.Allgather(memory, parts)
                getattr(parts, combine)(axis=0, out=memory)
            team.sent += 2 * memory.nbytes * (team.size - 1) // team.size
        return 0
