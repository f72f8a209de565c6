"""Decides what a binding with `comm=` splits between the ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real

from graphc._distributed.team import Team
from graphc._engine.compiled import Compiled
from graphc._engine.training import Weight
from graphc.passes.ir import dims
from graphc.passes.ir.nodes import Node
from graphc.passes.model import assembly
from graphc.passes.model.assembly import Request, grad_name
from graphc.passes.model.inputs import Spec, flexible_variables
from graphc.passes.pipeline import as_written
from graphc.passes.shard.halves import Sharding
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.ir import expr


def _flexible_variables(single: Compiled) -> dict[str, Node]:
    """The variables, with sizes for the batch. A graph that serves only one batch size is refused."""
    request = Request(single.arguments.outputs, True, single.wanted, losses=single.losses)
    variables = flexible_variables(single.specs, partial(assembly.probe, request))
    with dims.recording() as guards:
        assembly.probe(request, variables)
    fixed = (g for g in guards if g.op == "eq" and not expr.evaluate(g, lambda size: 2 * size.value.hint))
    pinned = set(expr.walk(*fixed))
    for name in sorted(single.data):
        if isinstance(n := variables[name].shape[0], int) or n in pinned:
            raise UnsupportedError(
                f"the graph fixes the first dimension of {name!r} ({single.specs[name].location}) at {expr.hint(n)}, "
                f"and with comm= every input is split along it. Write the batch size as -1 or 0. If {name!r} is no "
                f"part of the batch, give the shape and grad_req='null' to its Variable."
            )
    return variables


def _tables(single: Compiled, variables: Mapping[str, Node]) -> dict[str, tuple[int, ...]]:
    """The parameters that have a row_sparse gradient, or are row_sparse themselves."""
    model = as_written(Request(single.arguments.outputs, True, single.wanted, losses=single.losses), variables)
    tables = {}
    for name, spec in single.specs.items():
        grad = model.named[grad_name(name)] if name in single.wanted else None
        by_rows = grad is not None and model.storages[grad].layout == "rows"
        if name in single.data or not (by_rows or spec.layout == "table"):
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


def split(single: Compiled, team: Team) -> tuple[Sharding, dict[str, Spec], dict[str, Spec]]:
    """What is split, the specs of this rank's arrays, and those of one process with the joined batch."""
    for name, want in single.wanted.items():
        if want.add:
            raise UnsupportedError(f"grad_req of {name!r} is 'add', which does not work with comm=")
    variables = _flexible_variables(single)
    batch = {variables[name].shape[0] for name in single.data}
    inputs = tuple(name for name, node in variables.items() if node.shape[0] in batch)
    keyed = frozenset(name for name, spec in single.specs.items() if spec.keyed)
    sharding = Sharding(team.rank, team.size, _tables(single, variables), inputs, keyed)

    facts: dict[str, object] = {
        name: (spec.shape[name in inputs :], spec.dtype, spec.layout, name in sharding.tables, name in single.wanted)
        for name, spec in single.specs.items()
    }
    gathered = team.gather("bind", (facts, {name: single.specs[name].shape[0] for name in inputs}))
    require_alike([theirs for theirs, _ in gathered])
    whole = {
        name: spec._replace(flexible=int(name in inputs), follows_feed=False) for name, spec in single.specs.items()
    }
    specs = whole | {name: whole[name]._replace(shape=sharding.shard_shape(name)) for name in sharding.tables}
    for name in inputs:
        whole[name] = whole[name]._replace(
            shape=(sum(rows_of_rank[name] for _, rows_of_rank in gathered), *whole[name].shape[1:])
        )
    return sharding, specs, whole


def optimizer_facts(weights: Mapping[str, Weight]) -> dict[str, object]:
    """What the ranks have to agree on, so that their updates are equal."""
    facts: dict[str, object] = {}
    for name, weight in weights.items():
        facts[f"the optimizer of {name}"] = type(weight.optimizer).__name__
        facts[f"the count of steps and the multipliers of {name}"] = weight.steps, weight.lr_mult, weight.wd_mult
        options = ((key, x) for key, x in vars(weight.optimizer).items() if key[0] != "_" and isinstance(x, Real | str))
        facts |= {f"the optimizer's {key} for {name}": value for key, value in options}
    return facts


def require_alike(facts: Sequence[Mapping[str, object]]) -> None:
    """`facts` are what each rank says of its model."""
    for rank, theirs in enumerate(facts):
        for name in {**facts[0], **theirs}:
            if theirs.get(name) != facts[0].get(name):
                raise InvalidValueError(
                    f"ranks 0 and {rank} have different models: {name} is {facts[0].get(name)} on one, and "
                    f"{theirs.get(name)} on the other. Only the batch size may differ."
                )
