"""Turns a model into one rank's two halves: the work on its examples, and the serving and updating of its rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphc.passes.ir import core, dims
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Node, Origin, transform, working_for
from graphc.passes.lowering.lower import Lowered
from graphc.passes.model import assembly, update
from graphc.passes.model.assembly import Model, Request
from graphc.passes.model.roots import Roots
from graphc.passes.shard.exchanges import Transport
from graphc.passes.shard.link import Linker, arrived_name, wanted_name, whole_name
from graphc.passes.shard.placement import RANK, Placement
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr


@dataclass(frozen=True)
class Sharding:
    """Row r of each of `tables` belongs to rank `r % ranks`. `inputs` are split along their first axis."""

    rank: int
    ranks: int
    tables: Mapping[str, tuple[int, ...]]  # with their whole shapes
    inputs: tuple[str, ...]
    keyed: frozenset[str] = frozenset()  # tables that are split by a hash of the key. Each rank has all the slots.

    def shard_shape(self, table: str) -> tuple[int, ...]:
        height, *row = self.tables[table]
        return height if table in self.keyed else len(range(self.rank, height, self.ranks)), *row


def unsharded(request: Request) -> Request:
    """What one process would compute on the joined batch, up to the gradients."""
    wanted = request.wanted if request.stepping else {}
    return Request(
        request.outputs, request.training, wanted, output_stypes=request.output_stypes, losses=request.losses
    )


def work_on_examples(model: Model, sharding: Sharding, transport: Transport) -> tuple[Placement, Linker]:
    """Cut the model of the joined batch down to this rank's examples. All the work goes into the phase "step"."""
    variables = model.variables
    tables = {name: variables[name] for name in sharding.tables}

    def renamed(node: Node) -> Node:
        sharded = node.op == "variable" and node.attrs["name"] in tables
        return replace(node, attrs={**node.attrs, "name": whole_name(node.attrs["name"])}) if sharded else node

    joined = model.roots.through(transform(model.roots.nodes(), renamed))
    batch = {n for name in sharding.inputs if isinstance(n := variables[name].shape[0], Expr)}
    placement = Placement(batch, model.storages)
    placed = joined.through(placement.rewrite(joined.nodes()))
    roots = model.roots = Roots(effects=[("step", node) for _, node in placed.effects], applied=placed.applied)
    grads = {name: placed.results.pop(("grad", name))[1] for name in model.request.wanted}
    roots.results = {key: ("step", placement.output(node)) for key, (_, node) in placed.results.items()}
    roots.results |= {("write", name): ("step", placement.part(grads[name])) for name in tables if name in grads}
    model.grads = {name: grad if name in tables else placement.whole(grad) for name, grad in grads.items()}
    closing = next(iter(roots.results.values()))[1].origin
    roots.results |= {name: ("step", part) for name, part, _ in placement.sums}
    return placement, Linker(tables, placement.sums, transport, closing)


def number_routes(lowered: Lowered, fallbacks: Sequence[Fallback], linker: Linker, sharding: Sharding) -> list[Expr]:
    """Give one route to all the traffic that has the same ids. Returns how many ids each route brings in."""
    for fallback in fallbacks:
        for name, shape in sharding.tables.items():
            if sorted(fallback.shape) == sorted(shape) and all(isinstance(n, int) for n in fallback.dims):
                raise UnsupportedError(_whole_fallback(name, fallback.origin, fallback.reason))
    numbers: dict[frozenset, int] = {}
    counts: list[Expr] = []
    for traffic, lists in linker.ids(lowered).items():
        linker.routes[traffic] = numbers.setdefault(frozenset(lists), len(numbers))
        if len(numbers) > len(counts):
            asked = sum(math.prod(dims.concrete(b.shape)) for b in lists)
            counts.append(expr.size("wanted", max(1, min(asked, sharding.tables[traffic[1]][0]) // sharding.ranks)))
    return counts


def _whole_fallback(name: str, origin: Origin, reason: str) -> str:
    return (
        f"{origin.name} ({origin.op} at {origin.location}) has a fallback that needs all of {name!r}, which is split "
        f"between the ranks: {reason}."
    )


def serve_rows(
    model: Model, request: Request, sharding: Sharding, placement: Placement, linker: Linker, counts: Sequence[Expr]
) -> None:
    """Add the owner's half: it merges the gradients that arrive, and looks up the rows that other ranks ask for."""
    shards = {name: replace(whole, shape=sharding.shard_shape(name)) for name, whole in linker.tables.items()}
    ids = [core.variable(wanted_name(k), (count,), "int64") for k, count in enumerate(counts)]
    model.request, grads = request, model.grads
    assembly.add_states(model, {**model.variables, **shards})
    # These nodes do not check their ids, since the ranks that sent them have.
    for (kind, name), k in linker.routes.items():
        if kind == "write":
            shard = shards[name]
            with working_for(grads[name].origin):
                arrived = core.variable(arrived_name(name), (counts[k], *shard.shape[1:]), shard.dtype)
                grads[name] = Node("segment_sum", (arrived, ids[k]), shard.shape, shard.dtype)
    if request.may_lag:
        model.request = replace(request, lagging=assembly.can_lag(model))
    assembly.catch_up(model)
    for (kind, name), k in linker.routes.items():
        if kind == "read":
            shard, table = shards[name], model.caught_up.get(name, [shards[name]])[0]
            rows = Node("take", (table, ids[k]), (counts[k], *shard.shape[1:]), shard.dtype, origin=shard.origin)
            model.roots.results[kind, name] = "step", rows

    def joint_norm(every: Sequence[Node]) -> Node:
        split = [(name in shards, grad) for name, grad in zip(grads, every, strict=True)]
        return _joint_norm([g for owned, g in split if owned], [g for owned, g in split if not owned], placement)

    assembly.clip(model, joint_norm)
    model.roots.results |= {name: ("step", part) for name, part, _ in placement.sums}


def _joint_norm(owned: Sequence[Node], replicated: Sequence[Node], placement: Placement) -> Node:
    """Each owner adds the squares of its merged rows, and the replicated gradients count once."""
    parts = list(replicated)
    if owned:
        squares = placement.summand(core.elementwise(lambda n: n * n, update.global_norm(owned)))
        parts.append(core.elementwise(lambda s: expr.call("sqrt", s), placement.whole(squares)))
    return update.global_norm(parts)


def local_shapes(sharding: Sharding, placement: Placement) -> dict[str, expr.Shape]:
    """The shapes of this rank's tables, and the sizes that it learns from the other ranks before each call."""
    shapes: dict[str, expr.Shape] = {name: sharding.shard_shape(name) for name in sharding.tables}
    return shapes | {"<joined>": (RANK, *(size for pair in placement.joined.values() for size in pair))}
