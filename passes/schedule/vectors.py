"""Chooses the loops of a kernel's stages, and which of them goes in vectors."""

from __future__ import annotations

from dataclasses import replace

from graphc.passes.ir import choices, costs
from graphc.passes.ir.nodes import ordered
from graphc.passes.ir.primitives import typical
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import Kernel, Stage, is_consecutive, is_indirect, joined_length, pieces, vectorises

_WHOLE_VECTORS = 16  # a row of a multiple of this many elements leaves no lane idle on any target
_ABREAST = 4  # rows


def _with_own_axes(stages: list[Stage]) -> list[Stage]:
    """The stages, with no loop variable in two of them."""
    seen: set[Expr] = set()
    done = []
    for stage in stages:
        done.append(stage.renamed({a: expr.var(a.value.extent) for a in stage.axes if a in seen}))
        seen.update(stage.axes)
    return done


def _fits(stage: Stage, variable: Expr, gathers: bool = False) -> bool:
    if stage.sets_bit:
        return False
    position = expr.offset(stage.target.shape, stage.target[stage.index].args)
    return expr.stride(position, variable) == 1 and vectorises(stage.value, variable, gathers)


def _joined(stage: Stage) -> Stage:
    """Short or odd rows that lie end to end in every array make one loop."""
    while len(stage.axes) > 1 and not any(e.op == "reduce" for e in expr.walk(stage.value)):
        outer, inner = (a.value.extent for a in stage.axes[-2:])
        if not isinstance(inner, int) or not inner % _WHOLE_VECTORS:
            break
        both = expr.var(outer * inner)
        joined = stage.renamed(dict(zip(stage.axes[-2:], expr.unravel((outer, inner), both), strict=True)))
        counts = any(e is both for e in expr.visit(joined.value, lambda e: () if e.op == "load" else e.args))
        if counts or not _fits(joined, both):
            break
        stage = replace(joined, axes=(*stage.axes[:-2], both))
    return stage


def _parted(stage: Stage) -> Stage:
    """A last axis that runs over two axes of an operand is two loops, of which the second can go in vectors."""
    if not stage.axes or stage.sets_bit:
        return stage
    axis = stage.axes[-1]
    loads = (e for e in expr.walk(stage.value) if e.op == "load" and axis in e.free)
    inner = next((n for load in loads if (n := joined_length(load, axis)) is not None), None)
    if inner is None or typical(inner) < costs.LANES:
        return stage
    halves = expr.var(expr.as_index(axis.value.extent) // inner), expr.var(inner)
    parted = replace(stage.renamed({axis: halves[0] * inner + halves[1]}), axes=(*stage.axes[:-1], *halves))
    parted = _parted(parted)
    return parted if _fits(parted, parted.axes[-1]) else stage


def _is_worth_gathering(stage: Stage, variable: Expr) -> bool:
    """Whether there is arithmetic to gain. Reads by a row's own ids, which are prefetched, stay scalar."""
    walked = [e for e in expr.walk(stage.value) if variable in e.free]
    scattered = [e for e in walked if e.op == "load" and not is_consecutive(e, variable)]
    own_ids = any(is_indirect(a) and a.free != {variable} for e in scattered for a in e.args)
    if typical(variable.value.extent) < costs.LANES or own_ids:
        return False
    return any(e.op in ("call", "div") for e in walked) and _fits(stage, variable, gathers=True)


def _waits(kernel: Kernel) -> int:
    """The most roots and quotients in one row that each need the one before."""
    stored: dict[Buffer, int] = {}
    for stage in kernel.stages:
        depth: dict[Expr, int] = {}
        for e in ordered([stage.value], lambda e: e.args):
            before = stored.get(e.value, 0) if e.op == "load" else max((depth[a] for a in e.args), default=0)
            depth[e] = before + (e.op in ("call", "div") and bool(e.free))
        stored[stage.target] = depth[stage.value]
    return max(stored.values(), default=0)


def _abreast(kernel: Kernel) -> int:
    """Short rows with a long chain of slow operations leave the CPU waiting, unless some go side by side."""
    lengths = [expr.product(a.value.extent for a in stage.axes) for stage in kernel.stages]
    is_short = all(
        isinstance(n, int) and n <= _ABREAST * costs.LANES for n in lengths
    )  # else one row's vectors overlap
    if not is_short or expr.hint(kernel.row.value.extent) * costs.LANES * costs.SLOW < costs.TASK:
        return 1
    is_plain = not any(e.op in ("reduce", "search", "branch") for s in kernel.stages for e in expr.walk(s.value))
    return _ABREAST if is_plain and _waits(kernel) >= _ABREAST and choices.take("rows_abreast") else 1


def with_vectors(kernel: Kernel) -> Kernel:
    row = kernel.row
    if row.value.extent != 1 and all(not s.axes and _fits(s, row) for s in kernel.stages):
        return replace(kernel, stages=tuple(replace(s, vector=row) for s in kernel.stages))
    stages, divided = [], [piece for stage in kernel.stages for piece in pieces(stage)]
    for stage in map(_joined, map(_parted, _with_own_axes(divided))):
        vectorised = stage.axes and (_fits(stage, stage.axes[-1]) or _is_worth_gathering(stage, stage.axes[-1]))
        stages.append(replace(stage, vector=stage.axes[-1] if vectorised else None))
    return replace(kernel, stages=tuple(stages), abreast=_abreast(kernel))
