"""The passes in order, from a core graph to a loop program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.ir.primitives import Check, Compute, Graph, RoutineCall
from graphc.passes.ir.verify import verify
from graphc.passes.lowering.lower import Lowered, Parts, lower
from graphc.passes.model import exact_ids
from graphc.passes.model.rewrites import Applied, simplify
from graphc.passes.optimize.gathers import push_gathers
from graphc.passes.optimize.inline import inline_arithmetic, inline_views
from graphc.passes.optimize.products import call_blas
from graphc.passes.optimize.reductions import split_reductions
from graphc.passes.schedule.fuse import fuse
from graphc.passes.schedule.memory import plan_memory
from graphc.passes.schedule.scans import Scan, find_scans
from graphc.passes.shard.link import Linker
from graphc.passes.storage.fallbacks import insert_fallbacks
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir.loops import Kernel, Program, Task
from graphc.runtime.process import settings

_optimizing: ContextVar[bool] = ContextVar("optimizing", default=True)
verifying = False  # the tests turn this on


@contextmanager
def unoptimized() -> Iterator[None]:
    """Leave out the rewrites and fusions that only save time, so that tests can compare."""
    token = _optimizing.set(False)
    try:
        yield
    finally:
        _optimizing.reset(token)


@dataclass
class Roots:
    """What a program is to compute and to assign, each with its phase, one of `fuse.PHASES`."""

    results: dict[Hashable, tuple[str, Node]] = field(default_factory=dict)
    effects: list[tuple[str, Node]] = field(default_factory=list)
    applied: list[Applied] = field(default_factory=list)
    linker: Linker | None = None  # of one rank's program

    def nodes(self) -> list[Node]:
        return [node for _, node in (*self.results.values(), *self.effects)]

    def through(self, new: Mapping[Node, Node]) -> Roots:
        results = {key: (phase, new[node]) for key, (phase, node) in self.results.items()}
        return Roots(results, [(phase, new[node]) for phase, node in self.effects], list(self.applied), self.linker)


@dataclass(frozen=True)
class Plan:
    """A loop program, and what its caller needs to know about it. Making one allocates and compiles nothing."""

    program: Program
    inputs: dict[str, Parts]
    results: dict[Hashable, Parts]
    checks: list[Check]
    fallbacks: list[Fallback]
    scans: list[Scan]
    applied: list[Applied]
    origins: dict[Task, tuple[Origin, ...]]


def primitives(roots: Roots) -> Lowered:
    """The first half of the pipeline, after which it is known which rows of each array are read."""
    storages = Storages()
    new = _shown("simplify", roots.through(simplify(roots.nodes())), storages)
    new = _shown("guard_ids", new.through(exact_ids.guarded(new.nodes())), storages)
    new = _shown("insert_fallbacks", new.through(insert_fallbacks(new.nodes(), storages)), storages)
    lowered = lower(new.results, new.effects, storages)
    graph = _checked("lower", lowered.graph if roots.linker is None else roots.linker.prepare(lowered))
    return replace(lowered, graph=_checked("push_gathers", push_gathers(graph, roots.applied, _optimizing.get())))


def fallbacks_of(graph: Graph) -> list[Fallback]:
    """A conversion that only a lookup needed is gone once gathers are pushed down, and so is no fallback."""
    return [p.fallback for p in graph.primitives if isinstance(p, Compute) and p.fallback]


def plan(roots: Roots) -> Plan:
    optimizing, lowered = _optimizing.get(), primitives(roots)
    graph, fallbacks = lowered.graph, fallbacks_of(lowered.graph)
    if roots.linker is not None:
        lowered = roots.linker.link(lowered)
        graph = _checked("shard", lowered.graph)
    passes: Sequence[Callable[[Graph], Graph]] = (inline_views, call_blas, split_reductions, inline_arithmetic)
    for run in passes if optimizing else ():
        graph = _checked(run.__name__, run(graph))
    phases, origins = fuse(graph, optimizing)
    supplied = {b for parts in (*lowered.inputs.values(), *lowered.results.values()) for b in parts.buffers}
    supplied.update(() if roots.linker is None else roots.linker.supplied())
    program = Program(phases, plan_memory(phases, supplied))
    applied = list(dict.fromkeys(roots.applied))
    fallbacks = list(dict.fromkeys(fallbacks))
    unstored = {b for task in program.tasks() if isinstance(task, Kernel) for b in task.temporaries}
    scans = find_scans(graph, lowered.heights, fallbacks, unstored)
    return Plan(program, lowered.inputs, lowered.results, lowered.checks, fallbacks, scans, applied, origins)


def _shown(name: str, roots: Roots, storages: Storages) -> Roots:
    if settings.debugging():
        numbers = {node: k for k, node in enumerate(ordered(roots.nodes()))}
        print(f"--- after {name}", file=sys.stderr)
        for node, k in numbers.items():
            inputs = [numbers[x] for x in node.inputs]
            print(f"{k} = {node} {storages[node].layout} {inputs} {node.attrs.get('function', '')}", file=sys.stderr)
    return roots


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
