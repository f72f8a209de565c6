"""A symbol's plan, which takes no memory and no compilation, and measures of it."""

from graphc._distributed.module import Alone
from graphc.executor import _binding
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Kernel, Product, Routine, steps_of


def planned(symbol, optimizer=None, grad_req="write", **shapes):
    return _binding._function(symbol, Alone(), optimizer, None, grad_req, None, None, None, shapes).main


def scratch_sizes(plan):
    return [expr.hint(expr.product(buffer.shape)) for group in plan.program.scratch for buffer in group]


def longest_loop(plan):
    """The most turns that any loop of the program takes, at the bound shapes."""
    lengths = []
    for task in (step for its in plan.program.tasks() for step in steps_of(its) or [its]):
        if isinstance(task, Kernel):
            inner = [e for s in task.stages for e in (*s.axes, *expr.walk(s.value)) if e.op == "var"]
            lengths += [expr.hint(v.value.extent) for v in (task.row, *inner)]
        else:
            sizes = task.sizes[:1] if isinstance(task, Routine) else (task.m, task.n, getattr(task, "k", 0))
            lengths += map(expr.hint, sizes)
    return max(lengths)


def multiply_adds(plan):
    """Of the products in register tiles, at the bound shapes."""
    total = 0
    for task in plan.program.tasks():
        for step in (step for step in steps_of(task) if isinstance(step, Product)):
            repeats = expr.hint(task.examples) / expr.hint(task.length) if step is not task else 1
            total += repeats * expr.hint(expr.product([step.m, step.n, step.k, *(v.value.extent for v in step.stack)]))
    return total
