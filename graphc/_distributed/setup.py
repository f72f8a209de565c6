"""Decides what a binding with `comm=` splits between the ranks, and compiles one rank's programs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real

from graphc._distributed.keyed import SplitTable
from graphc._distributed.team import Team
from graphc._distributed.transport import Transport
from graphc.executor._setup import Setup
from graphc.optimizer._parts import members, title
from graphc.passes.ir import dims
from graphc.passes.ir.nodes import Node
from graphc.passes.model import assembly
from graphc.passes.model.assembly import Request, grad_name
from graphc.passes.model.inputs import Spec, flexible_variables
from graphc.passes.pipeline import ModelPlan, differentiated, plan_rank
from graphc.passes.shard.halves import Sharding
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.ir import expr


@dataclass(frozen=True, kw_only=True)
class ShardedSetup(Setup):
    """`specs` describe this rank's arrays, and `whole` those of one process with the joined batch."""

    team: Team = field(compare=False)
    sharding: Sharding
    whole: dict[str, Spec]
    split_tables: dict[str, SplitTable] = field(default_factory=dict, compare=False)  # which the engine fills in

    def rows_held(self, name: str) -> tuple[int, int, tuple[int, ...]]:
        sharding = self.sharding
        return (
            (sharding.rank, sharding.ranks, sharding.tables[name])
            if name in sharding.tables
            else super().rows_held(name)
        )

    def plan(self, request: Request, specs: Mapping[str, Spec] | None = None) -> ModelPlan:
        """A rank that is alone has every row and every example, and runs the program of one process."""
        return self._share(request, specs) if self.team.size > 1 else super().plan(request, specs)

    def _share(self, request: Request, specs: Mapping[str, Spec] | None = None) -> ModelPlan:
        return plan_rank(request, specs or self.whole, self.sharding, Transport(self.team, self.split_tables))

    def main(self) -> ModelPlan:
        main = super().main() if self.optimizer is not None else self.plan(Request(self.arguments.outputs))
        if self.team.size == 1:  # it still refuses what more ranks would
            self._share(main.model.request)
        return main


def _flexible_variables(setup: Setup) -> dict[str, Node]:
    """The variables, with sizes for the batch. A graph that serves only one batch size is refused."""
    request = Request(setup.arguments.outputs, True, setup.wanted)
    variables = flexible_variables(setup.specs, partial(assembly.probe, request))
    with dims.recording() as guards:
        assembly.probe(request, variables)
    fixed = (g for g in guards if g.op == "eq" and not expr.evaluate(g, lambda size: 2 * size.value.hint))
    pinned = set(expr.walk(*fixed))
    for name in sorted(setup.data):
        if isinstance(n := variables[name].shape[0], int) or n in pinned:
            raise UnsupportedError(
                f"the graph fixes the first dimension of {name!r} ({setup.specs[name].location}) at {expr.hint(n)}, "
                f"and with comm= every input is split along it. Write the batch size as -1 or 0. If {name!r} is no "
                f"part of the batch, give the shape and grad_req='null' to its Variable."
            )
    return variables


def _tables(setup: Setup, variables: Mapping[str, Node]) -> dict[str, tuple[int, ...]]:
    """The parameters that have a row_sparse gradient, or are row_sparse themselves."""
    single = differentiated(Request(setup.arguments.outputs, True, setup.wanted), variables)
    tables = {}
    for name, spec in setup.specs.items():
        grad = single.named[grad_name(name)] if name in setup.wanted else None
        by_rows = grad is not None and single.storages[grad].layout == "rows"
        if name in setup.data or not (by_rows or spec.layout == "table"):
            continue
        if grad is not None and not by_rows:
            origin = grad.origin
            raise UnsupportedError(
                f"{origin.name} ({origin.op} at {origin.location}) gives {name!r} a dense gradient, which needs all of "
                f"it, and a row_sparse parameter is split between the ranks. Read it only by lookups or csr products, "
                f"or drop its stype so that every rank keeps a copy."
            )
        tables[name] = spec.shape
    return tables


def sharded(setup: Setup, team: Team) -> ShardedSetup:
    """This rank's share of `setup`, which describes one process with this rank's batch. All ranks call it."""
    if setup.unfused is not None:
        kind = type(setup.unfused).__name__
        raise UnsupportedError(f"{kind} overrides update(), which does not work with comm=; write a rule()")
    for name, want in setup.wanted.items():
        if want.add:
            raise UnsupportedError(f"grad_req of {name!r} is 'add', which does not work with comm=")
    for name, spec in setup.specs.items():
        if spec.free:
            raise UnsupportedError(
                f"an axis of {name!r} is None, which does not work with comm=. Pad it to one length, as "
                "Keys(max_length=) does."
            )
    variables = _flexible_variables(setup)
    batch = {variables[name].shape[0] for name in setup.data}
    inputs = tuple(name for name, node in variables.items() if node.shape[0] in batch)
    keyed = frozenset(name for name, spec in setup.specs.items() if spec.keyed)
    sharding = Sharding(team.rank, team.size, _tables(setup, variables), inputs, keyed)

    facts: dict[str, object] = {
        name: (spec.shape[name in inputs :], spec.dtype, spec.layout, name in sharding.tables, name in setup.wanted)
        for name, spec in setup.specs.items()
    }
    facts["the optimizer"] = title(setup.optimizer) if setup.optimizer else None
    for pattern, optimizer in members(setup.optimizer).items() if setup.optimizer else ():
        options = ((key, value) for key, value in vars(optimizer).items() if key[0] != "_" and isinstance(value, Real))
        part = "" if pattern == "*" else f" for {pattern!r}"
        facts |= {f"the optimizer's {key}{part}": value for key, value in options}
    gathered = team.gather("bind", (facts, {name: setup.specs[name].shape[0] for name in inputs}))
    for rank, (theirs, _) in enumerate(gathered):
        for name in {**gathered[0][0], **theirs}:
            if theirs.get(name) != gathered[0][0].get(name):
                raise InvalidValueError(
                    f"ranks 0 and {rank} bind different models: {name} is {gathered[0][0].get(name)} on one, and "
                    f"{theirs.get(name)} on the other. Only the batch size may differ."
                )
    whole = {
        name: spec._replace(flexible=int(name in inputs), follows_feed=False) for name, spec in setup.specs.items()
    }
    specs = whole | {name: whole[name]._replace(shape=sharding.shard_shape(name)) for name in sharding.tables}
    for name in inputs:
        whole[name] = whole[name]._replace(shape=(sum(its[name] for _, its in gathered), *whole[name].shape[1:]))
    own = setup.arguments, specs, setup.wanted, setup.data, setup.policy, setup.optimizer, setup.table_scans
    return ShardedSetup(*own, team=team, sharding=sharding, whole=whole)
