"""From a recorded graph to the compiler's own graph, and to a program."""

from __future__ import annotations

import collections
import functools
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc._running import policies
from graphc._running.cache import RunnerCache
from graphc._running.runner import Runner
from graphc.autograd._tape import Graph, Operation, Value
from graphc.executor._setup import Arguments, Setup
from graphc.passes.ir import graph as ir
from graphc.passes.ir import mode
from graphc.passes.ir.nodes import Node
from graphc.passes.model.assembly import Request
from graphc.passes.model.inputs import Spec
from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.pipeline import ModelPlan
from graphc.runtime.errors import Location, user_location
from graphc.runtime.keyed.store import by_slot
from graphc.runtime.memory.store import Store
from graphc.runtime.process.signals import uninterrupted

KEPT = 128  # structures, and programs for each: the oldest makes way
_PATIENCE = 20  # backward passes in a row that have to compile, before the user is told


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.cache = RunnerCache[Runner](keys=KEPT, each=KEPT)
        self.compiled_in_a_row, self.told = 0, False
        self.structures: collections.deque[int] = collections.deque(maxlen=KEPT)  # the last to be compiled, hashed


_thread = _PerThread()


@functools.lru_cache(maxsize=1024)
def _as_recorded(operation: Operation, updates: bool) -> Operator:
    """The operator in the mode that it was recorded in, with its own seed, and updating its states at most once."""
    operator = operation.operator
    if operation.training and not operation.random and updates == operation.stateful:
        return operator

    def expand(*inputs: Node, **attrs: Any) -> Node | Sequence[Node]:
        with mode.expanding(operation.training) as run:
            if operation.random:
                run.seed = inputs[-1]
            return operator.expand(*inputs[: len(operation.roles)], **attrs)

    return replace(operator, expand=expand, infer=None)


def input_names(graph: Graph) -> list[str]:
    """A name of its own for each leaf."""
    names: dict[str, None] = {}
    for k, leaf in enumerate(graph.leaves):
        names[f"{leaf.name}#{k}" if leaf.name in names else leaf.name] = None
    return list(names)


def setup_of(graph: Graph, heads: Sequence[Value], others: Sequence[Value]) -> Setup:
    """The outputs are `heads`, which are differentiated, and then `others`."""
    sources: dict[int, ir.Source] = {}
    names, here = input_names(graph), user_location()
    for k, (name, leaf) in enumerate(zip(names, graph.leaves, strict=True)):
        grad_stype = leaf.gradient.store.stype if leaf.gradient else None
        sources[-1 - k] = ir.Variable(name, here, dtype=leaf.store.dtype, stype=leaf.store.stype, grad_stype=grad_stype)
        if leaf.keyed:
            sources[-1 - k] = replace(leaf.keyed.variable, name=name)
    counts: collections.Counter[str] = collections.Counter()
    for k, (node, inputs) in enumerate(zip(graph.nodes, graph.inputs, strict=True)):
        operation, hint = node.operation, node.operation.operator.name.lower()
        sources[k] = ir.Call(
            f"{hint}{counts[hint]}",
            Location(*node.location),
            _as_recorded(operation, node.updates),
            tuple(ir.Entry(sources[place], output) for place, output in inputs),
            operation.roles + ("seed",) * operation.random,
            operation.attrs,
        )
        counts[hint] += 1
    outputs = [ir.Entry(sources[graph.places[source]], k) for source, k in (*heads, *others)]
    for k in range(len(heads), len(outputs)) if heads else ():
        name, location = f"{outputs[k].name}_kept", outputs[k].node.location
        outputs[k] = ir.Entry(ir.Call(name, location, OPERATORS["BlockGrad"], (outputs[k],), ("data",), {}))
    arguments, leaves = Arguments(outputs), dict(zip(names, graph.leaves, strict=True))
    specs = {n: Spec(x.store.shape, x.store.dtype, x.store.layout, int(x.batched), here) for n, x in leaves.items()}
    specs |= {name: specs[name]._replace(keyed=True) for name, x in leaves.items() if x.keyed}
    wanted = {name: arguments.wanted(name, "write", specs[name]) for name, x in leaves.items() if heads and x.gradient}
    return Setup(arguments, specs, wanted, frozenset(), "ignore")


def plan_of(setup: Setup) -> ModelPlan:
    return setup.plan(Request(setup.arguments.outputs, True, setup.wanted))


def key_of(graph: Graph, heads: Sequence[Value], others: Sequence[Value]) -> Hashable:
    outputs = [(graph.places[source], k) for source, k in (*heads, *others)]
    return graph.key, len(heads), *outputs, *[node.updates for node in graph.nodes if node.operation.stateful]


def accepted(plan: ModelPlan) -> Runner:
    policies.enforce(plan.fallbacks, policies.policy())
    return Runner(plan)


def count_pass(graph: Graph, compiled: bool) -> None:
    """Note whether a backward pass had a new structure to compile, and say once if they all have."""
    if compiled := compiled and hash(graph.key) not in _thread.structures:
        _thread.structures.append(hash(graph.key))
    _thread.compiled_in_a_row = _thread.compiled_in_a_row + 1 if compiled else 0
    if _thread.compiled_in_a_row == _PATIENCE and not _thread.told:
        _thread.told, here = True, user_location()
        message = (
            f"each of the last {_PATIENCE} backward passes had a new structure, and was compiled. Keep the operations, "
            "their parameters and all dimensions but the first the same, and pass what changes as an array."
        )
        warnings.warn_explicit(message, RuntimeWarning, here.file, here.line)


def run_phase(graph: Graph, runner: Runner, phase: str) -> None:
    """Run it. Keyed tables gain the keys of the lookups that run for the first time, or on an error none."""
    if not (keyed := [leaf for leaf in graph.leaves if leaf.keyed]):
        return runner.run(phase)
    admitting, work = {node.admits for node in graph.nodes}, functools.partial(runner.run, phase)
    for leaf in sorted(keyed, key=lambda leaf: -id(leaf.store.index.lock)):  # type: ignore[attr-defined]  # as `holding`
        assert leaf.keyed is not None
        work = functools.partial(leaf.keyed.tables.run, leaf in admitting, work)
    uninterrupted(work)
    for node in graph.nodes:
        node.admits = None


def run(graph: Graph, heads: Sequence[Value], others: Sequence[Value]) -> tuple[list[Store], Mapping[int, Store]]:
    """The outputs, and the gradients by the position of their leaf, in fresh stores."""
    made: list[Runner] = []

    def make() -> Runner:
        made.append(accepted(plan_of(setup_of(graph, heads, others))))
        return made[-1]

    names = input_names(graph)
    results: dict[Hashable, Store] = {}
    inputs = {name: leaf.store for name, leaf in zip(names, graph.leaves, strict=True)}
    runner = _thread.cache.attached((key_of(graph, heads, others), *names), by_slot(inputs), results, make)
    try:
        if runner.plan.fallbacks and policies.policy() == "error":
            policies.enforce(runner.plan.fallbacks, "error")
        run_phase(graph, runner, "forward")
        if heads:
            count_pass(graph, bool(made))
            run_phase(graph, runner, "backward")
        if runner.reads["states"]:
            runner.run("states")
    finally:
        runner.detach()
    grads = {k: results["grad", name] for k, name in enumerate(names) if ("grad", name) in results}
    return [results["output", k] for k in range(len(heads) + len(others))], grads
