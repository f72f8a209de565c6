"""Lays out the loops of a kernel: a part of the rows, and within each row the stages, in vectors where they can."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphc.runtime.codegen import analysis, arithmetic, sums
from graphc.runtime.codegen.arithmetic import literal
from graphc.runtime.codegen.function import Generated, Register
from graphc.runtime.codegen.values import Evaluator
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import Kernel, Stage, buffers_read
from graphc.runtime.process.target import Target

_SUM_REGISTERS = 8  # a row of sums this wide stays in registers while its terms go by
_MAP_REGISTERS = 2


def generate(kernel: Kernel, target: Target, checked: bool) -> Generated:
    code = Evaluator(target, checked, kernel.temporaries)
    f, stages = code.f, [piece for stage in kernel.stages for piece in _pieces(code, stage, target.registers)]
    code.answer_with_cost(analysis.nanoseconds(kernel))
    rows = kernel.row.value.extent
    flat = all(stage.vector is kernel.row for stage in stages)
    block = min(code.lanes(s.value.dtype) for s in stages) * _MAP_REGISTERS if flat and stages else 1
    starts = analysis.run_starts(kernel)
    start, stop = code.share(rows, block) if starts is None else code.share_by_work(rows, starts)
    if kernel.abreast > 1:
        start = _groups(code, kernel, stages, start, stop)
    cursors = code.cursors([stage.value for stage in stages], kernel.row, start)
    for _ in code.blocks(kernel.row, start, arithmetic.binary(f, "sub", stop, start), [block]):
        code.advance(cursors)
        _row(code, kernel, stages)
    return f.task(8 * target.vector_bytes)


def _in_row(stage: Stage, row: Expr, offset: int, own: Mapping[Buffer, Buffer]) -> Stage:
    """The stage for a later row, which has its `own` temporaries."""
    moved = stage.renamed({row: row + offset})

    def redirected(e: Expr) -> Expr:
        return own[e.value][e.args] if e.op == "load" and e.value in own else e

    index = tuple(expr.rewrite(i, redirected) for i in moved.index)
    value = expr.rewrite(moved.value, redirected)
    return replace(moved, target=own.get(stage.target, stage.target), index=index, value=value)


def _groups(code: Evaluator, kernel: Kernel, stages: Sequence[Stage], start: Register, stop: Register) -> Register:
    """Take the rows `abreast`, and return the first that is left over."""
    f, copies = code.f, [{b: replace(b) for b in kernel.temporaries} for _ in range(kernel.abreast)]
    code.temporaries = code.temporaries.union(*(own.values() for own in copies))
    group = [_in_row(stage, kernel.row, k, own) for stage in stages for k, own in enumerate(copies)]
    span = arithmetic.binary(f, "and", arithmetic.binary(f, "sub", stop, start), literal(-kernel.abreast, "index"))
    rest = arithmetic.binary(f, "add", start, span)
    with f.loop(start, rest, kernel.abreast) as first, code.scope():
        code.bound[kernel.row] = first, 1
        _row(code, kernel, group)
    return rest


def _touched(stage: Stage) -> list[Expr]:
    return [stage.value] if stage.sets_bit else [stage.value, stage.target[stage.index]]


def _block(code: Evaluator, stage: Stage) -> int:
    """How many elements of its last axis a stage takes at once."""
    if not stage.axes or stage.vector is None:
        return 1
    registers = _SUM_REGISTERS if any(e.op == "reduce" for e in expr.walk(stage.value)) else _MAP_REGISTERS
    return registers * code.lanes(stage.value.dtype)


def _pieces(code: Evaluator, stage: Stage, registers: int) -> list[Stage]:
    """A row that fits the registers, as stages of one vector each. Their sums then share a loop."""
    block, lanes = _block(code, stage), code.lanes(stage.value.dtype)
    most = max(block, (registers - 3) * lanes) if block == _SUM_REGISTERS * lanes else block
    if len(stage.axes) != 1 or not isinstance(length := stage.axes[0].value.extent, int) or not lanes < length <= most:
        return [stage]
    done = []
    for start, width in analysis.vector_pieces(length, block, lanes):
        axes = (expr.var(width),) if width > 1 else ()
        moved = stage.renamed({stage.axes[0]: expr.as_index(sum(axes) + start)})
        done.append(replace(moved, axes=axes, vector=axes[0] if axes else None))
    return done


def _row(code: Evaluator, kernel: Kernel, stages: Sequence[Stage]) -> None:
    code.prefetch([e for stage in stages for e in _touched(stage)], kernel.row, kernel.writes)
    # A stage whose whole row is one vector needs no loop, so its sums can share a loop with other such stages'.
    whole: dict[Stage, list[Expr]] = {}
    for stage in stages:
        length = expr.product(a.value.extent for a in stage.axes)
        if len(stage.axes) < 2 and isinstance(length, int) and 0 < length <= _block(code, stage):
            code.bound.update((axis, (literal(0, "index"), length)) for axis in stage.axes)
            whole[stage] = [r for r in analysis.outer_reductions(stage.value) if not sums.runs_along_lanes(code, r)]
    for k, stage in enumerate(stages):
        if stage not in whole:
            _nest(code, stage, stage.axes)
            continue
        for first in (r for r in whole[stage] if r not in code.known):
            unwritten = {s.target for s in stages[k:]}
            alike = (r for s in stages[k:] for r in whole.get(s, ()) if r.args[1:3] == first.args[1:3])
            ready = [r for r in alike if r not in code.known and _is_ready(r, unwritten, stages)]
            group = list(dict.fromkeys([first, *ready]))
            code.known.update(zip(group, sums.together(code, group), strict=True))
        _store(code, stage)


def _is_ready(reduction: Expr, unwritten: set[Buffer], stages: Sequence[Stage]) -> bool:
    """A buffer that is written through ids is updated in place, and is to be read before that."""
    computed = {s.target for s in stages if not any(buffers_read(*s.index))}
    return not (unwritten & computed).intersection(buffers_read(reduction))


def _nest(code: Evaluator, stage: Stage, axes: Sequence[Expr]) -> None:
    if not axes:
        _store(code, stage)
        return
    block = _block(code, stage) if len(axes) == 1 else 1
    code.hoist(stage.value)
    length = axes[0].value.extent
    widths = [block] if block == 1 else [block, code.lanes(stage.value.dtype)]
    cursors = code.cursors([stage.value], axes[0], literal(0, "index"))
    for _ in code.blocks(axes[0], literal(0, "index"), length, widths):
        code.advance(cursors)
        code.prefetch(_touched(stage), axes[0])
        _nest(code, stage, axes[1:])


def _store(code: Evaluator, stage: Stage) -> None:
    f = code.f
    if stage.sets_bit:
        # Neighbouring rows share a byte and may belong to two threads. The bit is nearly always set already.
        pointer = code.element(stage.target, code.value(stage.index[0] // 8))
        place = arithmetic.cast(f, code.value(stage.index[0] % 8), "uint8")
        bit = arithmetic.binary(f, "shl", literal(1, "uint8"), place)
        held = arithmetic.binary(f, "and", f.assign(f"load atomic i8, ptr {pointer} monotonic, align 1", "uint8"), bit)
        with f.when(arithmetic.compare(f, "eq", held, literal(0, "uint8"))):
            f.assign(f"atomicrmw or ptr {pointer}, {bit} monotonic", "uint8")
        return
    element = stage.target[stage.index]
    value = code.value(stage.value, code.width(element))
    if stage.target in code.temporaries and sum(n != 1 for n in stage.target.shape) < 2:
        code.known[element] = value  # a row of one element needs no memory
        return
    pointer, _ = code.address(stage.target, element.args)
    f.store(pointer, value)
