"""Carries out a program's exchanges over MPI, between two runs of its generated code.

An exchange keeps what it received in memory of its own. A program that runs out of room and starts again, which one
rank may do alone, then finds it there, and nothing is sent twice.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc._distributed import team as teams
from graphc._distributed.keyed import SplitTable
from graphc._distributed.routing import route
from graphc._distributed.team import Team, pieces, tag
from graphc.passes.shard.exchanges import Exchange, Route, Rows, Sums
from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.frame import OUT_OF_ROOM
from graphc.runtime.ir.loops import Routine
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers


class Transport:
    """Gives each exchange of one program the function that makes it."""

    def __init__(self, team: Team, keyed: Mapping[str, SplitTable]) -> None:
        self.team, self.keyed = team, keyed
        self.pairs: dict[Route, dict[Buffer, Buffer]] = defaultdict(dict)  # the owner's buffers, with the asker's
        self.blocks: dict[Route, tuple[_Blocks, _Blocks]] = {}
        self.shipments: dict[Buffer, _Shipment] = {}

    def __call__(self, exchange: Exchange) -> _Mover:
        if isinstance(exchange, Rows):
            sides = (exchange.writes, exchange.reads) if exchange.to_owners else (exchange.reads, exchange.writes)
            self.pairs[exchange.route].update(zip(*sides, strict=True))
        kinds: dict[type, type[_Mover]] = {Route: _IdMover, Rows: _RowMover, Sums: _SumMover}
        return kinds[type(exchange)](self, exchange)


class _Mover:
    def __init__(self, transport: Transport, exchange: Any) -> None:
        self.team, self.transport, self.exchange = transport.team, transport, exchange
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


class _Blocks(NamedTuple):
    """How many rows of a list go with each rank, and where they start. This rank's own are left out: they stay."""

    counts: np.ndarray
    starts: np.ndarray
    total: int

    @staticmethod
    def of(counts: np.ndarray, rank: int) -> _Blocks:
        """The blocks lie in the order of the ranks that follow `rank`, round to the one before it."""
        listed, starts, total = counts.tolist(), np.zeros_like(counts), 0
        for other in (*range(rank + 1, len(listed)), *range(rank)):
            starts[other], total = total, total + listed[other]
        counts[rank] = 0
        return _Blocks(counts, starts, total)


class _Shipment(NamedTuple):
    """One run of memory holds a route's rows: those that others ask of this rank, its own, and those that it asks for.

    The first two parts are the owner's buffer and the last two the asker's, so that own rows are never copied.
    """

    served: np.ndarray
    asked: np.ndarray
    width: int

    def is_long(self) -> bool:
        """Whether a count or a displacement may be more than MPI takes."""
        return max(len(self.served), len(self.asked)) > teams.LONGEST

    def send(self, team: Team, blocks: tuple[_Blocks, _Blocks], to_owners: bool, in_pieces: bool) -> None:
        """All ranks have to agree on `in_pieces`."""
        sides = [[rows, (b.counts * self.width, b.starts * self.width)] for rows, b in zip(self, blocks, strict=False)]
        if in_pieces:
            receipts = _requests(team.comm.Irecv, *sides[not to_owners])
            team.mpi.Request.Waitall(receipts + _requests(team.comm.Isend, *sides[to_owners]))
        else:
            team.comm.Alltoallv(sides[to_owners], sides[not to_owners])
        team.sent += (self.asked if to_owners else self.served).nbytes


def _requests(post: Callable[[np.ndarray, int, int], Any], rows: Any, layout: Any) -> list[Any]:
    """Start a message for each piece of each rank's block. Those between two ranks arrive in order."""
    blocks = (rows[start : start + count] for count, start in zip(*layout, strict=True))
    return [post(piece, rank, 0) for rank, block in enumerate(blocks) for piece in pieces(block)]


class _IdMover(_Mover):
    exchange: Route

    def move(self, machine: Machine) -> int:
        e, team, transport = self.exchange, self.team, self.transport
        count, total = machine.value(e.unique.shape[0]), machine.value(e.order.shape[0])
        for buffer, size in ((e.places, count), (e.senders, count), (e.slots, total)):
            machine.bind(buffer, self.room(buffer, size, "int64"))
        rows, asked = self.room("rows", count, "int64"), np.empty(team.size, np.int64)
        arrays = (*map(machine.arrays.__getitem__, (*e.reads, e.places, e.senders, e.slots)), rows, asked)
        if split := transport.keyed[e.keyed] if e.keyed else None:
            arrays = (split.addressed(arrays[0][:count]), *arrays[1:])
        addresses = np.array([buffers.address(array) for array in arrays], np.int64)
        native.function(route, 5)(team.rank, team.size, count, total, buffers.address(addresses))
        padded = bool(split and count and rows[0] == 0)  # padding stays here, and comes first
        if split:
            rows[:count] = split.asked.keys_of(rows[:count])
        # A rank with so many ids that an owner's total could be too long tells all, by inverting its counts.
        served = team.meet(self.tag, ~asked if count > teams.LONGEST // team.size else asked)
        if in_pieces := min(served.tolist()) < 0:
            served = np.maximum(served, ~served)
        own = int(asked[team.rank])
        blocks = transport.blocks[e] = _Blocks.of(served, team.rank), _Blocks.of(asked, team.rank)
        others = blocks[0].total

        wanted = self.room(e.wanted, others + own, "int64")
        machine.bind(e.wanted, wanted)
        wanted[others : others + own] = rows[:own]
        _Shipment(wanted[:others], rows[own:count], 1).send(team, blocks, True, in_pieces)
        if split:
            split.find_slots(wanted[: others + own], others if padded else None)
        for owners, askers in transport.pairs[e].items():
            width = math.prod(map(machine.value, owners.shape[1:]))
            memory = self.room(owners, (others + count) * width, owners.dtype)
            machine.bind(owners, memory)
            machine.bind(askers, memory[others * width :])
            ends = memory[: others * width], memory[(others + own) * width : (others + count) * width]
            transport.shipments[owners] = _Shipment(*ends, width)
        return OUT_OF_ROOM if machine.set_count(e.wanted.shape[0], others + own) else 0  # type: ignore[arg-type]


class _RowMover(_Mover):
    exchange: Rows

    def move(self, machine: Machine) -> int:
        e, transport = self.exchange, self.transport
        shipments = [transport.shipments[buffer] for buffer in (e.writes if e.to_owners else e.reads)]
        in_pieces = any(self.team.meet(self.tag, any(map(_Shipment.is_long, shipments))).tolist())
        for shipment in shipments:
            shipment.send(self.team, transport.blocks[e.route], e.to_owners, in_pieces)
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
            for piece in pieces(memory, team.size):
                if combine == "add":
                    team.comm.Allreduce(team.mpi.IN_PLACE, piece)
                else:  # MPI's own extremes may drop a NaN
                    parts = np.empty((team.size, len(piece)), piece.dtype)
                    team.comm.Allgather(piece, parts)
                    getattr(parts, combine)(axis=0, out=piece)
            team.sent += 2 * memory.nbytes * (team.size - 1) // team.size
        return 0
