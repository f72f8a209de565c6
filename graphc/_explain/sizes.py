"""Counts bytes: of a value, of a program's memory, and of what a task reads and writes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from graphc._engine.compiled import Compiled
from graphc.passes.ir import dims
from graphc.passes.ir.keyed import tables_of
from graphc.passes.ir.nodes import Node
from graphc.passes.lowering.lower import parts_of_results
from graphc.passes.model.roots import Roots
from graphc.passes.pipeline import ModelPlan
from graphc.passes.schedule import memory
from graphc.passes.storage.fallbacks import insert_fallbacks
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import Kernel, Task, Tiled, is_indirect, steps_of, temporaries
from graphc.runtime.process import settings

KINDS = ("parameters", "optimizer_state", "gradients", "inputs", "outputs", "scratch")


def _total(buffers: Iterable[Buffer]) -> int:
    return sum(expr.hint(memory.nbytes(b)) for b in buffers)


def is_whole(node: Node, storages: Storages) -> bool:
    """Whether a value has room for every element, so that its size does not depend on the data."""
    return storages[node].layout == "dense" or node.attrs.get("layout") == "table"


def value_bytes(named: Mapping[str, Node], storages: Storages) -> dict[str, int]:
    """A sparse value gets the size that lowering expects of its buffers. A keyed table starts with no rows."""
    empty = {name: 0 for name, node in named.items() if is_whole(node, storages) and tables_of(node)}
    sparse = {name: node for name, node in named.items() if not is_whole(node, storages)}
    new = insert_fallbacks(sparse.values(), storages)
    parts = parts_of_results(Roots({name: ("forward", new[node]) for name, node in sparse.items()}), storages)
    return {
        name: _total(parts[name].buffers)
        if name in sparse
        else math.prod(dims.concrete(node.shape)) * np.dtype(node.dtype).itemsize
        for name, node in named.items()
    } | empty


def memory_bytes(function: Compiled, plan: ModelPlan, values: Mapping[str, int]) -> dict[str, int]:
    found = dict.fromkeys(KINDS, 0)
    for name, spec in function.specs.items():
        fed = name in function.data or (spec.flexible and name not in function.wanted)
        found["inputs" if fed else "parameters"] += values[name]
    keyed = tuple(f"({name})" for name, spec in function.specs.items() if spec.keyed)
    for name, parts in plan.inputs.items():
        if name not in function.specs and not name.endswith(keyed):
            owned = "gradients" if name.startswith("grad(") else "optimizer_state"
            found[owned if name.endswith(")") else "inputs"] += _total(parts.buffers)
    for key, parts in plan.results.items():
        kind = {"output": "outputs", "grad": "gradients"}.get(key[0] if isinstance(key, tuple) else "", "scratch")
        found[kind] += _total(parts.buffers)
    found["scratch"] += _total(group[0] for group in plan.program.scratch)
    tiles = [_total(group[0] for group in task.scratch) for task in plan.program.tasks() if isinstance(task, Tiled)]
    found["scratch"] += max(tiles, default=0) * settings.threads()
    return found


def _whole_bytes(task: Task, value: Callable[[Dim], int]) -> int:
    """Of the buffers that exist outside the task. Of a table, only the rows that its kernels look up."""
    inside, nbytes = temporaries(task), Counter[Buffer]()
    for step in steps_of(task) if isinstance(task, Tiled) else ():
        for e in expr.walk(*(s.value for s in step.stages)) if isinstance(step, Kernel) else ():
            if e.op == "load" and any(map(is_indirect, e.args)):
                assert isinstance(task, Tiled)
                turns = expr.as_index(expr.product(v.value.extent for v in e.free))
                looked_up = value(expr.substitute(turns, {task.length: expr.as_index(task.examples)}))
                nbytes[e.value] = max(nbytes[e.value], looked_up * np.dtype(e.dtype).itemsize)
    wholes = [(b, value(memory.nbytes(b))) for b in (*task.reads, *task.writes) if b not in inside]
    return sum(min(whole, nbytes.get(b, whole)) for b, whole in wholes)


def bytes_moved(task: Task, value: Callable[[Dim], int]) -> int:
    """Each element that the task reads, and each that it writes. A row that is looked up twice may count twice."""
    if not isinstance(task, Kernel):
        return _whole_bytes(task, value)

    def touched(accesses: Iterable[Expr]) -> int:
        elements: Counter[Buffer] = Counter()
        for e in accesses:
            if e.value not in task.temporaries:
                elements[e.value] += math.prod(value(v.value.extent) for v in e.free)
        return sum(min(n * np.dtype(b.dtype).itemsize, value(memory.nbytes(b))) for b, n in elements.items())

    # Stages have variables of their own, so equal reads are found by giving those of one extent one name.
    reads: dict[Expr, Expr] = {}
    names: dict[Dim, Expr] = {}
    for e in expr.walk(*(root for s in task.stages for root in (s.value, *s.index))):
        if e.op in ("load", "search"):
            reads.setdefault(expr.substitute(e, {v: names.setdefault(v.value.extent, v) for v in e.free}), e)
    return touched(reads.values()) + touched(s.target[s.index] for s in task.stages)
