"""Words a task's schedule, and collects its generated code."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from graphc.runtime.codegen import steps
from graphc.runtime.codegen.function import Callee
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim
from graphc.runtime.ir.loops import Builtin, Kernel, Product, Routine, Stage, Step, Task, Tiled, steps_of, vectorises
from graphc.runtime.process import settings, target

NEXT_MODULE = "\n; next module\n"
Sizes = Callable[[Dim], int]


def kind(task: Task) -> str:
    if not isinstance(task, Routine):
        return "loop" if isinstance(task, Kernel) else type(task).__name__.lower()
    function = task.function
    name = function.name if isinstance(function, Builtin) else getattr(function, "__name__", type(function).__name__)
    return name.lstrip("_")


def _node(buffer: Buffer) -> str:
    """A computed buffer is named after its node, then a dot and its role."""
    name, _, role = buffer.name.rpartition(".")
    return (name.rpartition(".")[0] if role in ("packed", "partial", "blocks", "frequent") else name) or role


def _stage(stage: Stage, kernel: Kernel, size: Sizes) -> str:
    lengths = " x ".join(str(size(v.value.extent)) for v in (kernel.row, *stage.axes))
    if stage.vector is not None:
        return f"{_node(stage.target)} {lengths}, the last in vectors"
    sums = (e for e in expr.walk(stage.value) if e.op == "reduce")
    along_terms = any(vectorises(e.args[3], e.args[0]) for e in sums)
    return f"{_node(stage.target)} {lengths}, " + ("summed in vectors" if along_terms else "scalar")


def _step(step: Step, size: Sizes) -> str:
    if isinstance(step, Kernel):
        return "loops: " + "; ".join(dict.fromkeys(_stage(s, step, size) for s in step.stages if not s.sets_bit))
    stack = "".join(f"{size(v.value.extent)} times " for v in step.stack)
    m, n, name = size(step.m), size(step.n), _node(step.target.buffer)
    if not isinstance(step, Product):
        return f"packing for {name}: {stack}{m} x {n}, transposed" if m else f"packing for {name}: not at this size"
    shape = f"product for {name}: {stack}{m} x {size(step.k)} by {size(step.k)} x {n}"
    if size(step.thin):
        return f"{shape}, as dot products"
    tile = f"{step.tile.rows} rows x {step.tile.vectors} vectors"
    return f"{shape}, in register tiles of {tile}, {step.depth} terms at a time"


def _in_tile(task: Tiled, size: Sizes) -> Sizes:
    length = expr.as_index(min(task.tile, size(task.partition), size(task.examples)))
    return lambda n: size(expr.substitute(n, {task.length: length}) if isinstance(n, expr.Expr) else n)


def described(task: Task, size: Sizes) -> Iterator[str]:
    """A line for each step, at the sizes that `size` gives."""
    if isinstance(task, Tiled):
        tile = _in_tile(task, size)
        if task.walk:
            order = "from the last step to the first" if task.walk.backwards else "step by step"
            groups, steps = size(task.walk.group_count), size(task.examples)
            yield f"{groups} groups of sequences, each {order}: about {steps} steps in all"
        else:
            examples = f"{tile(task.length)} of {size(task.examples)} examples"
            yield f"tiles of {examples}, in partitions of {size(task.partition)}"
        yield from (_step(step, tile) for step in task.steps)
    elif not isinstance(task, Routine):
        yield _step(task, size)


def code(task: Task) -> str | None:
    """The LLVM modules of the task's steps, and of the microkernels that they call."""
    if isinstance(task, Routine):
        return None
    sources = [steps.generate(step, target.host(), settings.checked()) for step in steps_of(task)]
    called = (p.text for source in sources for p in source.parameters if isinstance(p, Callee))
    return NEXT_MODULE.join(dict.fromkeys([*(source.text for source in sources), *called]))
