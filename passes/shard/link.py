"""Joins a rank's two halves, the one that works on its examples and the one that owns its rows, by exchanges.

In the core graph the halves end in results and start from variables that no caller sees. Here each such pair
becomes an exchange, and the loads of a table are pointed at the rows that were fetched.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphc.passes.buffers.builder import Builder, Groups
from graphc.passes.buffers.patterns import piecewise
from graphc.passes.ir.nodes import Node, Origin
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, replace_loads
from graphc.passes.lowering.lower import Lowered
from graphc.passes.shard import keys
from graphc.passes.shard.exchanges import Cargo, Exchange, Ids, Route, Rows, Sums, Transport, scheduled
from graphc.passes.shard.placement import Sum
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr, as_index
from graphc.runtime.routines.patterns import group

Traffic = tuple[str, str]  # a table's name, after "read" for its rows or "write" for its gradient


def whole_name(table: str) -> str:
    return f"<whole {table}>"


def wanted_name(route: int) -> str:
    return f"<wanted {route}>"


def arrived_name(table: str) -> str:
    return f"<arrived {table}>"


@dataclass
class Linker:
    """`routes` numbers the traffic, alike where the ids are the same. `link` fills in `exchanges`."""

    tables: Mapping[str, Node]
    sums: Sequence[Sum]
    transport: Transport
    closing: Origin
    routes: dict[Traffic, int] = field(default_factory=dict)
    exchanges: list[Exchange] = field(default_factory=list)

    def _buffers(self, lowered: Lowered) -> dict[Buffer, str]:
        read = (name for name in self.tables if whole_name(name) in lowered.inputs)
        return {buffer: name for name in read for buffer in lowered.inputs[whole_name(name)].buffers}

    def supplied(self) -> set[Buffer]:
        """The buffers for which the exchanges bring their own memory."""
        moved = (b for e in self.exchanges if isinstance(e, Rows) for b in e.reads)
        return {*moved, *(b for e in self.exchanges for b in e.writes)}

    def prepare(self, lowered: Lowered) -> Graph:
        return keys.never_whole(lowered.graph, self._buffers(lowered))

    def ids(self, lowered: Lowered) -> dict[Traffic, list[Buffer]]:
        """The lists that hold the ids of each table's traffic."""
        found = {
            ("read", name): indices for name, indices in keys.keys_read(lowered.graph, self._buffers(lowered)).items()
        }
        written = (name for name in self.tables if ("write", name) in lowered.results)
        found |= {("write", name): [lowered.results["write", name].buffers[1]] for name in written}
        roots = {
            t: dict.fromkeys(b for indices in found[t] for b in keys.sources(lowered.graph, indices)) for t in found
        }
        return {traffic: keys.covering(lowered.graph, list(roots[traffic])) for traffic in sorted(found)}

    def link(self, lowered: Lowered) -> Lowered:
        graph, inputs, results = lowered.graph, dict(lowered.inputs), dict(lowered.results)
        builder, ids = Builder(), self.ids(lowered)
        exchanges: dict[Exchange, Origin] = {}
        fetched: dict[Buffer, tuple[Buffer, _Ids]] = {}
        for number in dict.fromkeys(self.routes.values()):
            traffic = [t for t, route in self.routes.items() if route == number]
            assert all(set(ids[t]) == set(ids[traffic[0]]) for t in traffic)
            builder.origin = self.tables[traffic[0][1]].origin
            height = max(expr.hint(self.tables[name].shape[0]) for _, name in traffic)
            [wanted] = inputs.pop(wanted_name(number)).buffers
            sent = _Ids(graph, builder, ids[traffic[0]], height, f"route {number}", wanted)
            if self.tables[traffic[0][1]].attrs.get("keyed"):  # no other table has the same ids
                sent.route = replace(sent.route, keyed=traffic[0][1])
            route, (count,) = sent.route, sent.route.unique.shape
            back, out = [], []
            gradients = {name: results.pop((kind, name)).buffers[0] for kind, name in traffic if kind == "write"}
            packed = _packed(graph, builder, list(gradients.values()), route)
            for kind, name in traffic:
                if kind == "read":
                    values, *bitmap = inputs.pop(whole_name(name)).buffers
                    served = {values: results.pop((kind, name)).buffers[0]}
                    if bitmap and graph.readers[bitmap[0]]:
                        served[bitmap[0]] = _presence(builder, inputs[name].buffers[1], route.wanted)
                    for whole, rows in served.items():
                        fetched[whole] = Buffer(f"{name}.fetched", (count, *rows.shape[1:]), rows.dtype), sent
                        back.append(Cargo(route, name, rows, fetched[whole][0]))
                else:
                    out.append(Cargo(route, name, inputs.pop(arrived_name(name)).buffers[0], packed[gradients[name]]))
            exchanges[Ids("ids", (route,))] = builder.origin
            for label, moved in (("rows", back), ("gradients", out)):
                if moved:
                    exchanges[Rows(label, moved is out, tuple(moved))] = builder.origin
        for name, part, combine in self.sums:
            source = results.pop(name).buffers
            if name in inputs:
                exchanges[Sums("sums", (combine,), source, inputs.pop(name).buffers)] = part.origin

        def redirect(load: Expr) -> Expr:
            if load.value not in fetched:
                return load
            (rows, sent), key = fetched[load.value], keys.key_of(load)
            assert key is not None
            return rows[(sent.slot(key), *load.args[1:])]

        def redirected(p: Primitive) -> Primitive:
            return p if isinstance(p, RoutineCall) or fetched.keys().isdisjoint(p.reads) else replace_loads(p, redirect)

        kept = {b: phase for b, phase in graph.results.items() if any(b in p.buffers for p in results.values())}
        graph = replace(
            graph, primitives=tuple(map(redirected, (*graph.primitives, *builder.primitives))), results=kept
        )
        graph, self.exchanges = scheduled(graph, exchanges, self.transport, self.closing)
        for name in self.tables:
            inputs.pop(whole_name(name), None)
        return replace(lowered, graph=graph, inputs=inputs, results=results)


class _Ids:
    """The ids of one route: those of `lists`, end to end, grouped once. A gradient's grouping is used if it fits."""

    def __init__(
        self, graph: Graph, builder: Builder, lists: Sequence[Buffer], height: expr.Dim, label: str, wanted: Buffer
    ) -> None:
        lengths = [expr.product(b.shape) for b in lists]
        self.offsets = {b: sum(lengths[:k]) for k, b in enumerate(lists)}

        def element(j: Expr) -> Expr:
            return piecewise(j, lengths, lambda k, at: lists[k][expr.unravel(lists[k].shape, at)])

        joined = lists[0] if len(lists) == 1 else builder.compute((sum(lengths),), "int64", element, "ids")
        sorts = [p for p in graph.readers[joined] if isinstance(p, RoutineCall) and p.routine.function is group]
        groups = Groups(*sorts[0].writes[:3]) if sorts else builder.group(joined, height)
        places, senders = (Buffer(f"{label}.{role}", groups.unique.shape, "int64") for role in ("places", "senders"))
        slots = Buffer(f"{label}.slots", groups.order.shape, "int64")
        arrivals = Buffer(f"{label}.arrivals", (1,), "int64")
        self.route = Route(*groups, places, senders, slots, wanted, arrivals)
        # A routine finds one size, and an exchange serves many routes. So each route's is the total of a list of one.
        builder.add_up(arrivals, as_index(wanted.shape[0]))

    def slot(self, key: Expr) -> Expr:
        """Where among the fetched rows is that of the id which `key` loads."""
        route = self.route
        if key.value in self.offsets:
            return as_index(route.slots[self.offsets[key.value] + expr.position(key)])
        if key.value is route.unique:
            u = key.args[0].args[0] if key.args[0].op == "cast" else key.args[0]
            return u.args[0] if u.op == "load" and u.value is route.senders else as_index(route.places[key.args])
        return as_index(route.places[expr.search(route.unique, 0, route.unique.shape[0], key)])


def _presence(builder: Builder, bitmap: Buffer, wanted: Buffer) -> Buffer:
    """For each wanted row, a byte that has all its bits set if the row is stored."""

    def byte(r: Expr) -> Expr:
        row = as_index(wanted[r])
        return (bitmap[row // 8] >> expr.cast(row % 8, "uint8") & 1) * 255

    return builder.compute(wanted.shape, "uint8", byte, "present")


def _parts(graph: Graph, gradients: Sequence[Buffer]) -> list[Compute]:
    """What computes the gradients, and all that nothing else reads and that those read at their own row alone."""
    found: dict[Primitive, Compute] = {}

    def reads_own_row(reader: Primitive, part: Buffer) -> bool:
        if reader not in found or found[reader].target.shape[:1] != part.shape[:1]:
            return False
        return all(
            use.load.op == "load" and use.load.args[0] is found[reader].index[0] for use in found[reader].uses[part]
        )

    for p in reversed(graph.primitives):
        if isinstance(p, Compute):
            movable = not (p.check or p.fallback or p.target in graph.results) and graph.readers[p.target]
            if p.target in gradients or (movable and all(reads_own_row(q, p.target) for q in graph.readers[p.target])):
                found[p] = p
    return list(reversed(found.values()))


def _packed(graph: Graph, builder: Builder, gradients: Sequence[Buffer], route: Route) -> dict[Buffer, Buffer]:
    """The gradients' rows, computed straight into the order in which they are sent.

    So are their parts, since one kernel can then make them all, with no pass through memory in between.
    """
    # The route supplies the memory, so the length is written to wait for the route even if no element does.
    count = as_index(route.senders.shape[0])
    length = expr.minimum(count, count + route.wanted.shape[0])
    packed: dict[Buffer, Buffer] = {}
    for part in _parts(graph, gradients):

        def element(p: Expr, *i: Expr, part: Compute = part) -> Expr:
            u = as_index(route.senders[p])

            def moved(e: Expr) -> Expr:
                return (
                    packed[e.value][(p, *e.args[1:])] if e.op == "load" and e.value in packed and e.args[0] is u else e
                )

            return expr.rewrite(part.at((u, *i)), moved)

        packed[part.target] = builder.compute((length, *part.target.shape[1:]), part.target.dtype, element, "sent")
        builder.primitives[-1] = replace(builder.primitives[-1], origins=part.origins)
    return packed
