"""The exchanges between ranks, as the compiler describes them, and the one order in which all ranks make them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import networkx as nx

from graphc.passes.ir.nodes import Origin, ordered
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import Routine


@dataclass(frozen=True, eq=False)
class Route:
    """Sends each distinct id to its owner, rank `id % ranks`, where it arrives in `wanted` as a row of the shard.

    `unique`, `starts` and `order` group the ids. They travel in the order of their owners: `unique[u]` at
    `places[u]`, whose inverse is `senders`, and the id at position j of the list at `slots[j]`. The one element of
    `arrivals` is the length of `wanted`.
    """

    unique: Buffer
    starts: Buffer
    order: Buffer
    places: Buffer
    senders: Buffer
    slots: Buffer
    wanted: Buffer
    arrivals: Buffer
    keyed: str | None = None  # the keyed table whose keys the ids stand for


@dataclass(frozen=True, eq=False)
class Ids:
    """Sends the ids of several routes at once."""

    label: str
    routes: tuple[Route, ...]

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(b for r in self.routes for b in (r.unique, r.starts, r.order))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(b for r in self.routes for b in (r.places, r.senders, r.slots, r.wanted, r.arrivals))


class Cargo(NamedTuple):
    """A row of `table`, or of its gradient, for every id of a route. The route supplies the memory of both buffers."""

    route: Route
    table: str
    owners: Buffer
    askers: Buffer


@dataclass(frozen=True, eq=False)
class Rows:
    """Moves rows to the owners of their ids, or back from them."""

    label: str
    to_owners: bool
    cargo: tuple[Cargo, ...]

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(c.askers if self.to_owners else c.owners for c in self.cargo)

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(c.owners if self.to_owners else c.askers for c in self.cargo)


@dataclass(frozen=True, eq=False)
class Sums:
    """Combines each of `reads` over the ranks. With none, the ranks only agree that all is well."""

    label: str
    combines: tuple[str, ...] = ()
    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()


Exchange: TypeAlias = Ids | Rows | Sums
Transport: TypeAlias = Callable[[Exchange], Callable[[Any, Routine, int], int]]


def _call(exchange: Exchange, transport: Transport, origin: Origin, after: Sequence[Buffer] = ()) -> RoutineCall:
    """Its last write is a token, which holds nothing, for later exchanges to wait on."""
    token = Buffer(f"{exchange.label}.done", (0,), "uint8")
    routine = Routine(transport(exchange), (*exchange.reads, *after), (*exchange.writes, token), (), None)
    return RoutineCall(routine, (origin,))


def _draft(exchange: Exchange) -> Callable[[Any, Routine, int], int]:
    """The transport of an exchange that only stands in the graph until the order is known."""
    return lambda machine, routine, fault: fault


def _merged(alike: Sequence[Any]) -> Exchange:
    """Exchanges of one kind, none of which waits for another, as one."""
    first = alike[0]
    lists = {Ids: ("routes",), Rows: ("cargo",), Sums: ("combines", "reads", "writes")}[type(first)]
    return replace(first, **{name: tuple(x for e in alike for x in getattr(e, name)) for name in lists})


def _depths(graph: Graph, calls: Sequence[RoutineCall]) -> dict[Primitive, int]:
    """How many exchanges have to follow each, one after another."""
    needs = nx.DiGraph((source, p) for p in graph.primitives for source in graph.needs(p))
    if not nx.is_directed_acyclic_graph(needs):
        origin = nx.find_cycle(needs)[0][0].origins[0]
        raise UnsupportedError(
            f"{origin.name} ({origin.op} at {origin.location}) cannot run with comm=: some ids of a table are computed "
            f"from its own rows, and a table's rows are fetched once in a step."
        )
    depth: dict[Primitive, int] = defaultdict(int)
    for p in reversed(graph.primitives):
        for source in graph.needs(p):
            depth[source] = max(depth[source], depth[p] + (p in calls))
    return depth


def scheduled(
    graph: Graph, exchanges: dict[Exchange, Origin], transport: Transport, closing: Origin
) -> tuple[Graph, list[Exchange]]:
    """The graph with the exchanges that it needs, chained, each as late as it can be and merged with its like.

    Each exchange tells all ranks of a fault on any, so the last has to follow every check.
    """
    drafts = {_call(e, _draft, origin): e for e, origin in exchanges.items()}
    graph = graph.with_primitives([*graph.primitives, *drafts])
    live = [p for p in graph.primitives if isinstance(p, RoutineCall) and p in drafts]
    depths = _depths(graph, live)
    planned: dict[tuple[int, str], list[Exchange]] = defaultdict(list)
    for call in filter(set(live).__contains__, drafts):
        planned[-depths[call], drafts[call].label].append(drafts[call])
    order = [(_merged(alike), exchanges[alike[0]]) for _, alike in sorted(planned.items())]
    covered = set(ordered(list[Primitive](live), graph.needs))
    checks = [p.target for p in graph.primitives if isinstance(p, Compute) and p.check and p not in covered]
    calls: list[RoutineCall] = []
    for exchange, origin in order:
        calls.append(_call(exchange, transport, origin, [c.writes[-1] for c in calls[-1:]]))
    if checks or not calls:
        order.append((Sums("agreement"), closing))
        calls.append(_call(order[-1][0], transport, closing, [*checks, *(c.writes[-1] for c in calls[-1:])]))
    graph = replace(graph, results={**graph.results, calls[-1].writes[-1]: "step"})
    others = (p for p in graph.primitives if p not in drafts)
    return graph.with_primitives([*others, *calls]), [exchange for exchange, _ in order]
