"""Assembles one rank's program: a step or a prediction on its examples, and the serving and updating of its rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from graphc.passes import pipeline
from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node, Origin, transform, working_for
from graphc.passes.model import assembly, lag, update
from graphc.passes.model.assembly import Model, Request
from graphc.passes.model.update import Rule
from graphc.passes.pipeline import Roots
from graphc.passes.shard.exchanges import Transport
from graphc.passes.shard.link import Linker, arrived_name, wanted_name, whole_name
from graphc.passes.shard.placement import Joined, Placement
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

    def shard_shape(self, table: str) -> tuple[int, ...]:
        height, *row = self.tables[table]
        return len(range(self.rank, height, self.ranks)), *row


@dataclass(frozen=True)
class Assembled:
    model: Model
    joined: dict[Expr, Joined]
    linker: Linker


def assemble(
    request: Request, variables: Mapping[str, Node], rules: Mapping[str, Rule], sharding: Sharding, transport: Transport
) -> Assembled:
    """`variables` have the shapes of the joined batch and of whole tables. All the work is in the phase "step"."""
    wanted = {} if request.rules is None else request.wanted
    single = assembly.assemble(
        Request(request.outputs, request.training, wanted, output_stypes=request.output_stypes), variables, {}
    )
    storages, tables = single.storages, {name: variables[name] for name in sharding.tables}

    def renamed(node: Node) -> Node:
        sharded = node.op == "variable" and node.attrs["name"] in tables
        return replace(node, attrs={**node.attrs, "name": whole_name(node.attrs["name"])}) if sharded else node

    joined = single.roots.through(transform(single.roots.nodes(), renamed))
    placement = Placement({n for name in sharding.inputs if isinstance(n := variables[name].shape[0], Expr)}, storages)
    placed = joined.through(placement.rewrite(joined.nodes()))
    roots = Roots(effects=[("step", node) for _, node in placed.effects], applied=placed.applied)
    grads = {name: placed.results.pop(("grad", name))[1] for name in wanted}
    roots.results = {key: ("step", placement.whole(node)) for key, (_, node) in placed.results.items()}
    roots.results |= {("write", name): ("step", placement.part(grads[name])) for name in tables if name in grads}
    grads = {name: grad if name in tables else placement.whole(grad) for name, grad in grads.items()}

    closing = next(iter(roots.results.values()))[1].origin
    linker = Linker(tables, placement.sums, transport, closing)
    roots.linker = linker
    roots.results |= {name: ("step", part) for name, part, _ in placement.sums}
    counts = _number_routes(roots, linker, sharding)

    shards = dict(variables)
    for name, whole in variables.items():
        if name in tables:
            shards[name] = replace(whole, shape=sharding.shard_shape(name))
    arrays = {name: assembly.arrays_of(name, rule, shards[name]) for name, rule in rules.items()}
    now = {}
    for name in request.lagging:
        with working_for(replace(tables[name].origin, op=rules[name].optimizer, phase="update")):
            now[name] = lag.current(name, arrays[name])
    ids = [core.variable(wanted_name(k), (count,), "int64") for k, count in enumerate(counts)]
    # The ids were checked where they came from.
    for (kind, name), number in linker.routes.items():
        shard, shape = shards[name], (counts[number], *shards[name].shape[1:])
        if kind == "read":
            rows = Node("take", (now.get(name, [shard])[0], ids[number]), shape, shard.dtype, origin=shard.origin)
            roots.results[kind, name] = "step", rows
        else:
            with working_for(grads[name].origin):
                arrived = core.variable(arrived_name(name), shape, shard.dtype)
                grads[name] = Node("segment_sum", (arrived, ids[number]), shard.shape, shard.dtype)

    made = replace(single, roots=roots)
    if request.rules is not None:
        if request.clip_norm is not None and grads:
            grads = _clipped(grads, tables, request.rules, request.clip_norm, placement)
        assembly.add_updates(made, replace(request, clip_norm=None), request.rules, grads, arrays, now)
    roots.results |= {name: ("step", part) for name, part, _ in placement.sums}
    return Assembled(made, placement.joined, linker)


def _number_routes(roots: Roots, linker: Linker, sharding: Sharding) -> list[Expr]:
    """Lower the examples' half alone, to see which traffic shares its ids. Returns how many each route brings in."""
    lowered = pipeline.primitives(replace(roots, applied=[]))
    for fallback in pipeline.fallbacks_of(lowered.graph):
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


def _clipped(
    grads: Mapping[str, Node], tables: Collection[str], rules: Mapping[str, Rule], limit: float, placement: Placement
) -> dict[str, Node]:
    """Each owner adds the squares of its merged rows, and the replicated gradients count once."""
    with working_for(Origin("global_norm", "clip_global_norm", next(iter(grads.values())).origin.location, "update")):
        parts = [grad for name, grad in grads.items() if name not in tables]
        if owned := [grad for name, grad in grads.items() if name in tables]:
            squares = placement.summand(core.elementwise(lambda n: n * n, update.global_norm(owned)))
            parts.append(core.elementwise(lambda s: expr.call("sqrt", s), placement.whole(squares)))
        norm = update.global_norm(parts)
    clipped = {}
    for name, grad in grads.items():
        with working_for(update.origin_of(name, rules[name], grad)):
            clipped[name] = update.clipped(grad, norm, limit)
    return clipped
