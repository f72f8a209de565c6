"""Carries out a program's exchanges over MPI, between two runs of its generated code.

An exchange keeps what it received in memory of its own. A program that runs out of room and starts again, which one
rank may do alone, then finds it there, and nothing is sent twice.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc._distributed import team as teams
from graphc._distributed.keyed import SplitTable
from graphc._distributed.routing import repack, route
from graphc._distributed.team import Team, pieces, tag
from graphc.passes.ir import dims
from graphc.passes.shard.exchanges import Cargo, Exchange, Ids, Route, Rows, Sums
from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import Routine
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers


class Transport:
    """Gives each exchange of one program the function that makes it."""

    def __init__(self, team: Team, keyed: Mapping[str, SplitTable]) -> None:
        self.team, self.keyed = team, keyed
        self.cargo: dict[Route, list[Cargo]] = defaultdict(list)
        self.blocks: dict[Route, np.ndarray] = {}  # of the present call, as `_blocks` gives them

    def __call__(self, exchange: Exchange) -> _Mover:
        for cargo in exchange.cargo if isinstance(exchange, Rows) else ():
            self.cargo[cargo.route].append(cargo)
        kinds: dict[type, type[_Mover]] = {Ids: _IdMover, Rows: _RowMover, Sums: _SumMover}
        return kinds[type(exchange)](self, exchange)


class _Mover:
    def __init__(self, transport: Transport, exchange: Any) -> None:
        self.team, self.transport, self.exchange = transport.team, transport, exchange
        self.tag, self.last_call = tag(f"{exchange.label} {len(exchange.writes)}"), 0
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

    def packed(self, key: str, counts: np.ndarray, dtype: str) -> _Message:
        """Room for so many values for each rank, end to end."""
        ends = counts.cumsum()
        return _Message(self.room(key, int(ends[-1]), dtype), counts, ends - counts)


def _blocks(served: np.ndarray, asked: np.ndarray, rank: int) -> np.ndarray:
    """Where each rank's rows start in the memory of some routes, and how many they are: [route, side, 2, rank].

    `served` and `asked`, the two sides, count the ids by route and rank. One run of memory holds the rows that others
    ask of this rank, its own, and those that it asks for. The first two parts are the owner's buffer and the last two
    the asker's, so own rows are never copied and count as none. In each part the ranks follow `rank`, round to the
    one before it.
    """
    ranks, blocks = served.shape[1], list[list[int]]()
    others = (*range(rank + 1, ranks), *range(rank))
    for sides in zip(served.tolist(), asked.tolist(), strict=True):
        start, own = 0, sides[1][rank]
        for counts in sides:
            starts, counts[rank] = [0] * ranks, 0
            for other in others:
                starts[other], start = start, start + counts[other]
            blocks += starts, counts
            start += own
    return np.array(blocks, np.int64).reshape(-1, 2, 2, ranks)


def _repack(addresses: np.ndarray, nbytes: np.ndarray, packed: np.ndarray, unpack: bool) -> None:
    blocks = np.array((addresses, nbytes), np.int64)
    native.function(repack, 5)(*nbytes.shape, buffers.address(blocks), buffers.address(packed), unpack)


class _Message(NamedTuple):
    """What goes to each rank, or comes from it: `counts` of the `values`, from `starts`."""

    values: np.ndarray
    counts: np.ndarray
    starts: np.ndarray

    def is_long(self) -> bool:
        """Whether a count or a displacement may be more than MPI takes."""
        return max((self.starts + self.counts).tolist()) > teams.LONGEST


def _send(team: Team, sent: _Message, received: _Message, in_pieces: bool) -> None:
    """All ranks have to agree on `in_pieces`."""
    if in_pieces:
        team.mpi.Request.Waitall(_requests(team.comm.Irecv, received) + _requests(team.comm.Isend, sent))
    else:
        team.comm.Alltoallv([sent.values, sent[1:]], [received.values, received[1:]])
    team.sent += sum(sent.counts.tolist()) * sent.values.itemsize


def _requests(post: Callable[[np.ndarray, int, int], Any], message: _Message) -> list[Any]:
    """Start a message for each piece of each rank's block. Those between two ranks arrive in order."""
    blocks = (message.values[start : start + count] for count, start in zip(*message[1:], strict=True))
    return [post(piece, rank, 0) for rank, block in enumerate(blocks) for piece in pieces(block)]


def _width(buffer: Buffer) -> int:
    return math.prod(dims.concrete(buffer.shape[1:]))


class _IdMover(_Mover):
    """The message to each rank says how many ids each route has for it, and then lists them."""

    exchange: Ids

    def __init__(self, transport: Transport, exchange: Ids) -> None:
        super().__init__(transport, exchange)
        count, ranks = len(exchange.routes), self.team.size
        self.asked, self.arrivals = np.zeros((count, ranks), np.int64), list(np.zeros((count, 1), np.int64))
        self.headers = np.zeros((ranks, count), np.int64)
        self.header_bytes = 8 * count * (np.arange(ranks) != self.team.rank)
        self.header_addresses = buffers.address(self.headers) + 8 * count * np.arange(ranks)
        self.arguments = np.zeros(8, np.int64)

    def move(self, machine: Machine) -> int:
        routes, team, asked = self.exchange.routes, self.team, self.asked
        lists = [self._sorted(machine, *pair) for pair in zip(routes, asked, strict=True)]
        counts = asked.sum(axis=0) + len(routes)
        counts[team.rank] = 0
        sent = self.packed("sent", counts, "int64")
        self.headers[:] = asked.T
        self._repack([rows for rows, _ in lists], _blocks(0 * asked, asked, team.rank)[:, 1], sent, False)
        # A rank with so many ids that an owner's total could be too long tells all, by inverting its counts.
        counts = team.meet(self.tag, ~counts if sum(counts.tolist()) > teams.LONGEST // team.size else counts)
        if in_pieces := min(counts.tolist()) < 0:
            counts = np.maximum(counts, ~counts)
        received = self.packed("received", counts, "int64")
        _send(team, sent, received, in_pieces)

        served = received.values.take(received.starts + np.arange(len(routes))[:, None], mode="clip")
        blocks = _blocks(served, asked, team.rank)
        totals = zip(*blocks[:, :, 1].sum(axis=2).T.tolist(), asked[:, team.rank].tolist(), strict=True)
        sizes = [(others, own, others + own + foreign) for others, foreign, own in totals]
        wanted = [self.room(r.wanted, others + own, "int64") for r, (others, own, _) in zip(routes, sizes, strict=True)]
        self._repack(wanted, blocks[:, 0], received, True)
        for k, r in enumerate(routes):
            (rows, padded), (others, own, total) = lists[k], sizes[k]
            wanted[k][others : others + own] = rows[:own]
            if r.keyed:
                self.transport.keyed[r.keyed].find_slots(wanted[k][: others + own], others if padded else None, machine)
            self.transport.blocks[r], self.arrivals[k][0] = blocks[k], others + own
            machine.bind_all((r.wanted, r.arrivals), (wanted[k], self.arrivals[k]))
            for _, _, owners, askers in self.transport.cargo[r]:
                width = _width(owners)
                memory = self.room(owners, total * width, owners.dtype)
                machine.bind_all((owners, askers), (memory, memory[others * width :]))
        return 0

    def _sorted(self, machine: Machine, r: Route, asked: np.ndarray) -> tuple[np.ndarray, bool]:
        """The rows or keys to ask for, by owner, and whether the first is padding. Counts them into `asked`."""
        count, total = machine.value(r.unique.shape[0]), machine.value(r.order.shape[0])
        made = [self.room(b, size, "int64") for b, size in ((r.places, count), (r.senders, count), (r.slots, total))]
        machine.bind_all((r.places, r.senders, r.slots), made)
        rows, unique = self.room(r, count, "int64"), machine.arrays[r.unique]
        if split := self.transport.keyed[r.keyed] if r.keyed else None:
            unique = split.addressed(unique[:count])
        arrays = unique, machine.arrays[r.starts], machine.arrays[r.order], *made, rows, asked
        self.arguments[:] = list(map(buffers.address, arrays))
        native.function(route, 5)(self.team.rank, self.team.size, count, total, buffers.address(self.arguments))
        padded = bool(split and count and rows[0] == 0)  # padding stays here, and comes first
        if split:
            rows[:count] = split.asked.keys_of(rows[:count])
        return rows, padded

    def _repack(self, lists: Sequence[np.ndarray], blocks: np.ndarray, message: _Message, unpack: bool) -> None:
        addresses = np.array([[buffers.address(ids)] for ids in lists]) + 8 * blocks[:, 0]
        nbytes = np.concatenate(([self.header_bytes], 8 * blocks[:, 1]))
        _repack(np.concatenate(([self.header_addresses], addresses)), nbytes, message.values, unpack)


class _RowMover(_Mover):
    """Cargo that has most of the bytes for an id goes from where it lies. All the rest is packed into one message."""

    exchange: Rows

    def __init__(self, transport: Transport, exchange: Rows) -> None:
        super().__init__(transport, exchange)
        nbytes = {c: _width(c.owners) * np.dtype(c.owners.dtype).itemsize for c in exchange.cargo}
        total = sum(nbytes.values())
        self.bulk = next((c for c, size in nbytes.items() if 4 * size >= 3 * total), None)
        self.rest = [c for c in exchange.cargo if c is not self.bulk]
        self.row_bytes = np.array([nbytes[c] for c in self.rest], np.int64).reshape(-1, 1, 1, 1)

    def move(self, machine: Machine) -> int:
        team, blocks, out = self.team, self.transport.blocks, int(self.exchange.to_owners)  # the side that is sent
        pairs = []
        if bulk := self.bulk:
            sides = blocks[bulk.route] * _width(bulk.owners)
            pairs.append([_Message(machine.arrays[bulk.owners], counts, starts) for starts, counts in sides])
        if self.rest:
            spans = np.array([blocks[c.route] for c in self.rest]) * self.row_bytes
            spans[:, :, 0] += np.array([[[buffers.address(machine.arrays[c.owners])]] for c in self.rest])
            served, asked = spans[:, :, 1].sum(axis=0)
            pairs.append([self.packed("served", served, "uint8"), self.packed("asked", asked, "uint8")])
            _repack(spans[:, out, 0], spans[:, out, 1], pairs[-1][out].values, False)
        in_pieces = any(team.meet(self.tag, any(side.is_long() for pair in pairs for side in pair)).tolist())
        for pair in pairs:
            _send(team, pair[out], pair[1 - out], in_pieces)
        if self.rest:
            _repack(spans[:, 1 - out, 0], spans[:, 1 - out, 1], pairs[-1][1 - out].values, True)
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
