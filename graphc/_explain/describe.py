"""Gathers an explanation from what the compiler planned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from graphc._engine.compiled import Compiled
from graphc._explain import schedules, sizes
from graphc._explain.chains import Chains, Link, spoken
from graphc._explain.explanation import Explanation
from graphc._explain.picture import Picture
from graphc._explain.records import KernelRecord, NodeRecord, NoteRecord, RewriteRecord, ShardRecord, ValueRecord
from graphc._running.report import FallbackRecord, FallbackReport, TableScanRecord, source_line, worked_for
from graphc.passes.ir import dims, graph
from graphc.passes.ir.choices import CHOICES
from graphc.passes.ir.graph import Call, Entry, Variable
from graphc.passes.ir.keyed import tables_of
from graphc.passes.model.assembly import grad_name
from graphc.passes.model.expand import Expander
from graphc.passes.model.update import state_name
from graphc.passes.pipeline import ModelPlan, Plan
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim
from graphc.runtime.ir.loops import Routine, Task


def explain(function: Compiled, with_code: bool = False) -> Explanation:
    """Of the function's main program. `with_code`, each kernel has its generated code."""
    found = _explained(function, function.main, function.report())
    if not with_code:
        return found
    codes = map(schedules.code, function.main.program.tasks())
    return replace(found, kernels=tuple(replace(k, code=code) for k, code in zip(found.kernels, codes, strict=True)))


def draw_symbol(entries: Sequence[Entry]) -> str:
    """A picture of a symbol that is not bound, with the storage types that its variables imply and no shapes."""
    found, storages = Expander(entries).guess(), Storages()
    named = found.variables | {entry.name: node for entry, node in found.values.items()}
    values = {name: ValueRecord(name, "forward", (), x.dtype, storages[x].stype, 0, True) for name, x in named.items()}
    return Picture(_nodes(entries, values, {}, FallbackReport([])), values, FallbackReport([]), ()).svg()


def _explained(function: Compiled, plan: ModelPlan, report: FallbackReport) -> Explanation:
    model = plan.model
    nbytes, chains = sizes.value_bytes(model.named, model.storages), Chains(model, function.wanted)
    forward = [name for node in graph.nodes(function.arguments.outputs) for name in _outputs(node)]
    values = {}
    for phase, names in (("forward", forward), ("backward", map(grad_name, reversed(forward)))):
        for name in filter(model.named.__contains__, names):
            x = model.named[name]
            estimated, stype = not sizes.is_whole(x, model.storages), model.storages[x].stype
            values[name] = ValueRecord(name, phase, dims.concrete(x.shape), x.dtype, stype, nbytes[name], estimated)
    updates, owned = {}, defaultdict(list)
    for weight, value, link in _updates(plan, values):
        values[value.name], updates[value.name] = value, link
        owned[weight].append(value.name)
    rewrites = (RewriteRecord(a.rewrite, a.origin.name, a.origin.phase, str(a.origin.location)) for a in plan.applied)
    return Explanation(
        nodes=_nodes(function.arguments.outputs, values, owned, report),
        values=values,
        kernels=tuple(kernel_records(plan, expr.hint).values()),
        fallbacks=report,
        notes=tuple(sorted(_notes(function, chains, values), key=lambda note: -note.nbytes)),
        rewrites=tuple(dict.fromkeys(rewrites)),
        choices=tuple(name for name in CHOICES if name in plan.choices),
        memory=sizes.memory_bytes(function, plan, nbytes),
        sharding=tuple(ShardRecord(*shard) for shard in function.shards()),
        _chain=lambda name: [updates[name]] if name in updates else chains.why(name),
        _unfused=type(training.optimizers[0]).__name__
        if (training := function.training) and not training.fuses
        else None,
    )


def _outputs(node: graph.Source) -> tuple[str, ...]:
    count = node.operator.outputs(node.attrs) if isinstance(node, Call) else 1
    return tuple(Entry(node, k).name for k in range(count))


def _nodes(
    entries: Sequence[Entry], values: Mapping[str, ValueRecord], owned: Mapping[str, list[str]], report: FallbackReport
) -> tuple[NodeRecord, ...]:
    def identity(node: graph.Source) -> object:
        return node.name if isinstance(node, Variable) else node

    sources: dict[object, graph.Source] = {}
    for node in graph.nodes(entries):
        sources.setdefault(identity(node), node)
    positions = {key: k for k, key in enumerate(sources)}
    # Names need not be unique, and an update's fallback is cited at the line of a use, not at its weight's.
    places: dict[object, int] = {node.name: k for k, node in enumerate(sources.values())}
    places |= {(node.name, str(node.location)): k for k, node in enumerate(sources.values())}

    def by_node(found: Sequence[FallbackRecord | TableScanRecord]) -> dict[int | None, list[int]]:
        marks = defaultdict(list)
        for k, record in enumerate(found):
            marks[places.get((record.node, record.location), places.get(record.node))].append(k)
        return marks

    fallbacks, scans = by_node(report), by_node(report.table_scans)
    records = []
    for k, node in enumerate(sources.values()):
        outputs = _outputs(node)
        names = (*outputs, *map(grad_name, outputs), *owned.get(node.name, ()))
        records.append(
            NodeRecord(
                node.name,
                node.operator.name if isinstance(node, Call) else type(node).__name__,
                str(node.location),
                source_line(node.location),
                tuple(positions[identity(e.node)] for e in node.inputs) if isinstance(node, Call) else (),
                outputs,
                tuple(name for name in names if name in values),
                tuple(fallbacks[k]),
                tuple(scans[k]),
            )
        )
    return tuple(records)


def _updates(plan: ModelPlan, values: Mapping[str, ValueRecord]) -> Iterator[tuple[str, ValueRecord, Link]]:
    """For each trained weight, the part that a step writes, as `update(NAME)`, and the optimizer's states."""
    model = plan.model
    assignments = {node.inputs[0].attrs["name"]: node for _, node in model.roots.effects if node.op == "assign"}
    for name, rule in model.request.rules.items():
        weight, grad, assignment = values[name], values[grad_name(name)], assignments[name]
        pattern = model.storages[assignment.inputs[2]].stype if len(assignment.inputs) > 2 else "default"
        if pattern == grad.stype != "default":
            written, why = grad, f"{rule.optimizer} writes only what {grad.name} stores"
            why += ", and any other row catches up when it is next read" * (name in model.request.lagging)
        else:
            written = replace(weight, stype=pattern)
            why = f"{grad.name} is dense" if grad.stype == "default" else "its update is a fallback"
            why += f", so {rule.optimizer} writes every row"
        value = replace(written, name=f"update({name})", phase="update")
        yield name, value, Link(f"{value.name} is {spoken(value.stype)} because {why}", assignment.origin)
        for state in (state_name(name, state) for state in rule.states):
            x = assignments[state].inputs[0]
            nbytes = 0 if tables_of(model.named[name]) else sizes.value_bytes({state: x}, model.storages)[state]
            value = ValueRecord(state, "update", dims.concrete(x.shape), x.dtype, weight.stype, nbytes, False)
            why = f"{state} is {spoken(value.stype)} because a state has the storage type of its weight"
            yield name, value, Link(why, model.named[name].origin)


def _notes(function: Compiled, chains: Chains, values: Mapping[str, ValueRecord]) -> Iterator[NoteRecord]:
    for name, wanted in function.wanted.items():
        grad = values[grad_name(name)]
        links, mixed = chains.dense_uses(name) if grad.stype == "default" and wanted.stype is None else ([], False)
        if mixed and links:
            location = links[0].origin.location
            reason = f"{grad.name} is dense only because {' and '.join(link.sentence for link in links)}"
            remedy = f"read {name} there by a lookup too, or give that use a weight of its own"
            yield NoteRecord(grad.name, name, grad.nbytes, str(location), source_line(location), reason, remedy)


def _waves(plan: Plan) -> Iterator[tuple[str, Sequence[Task]]]:
    """The tasks that run side by side, with their phase. Routines written in Python run one after the other."""
    for phase, waves in plan.program.phases.items():
        for wave in waves:
            in_turn = any(isinstance(task, Routine) and callable(task.function) for task in wave)
            yield from ((phase, [task]) for task in wave) if in_turn else [(phase, wave)]


def kernel_records(plan: Plan, value: Callable[[Dim], int]) -> dict[Task, KernelRecord]:
    """The tasks in the order in which they start, with their bytes at the sizes that `value` gives."""
    found: dict[Task, KernelRecord] = {}
    for wave, (phase, tasks) in enumerate(_waves(plan)):
        for task in tasks:
            nodes = tuple(dict.fromkeys(worked_for(origin) for origin in plan.origins[task] if origin.name))
            found[task] = KernelRecord(
                len(found),
                phase,
                schedules.kind(task),
                nodes,
                sizes.bytes_moved(task, value),
                None,
                wave,
                tuple(schedules.described(task, value)),
            )
    return found
