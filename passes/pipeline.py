"""All the passes in order: the user's graph, the core graph, primitives, and the loop program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from graphc.passes import plan_cache
from graphc.passes.ir import choices, dims
from graphc.passes.ir.fallback import Fallback, SkippedPositions
from graphc.passes.ir.nodes import Node, Origin, blaming, ordered
from graphc.passes.ir.primitives import Check, Compute, Graph, RoutineCall
from graphc.passes.ir.verify import verify
from graphc.passes.lowering.lower import Lowered, Parts, lower
from graphc.passes.model import assembly, exact_ids, probes
from graphc.passes.model.assembly import Model, Request
from graphc.passes.model.inputs import Spec, flexible_variables
from graphc.passes.model.rewrites import Applied, simplify
from graphc.passes.model.roots import Roots
from graphc.passes.model.shifted_products import shift_after_products
from graphc.passes.optimize.frequent import split_frequent_ids
from graphc.passes.optimize.gathers import push_gathers
from graphc.passes.optimize.inline import inline_arithmetic, inline_views
from graphc.passes.optimize.lookups import merge_lookups
from graphc.passes.optimize.neighbours import sum_distinct_neighbours
from graphc.passes.optimize.order import order_axes
from graphc.passes.optimize.outer import factor_outer_products
from graphc.passes.optimize.products import find_products, find_transpositions
from graphc.passes.optimize.reductions import split_reductions, sum_in_sweeps
from graphc.passes.optimize.skipping.rewrite import skip_positions
from graphc.passes.optimize.skipping.subsets import OneStep, Subset
from graphc.passes.optimize.sweeps import spread_narrow_gradients
from graphc.passes.schedule.batches import partition_batches
from graphc.passes.schedule.fuse import fuse
from graphc.passes.schedule.memory import plan_memory
from graphc.passes.schedule.recurrences import steps_first
from graphc.passes.schedule.reuse import reusable
from graphc.passes.schedule.scans import Scan, find_scans
from graphc.passes.shard import halves
from graphc.passes.shard.exchanges import Exchange, Transport
from graphc.passes.shard.halves import Sharding
from graphc.passes.shard.link import Linker
from graphc.passes.shard.placement import Joined
from graphc.passes.storage.fallbacks import insert_fallbacks
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import Location, UnsupportedError
from graphc.runtime.ir.expr import Buffer, Expr, Shape
from graphc.runtime.ir.loops import Program, Task, temporaries
from graphc.runtime.memory.store import Store
from graphc.runtime.process import collector, settings, target
from graphc.runtime.process.target import Hardware

verifying = False  # the tests turn this on


@dataclass(frozen=True)
class Plan:
    """A loop program, and what its caller needs to know about it. Making one allocates and compiles nothing."""

    program: Program
    inputs: dict[str, Parts]
    results: dict[Hashable, Parts]
    checks: list[Check]
    fallbacks: list[Fallback]
    scans: list[Scan]
    skipped: list[SkippedPositions]
    applied: list[Applied]
    origins: dict[Task, tuple[Origin, ...]]
    shapes: dict[str, Shape]  # of every input, including those that lend only their shape
    guards: tuple[Expr, ...]  # the conditions on those shapes under which the program is right
    choices: frozenset[str]  # those that have changed the program
    probe: Probe | None
    constants: dict[str, Store] = field(default_factory=dict, kw_only=True)  # inputs that the graph brings along


class Probe(NamedTuple):
    """A plan that asks whether a batch is better served by the program whose request has that `fact`."""

    fact: str
    plan: Plan


@dataclass(frozen=True)
class ModelPlan(Plan):
    """The plan of a user's graph. Only an explanation looks at `model`."""

    request: Request  # with the weights that lag
    stypes: dict[str, str]  # of the user's values, by the names of `storage_types()`
    updated_by_rows: frozenset[str]  # the weights of which a step changes only the rows that their gradients store
    gradient_lines: dict[str, Location]  # for each wanted gradient, the line that made it
    model: Model


@dataclass(frozen=True)
class RankPlan(ModelPlan):
    """One rank's share. `joined_guards` are about the batch of all ranks, so that all choose the same program."""

    joined: dict[Expr, Joined]
    joined_guards: tuple[Expr, ...]
    exchanges: list[Exchange]


@collector.paused()
def plan_model(request: Request, specs: Mapping[str, Spec]) -> ModelPlan:
    variables = flexible_variables(specs, partial(assembly.probe, request))
    off = ["skip_positions"] if request.fact else []
    with dims.recording() as guards, choices.recording() as taken, choices.without(*off):
        model = differentiated(request, variables)
        if request.may_lag and (lagging := assembly.can_lag(model)):  # the forward pass has to read those differently
            model = differentiated(replace(request, lagging=lagging), variables)
        _run(model, assembly.clip, assembly.add_updates)
        return _model_plan(model, guards, taken)


@collector.paused()
def plan_rank(request: Request, specs: Mapping[str, Spec], sharding: Sharding, transport: Transport) -> RankPlan:
    """`specs` have the shapes of the joined batch and of whole tables."""
    variables = flexible_variables(specs, partial(assembly.probe, request))
    with dims.recording() as guards, choices.recording() as taken:
        with choices.without("multiply_distinct_ids"):  # no rank has the rows that the joined batch names
            model = differentiated(halves.unsharded(request), variables)
        placement, linker = halves.work_on_examples(model, sharding, transport)
        _show("work_on_examples", model.nodes())
        lowered = _primitives(replace(model.roots, applied=[]), linker, [], [])  # to see which tables share their ids
        counts = halves.number_routes(lowered, _fallbacks(lowered.graph), linker, sharding)
        halves.serve_rows(model, request, sharding, placement, linker, counts)
        _show("serve_rows", model.nodes())
        _run(model, assembly.add_updates)
        whole = _planned(model.roots, variables, guards, model.constants, _hardware(), linker)
    shapes = whole.shapes | halves.local_shapes(sharding, placement)
    equalities = tuple(guard for guard in whole.guards if guard.op == "eq")
    local = replace(whole, shapes=shapes, guards=equalities, choices=whole.choices | taken)
    return RankPlan(
        **vars(local), **_facts(model), joined=placement.joined, joined_guards=whole.guards, exchanges=linker.exchanges
    )


def _model_plan(model: Model, guards: list[Expr], taken: set[str]) -> ModelPlan:
    fixed = (name for name, x in model.variables.items() if Expr not in map(type, x.shape) and "keyed" not in x.attrs)
    weights = [*fixed, *model.constants] if model.request.keeps_values else []
    plan = _remembered(model.roots, model.variables, guards, weights)
    fallbacks = [*plan.fallbacks, *model.sweeps]
    plan = replace(plan, fallbacks=fallbacks, choices=plan.choices | taken, constants=model.constants)
    # Every program has to leave out the same values, or a NaN among them would spread in some batches only.
    gathered = {a.origin.name for a in plan.applied if a.rewrite == "push_gather"}
    is_whole = "skip_positions" not in plan.choices and gathered.isdisjoint(x.origin.name for x in model.undecided)
    layers = model.undecided if is_whole and not model.request.fact else []
    if probe := _probe(probes.REPEATS, partial(probes.repeats, layers), model.variables, guards):
        applied = dict.fromkeys(Applied("distinct_ids_by_batch", layer.origin) for layer in layers)
        taken = {*plan.choices, "split_products", "multiply_distinct_ids"}
        plan = replace(plan, applied=[*plan.applied, *applied], choices=frozenset(taken), probe=probe)
    return ModelPlan(**vars(plan), **_facts(model))


def _probe(
    fact: str, ask: Callable[[], Node | None], variables: Mapping[str, Node], guards: list[Expr]
) -> Probe | None:
    sized = {name: x for name, x in variables.items() if Expr in map(type, x.shape)}
    with dims.recording() as own:
        own += guards
        if (answer := ask()) is None:
            return None
        return Probe(fact, _remembered(Roots({probes.ANSWER: ("forward", answer)}), sized, own, ()))


def _remembered(roots: Roots, variables: Mapping[str, Node], guards: list[Expr], weights: Sequence[str]) -> Plan:
    hardware = _hardware()
    make = partial(_planned, roots, variables, guards, {}, hardware, None, weights)
    if verifying or settings.debugging() or settings.checked():
        return make()
    given = [(name, x.shape) for name, x in variables.items()]
    phases = [(key, phase) for key, (phase, _) in roots.results.items()], [phase for phase, _ in roots.effects]
    facts = given, phases, roots.applied, guards, hardware, weights, sorted(choices.switched_off())
    return plan_cache.remembered(roots.nodes(), facts, make)


def _hardware() -> Hardware:
    return Hardware(target.host(), target.caches())


def _facts(model: Model) -> dict[str, Any]:
    request, named = model.request, model.named
    with dims.recording():  # the program does not depend on these answers
        return {
            "request": request,
            "stypes": {name: model.storages[node].stype for name, node in named.items()},
            "updated_by_rows": assembly.updated_by_rows(model),
            "gradient_lines": {name: named[assembly.grad_name(name)].origin.location for name in request.wanted},
            "model": model,
        }


@collector.paused()
def plan_update(request: Request, specs: Mapping[str, Spec]) -> ModelPlan:
    """The optimizer's step alone. `specs` describe the weights, their gradients and their states."""
    variables = flexible_variables(specs, lambda _: None)
    with dims.recording() as guards, choices.recording() as taken:
        model = _run(assembly.from_gradients(request, variables), assembly.clip, assembly.add_updates)
        return _model_plan(model, guards, taken)


@collector.paused()
def plan(specs: Mapping[str, Spec], build: Callable[[dict[str, Node]], Roots], on_disk: bool = False) -> Plan:
    """The plan of a core graph that `build` writes directly, from the variables. It may be kept `on_disk`."""
    variables = flexible_variables(specs, build if any(spec.flexible for spec in specs.values()) else lambda _: None)
    with dims.recording() as guards:
        roots = build(variables)
        if on_disk:
            return _remembered(roots, variables, guards, ())
        return _planned(roots, variables, guards, {}, _hardware())


def differentiated(request: Request, variables: Mapping[str, Node]) -> Model:
    """From the user's graph to a core graph of the outputs and the gradients."""
    model = Model(request, variables)
    return _run(model, assembly.expand, assembly.rewrite, assembly.differentiate, assembly.merge, assembly.deliver)


def as_written(request: Request, variables: Mapping[str, Node]) -> Model:
    """As `differentiated`, with the products that the user wrote: for export, and to split a model among ranks."""
    with choices.without("split_products", "merge_sibling_layers"):
        return differentiated(request, variables)


def settling_passes(storages: Storages) -> dict[str, Callable[[list[Node]], dict[Node, Node]]]:
    """The last rewrites of the core graph, after which each node has a rule for its operands' storage."""
    return {
        "simplify": simplify,
        "guard_ids": exact_ids.guarded,
        "shift_after_products": partial(shift_after_products, storages=storages),
        "insert_fallbacks": partial(insert_fallbacks, storages=storages),
    }


def _primitives(roots: Roots, linker: Linker | None, skipped: list[SkippedPositions], used: list[Subset]) -> Lowered:
    """From a core graph to primitives, in which it is known which rows of each array are read."""
    storages, new = Storages(), roots
    passes = settling_passes(storages)
    optional = {
        "skip_positions": partial(skip_positions, storages=storages, applied=roots.applied, skipped=skipped, used=used),
        "sum_distinct_neighbours": partial(sum_distinct_neighbours, storages=storages),
        "merge_lookups": partial(merge_lookups, storages=storages),
        "spread_narrow_gradients": partial(spread_narrow_gradients, storages=storages),
    }
    usable = ["skip_positions", "merge_lookups"] if linker else optional
    passes |= {name: optional[name] for name in usable if choices.is_on(name)}
    for name, rewrite in passes.items():
        before = new.nodes()
        new = new.through(rewrite(before))
        if name in optional and new.nodes() != before:
            choices.take(name)
        _show(name, new.nodes())
    lowered = lower(new, storages)
    graph = _checked("lower", lowered.graph if linker is None else linker.prepare(lowered))
    graph = push_gathers(graph, roots.applied)
    return replace(lowered, graph=_checked("push_gathers", graph))


def _loops(
    graph: Graph, supplied: set[Buffer], patterns: set[Buffer], weights: set[Buffer]
) -> tuple[Graph, Program, dict[Task, tuple[Origin, ...]]]:
    """From primitives to a loop program. `supplied` are the buffers whose memory is not the program's own."""
    passes = (
        inline_views,
        steps_first,
        order_axes,
        find_products,
        find_transpositions,
        partition_batches,
        sum_in_sweeps,
        split_reductions,
        inline_arithmetic,
        factor_outer_products,
        split_frequent_ids,
    )
    for run in passes:
        is_choice = run.__name__ in choices.CHOICES
        if not is_choice or choices.is_on(run.__name__):
            before, graph = graph, _checked(run.__name__, run(graph))
            if is_choice and _differ(before, graph):
                choices.take(run.__name__)
    phases, origins = fuse(graph, choices.take("fuse"))
    reused = reusable(phases, patterns, weights, supplied) if choices.is_on("reuse_results") else {}
    if reused:
        choices.take("reuse_results")
    return graph, Program(phases, plan_memory(phases, supplied, reused), reused), origins


def _differ(a: Graph, b: Graph) -> bool:
    return set(a.primitives) != set(b.primitives) or a.partitions != b.partitions


def _planned(
    roots: Roots,
    variables: Mapping[str, Node],
    guards: list[Expr],
    constants: dict[str, Store],
    hardware: Hardware,
    linker: Linker | None = None,
    weights: Sequence[str] = (),
) -> Plan:
    """From a core graph to its plan. The passes add to `guards` as they run. What only `weights` decide is kept."""
    skipped, used = list[SkippedPositions](), list[Subset]()
    with choices.recording() as taken:
        lowered = _primitives(roots, linker, skipped, used)
        fallbacks = _fallbacks(lowered.graph)
        if linker is not None:
            lowered = linker.link(lowered)
            _checked("link", lowered.graph)
        supplied = {b for parts in (*lowered.inputs.values(), *lowered.results.values()) for b in parts.buffers}
        patterns = {b for parts in lowered.inputs.values() if parts.layout == "csr" for b in parts.buffers[1:]}
        graph, program, origins = _loops(
            replace(lowered.graph, hardware=hardware),
            supplied if linker is None else supplied | linker.supplied(),
            patterns,
            {b for name in lowered.inputs.keys() & weights for b in lowered.inputs[name].buffers},
        )
    _show_program(program)
    for p in graph.primitives:
        if any(size.value.found and size not in graph.producers for size in p.sizes):
            with blaming(p.origins[0]):
                raise UnsupportedError("it needs only the length of a selection, which this program does not find")
    masks = [] if linker or OneStep in map(type, used) else [subset.inside for subset in used]
    probe = _probe(probes.FULL, partial(probes.full, masks), variables, guards)
    unstored = {b for task in program.tasks() for b in temporaries(task)}
    return Plan(
        program,
        lowered.inputs,
        lowered.results,
        lowered.checks,
        fallbacks,
        find_scans(graph, lowered.heights, fallbacks, unstored),
        skipped,
        list(dict.fromkeys(roots.applied)),
        origins,
        {name: x.shape for group in (variables, lowered.inputs) for name, x in group.items() if _is_given(x.shape)},
        tuple(guard for guard in dict.fromkeys(guards) if not dims.found_sizes(guard)),
        frozenset(taken),
        probe,
        constants=constants,
    )


def _is_given(shape: Shape) -> bool:
    return not any(map(dims.found_sizes, shape))


def _fallbacks(graph: Graph) -> list[Fallback]:
    """A conversion that only a lookup needed is gone once gathers are pushed down, and so is no fallback."""
    return list(dict.fromkeys(p.fallback for p in graph.primitives if isinstance(p, Compute) and p.fallback))


def _run(model: Model, *passes: Callable[[Model], None]) -> Model:
    for run in passes:
        run(model)
        _show(run.__name__, model.nodes())
    return model


def _show(name: str, roots: Sequence[Node]) -> None:
    if settings.debugging():
        numbers, storages = {node: k for k, node in enumerate(ordered(roots))}, Storages()
        print(f"--- after {name}", file=sys.stderr)
        for node, k in numbers.items():
            with dims.recording():  # printing must add no guard
                layout, inputs = storages[node].layout, [numbers[x] for x in node.inputs]
            print(f"{k} = {node} {layout} {inputs} {node.attrs.get('function', '')}", file=sys.stderr)


def _show_program(program: Program) -> None:
    if settings.debugging():
        print("--- after fuse", file=sys.stderr)
        for phase, waves in program.phases.items():
            for k, wave in enumerate(waves):
                print(phase, k, *([b.name for b in task.writes] for task in wave), file=sys.stderr)
        print("--- after plan_memory", *([b.name for b in g] for g in program.scratch), sep="\n", file=sys.stderr)


def _checked(name: str, graph: Graph) -> Graph:
    if verifying or settings.checked():
        verify(graph)
    if settings.debugging():
        print(f"--- after {name}", file=sys.stderr)
        for p in graph.primitives:
            if isinstance(p, RoutineCall):
                print([b.name for b in p.writes], "=", p.routine.function, [b.name for b in p.reads], file=sys.stderr)
            else:
                print(f"{p.target[p.index]} {list(p.target.shape)} = {p.value}", file=sys.stderr)
    return graph
