"""Makes one task of the steps that a tile of the batch goes through. What only they read is stored for one tile."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from graphc.passes.ir.primitives import Compute, Graph
from graphc.passes.operations.recurrence import MOST_EXAMPLES
from graphc.passes.schedule import matrices, memory
from graphc.passes.schedule.batches import BatchRows, rows_each, weights_of
from graphc.passes.schedule.vectors import with_vectors
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import PARTITION, TILE_NUMBER, TILE_START, Kernel, Stage, Step, Tiled, Walk, row_axis
from graphc.runtime.process.target import Hardware
from graphc.runtime.rounding import ceil_div

_MOST_ROWS = 128  # of a tile's narrowest layer: more gain nothing from weights that are in the cache
_MOST_CACHES = 16  # so many times the second cache is the most that a tile of several examples takes


def _rows(buffer: Buffer) -> BatchRows:
    return BatchRows.of(buffer.shape[row_axis(buffer) or 0])


def _shared(buffers: Collection[Buffer], steps: Sequence[Sequence[Compute]]) -> list[list[Buffer]]:
    """Groups of buffers that no step needs at once. The last to be freed is used first, while it is in the cache."""
    last = {b: k for k, step in enumerate(steps) for p in step for b in (p.target, *p.reads) if b in buffers}
    groups: list[list[Buffer]] = []
    for k, step in enumerate(steps):
        for buffer in (p.target for p in step if p.target in buffers):
            size = expr.hint(memory.nbytes(buffer))
            free = [g for g in groups if last[g[-1]] < k and size <= expr.hint(memory.nbytes(g[0])) <= 4 * size]
            if not free:
                groups.append([])
            max(free, key=lambda g: last[g[-1]], default=groups[-1]).append(buffer)
    return groups


def _weight_bytes(p: Compute) -> dict[Buffer, int]:
    """Of what a product reads, or adds to, in every tile."""
    if p.partitioned:
        return {p.target: expr.hint(memory.nbytes(p.target)) // max(1, expr.hint(p.target.shape[0]))}
    return {b: expr.hint(memory.nbytes(b)) for b in weights_of(p)}


def _tile_length(
    examples: Dim, partition: Dim, groups: Sequence[Sequence[Buffer]], members: Sequence[Compute], cache: int
) -> int:
    """The most examples whose values leave half of the second cache to the weights, evened out over a partition.

    The layer with the largest weight gets some tens of rows, unless their values are huge. Weights that do not fit that
    cache are fetched again for each tile, which pays for more.
    """
    weights = {p: _weight_bytes(p) for p in members if p.form == "product"}
    heaviest = max((p for p in weights if not p.partitioned), key=lambda p: sum(weights[p].values()), default=None)
    each = rows_each(heaviest) if heaviest else max((_rows(group[0]).each for group in groups), default=1)
    nbytes = sum(expr.hint(memory.nbytes(group[0])) for group in groups) // max(1, expr.hint(examples))
    multiple = 1 if each >= 8 else 8
    fitting = min(_MOST_ROWS, cache // 2 // max(1, nbytes)) // multiple * multiple
    rows = 64 if sum({b: n for read in weights.values() for b, n in read.items()}.values()) > cache else 24
    most = max(fitting, min(ceil_div(rows, each), _MOST_CACHES * cache // max(1, nbytes)), 1)
    length = expr.hint(partition)
    if length <= most:
        return most
    tiles, multiple = ceil_div(length, most), multiple if most >= multiple else 1
    return ceil_div(length, tiles * multiple) * multiple


class _Tile:
    """Rewrites steps over the whole batch as steps over the current tile."""

    def __init__(self, tile: int, local: Collection[Buffer]) -> None:
        self.tile, self.length = tile, expr.size("tile.length", tile)
        self.buffers = {}
        for b in local:
            axis, rows = row_axis(b) or 0, max(2, tile * _rows(b).each)  # an axis of length 1 would lose its index
            self.buffers[b] = replace(b, shape=(*b.shape[:axis], rows, *b.shape[axis + 1 :]))

    def _moved(self, e: Expr) -> Expr:
        if e.op != "load" or e.value not in self.buffers:
            return e
        axis, first = row_axis(e.value) or 0, TILE_START * _rows(e.value).each
        return self.buffers[e.value][[i - first if k == axis else i for k, i in enumerate(e.args)]]

    def _row(self, variable: Expr) -> tuple[Expr, Expr]:
        """A variable over the tile's rows, and the row of the batch that it stands for."""
        each = BatchRows.of(variable.value.extent).each
        row = expr.var(self.length * each, "row")
        return row, TILE_START * each + row

    def _stage(self, stage: Stage, variable: Expr, row: Expr, at: Expr) -> Stage:
        element, value = (
            expr.rewrite(expr.substitute(e, {variable: at}), self._moved)
            for e in (stage.target[stage.index], stage.value)
        )
        return Stage(element.value, tuple(row if a is variable else a for a in stage.axes), element.args, value)

    def kernel(self, kernel: Kernel) -> Kernel:
        row, at = self._row(kernel.row)
        return Kernel(row, tuple(self._stage(s, kernel.row, row, at) for s in kernel.stages), kernel.temporaries)

    def whole(self, p: Compute) -> Stage:
        return self._stage(Stage(p.target, p.axes, p.index, p.value), p.axes[0], *self._row(p.axes[0]))

    def sum(self, p: Compute) -> Stage:
        """The tile's terms of a partition's sum."""
        k, _, _, body = p.value.args
        each = BatchRows.of(k.value.extent).each
        row = expr.var(self.tile * each, "row")
        body = expr.rewrite(expr.substitute(body, {k: TILE_START * each + row}), self._moved)
        return Stage(
            p.target,
            p.axes[1:],
            (PARTITION, *p.index[1:]),
            expr.reduce(p.value.value, row, 0, self.length * each, body),
        )

    def added(self, p: Compute) -> Stage:
        stage, op = self.sum(p), p.value.value
        before = expr.select(TILE_NUMBER > 0, stage.target[stage.index], expr.identity(op, p.target.dtype))
        return replace(stage, value=expr.binary(op, before, stage.value))


Steps: TypeAlias = Sequence[Sequence[Compute]]  # each is one product or transposition, partitions' sums, or one kernel
KernelOf: TypeAlias = Callable[[Sequence[Compute]], Kernel]


def _kernels(steps: Steps, kernel_of: KernelOf) -> dict[int, Kernel]:
    return {k: kernel_of(step) for k, step in enumerate(steps) if step[0].form == "loops" and not step[0].partitioned}


def _local(
    inside: Iterable[Buffer], steps: Steps, kernels: dict[int, Kernel], kept: Collection[Buffer]
) -> list[list[Buffer]]:
    """The groups of buffers that are stored for one tile."""
    unstored = {b for kernel in kernels.values() for b in kernel.temporaries}
    return _shared({b for b in inside if b not in kept and b not in unstored}, steps)


def _task(
    examples: Dim,
    partition: Dim,
    length: int,
    groups: list[list[Buffer]],
    steps: Steps,
    kernels: dict[int, Kernel],
    hardware: Hardware,
) -> Tiled:
    tile = _Tile(length, [b for group in groups for b in group])

    def rewritten(k: int, step: Sequence[Compute]) -> Step:
        p = step[0]
        if k in kernels:
            return with_vectors(tile.kernel(kernels[k]))
        if p.form == "loops":
            return with_vectors(Kernel(expr.var(1), tuple(map(tile.added, step)), frozenset()))
        if p.partitioned:
            return matrices.product(tile.sum(p), hardware, adds=TILE_NUMBER > 0)
        return (
            matrices.product(tile.whole(p), hardware) if p.form == "product" else matrices.transposition(tile.whole(p))
        )

    scratch = tuple(tuple(tile.buffers[b] for b in group) for group in groups)
    return Tiled(
        examples, partition, length, tile.length, tuple(rewritten(*item) for item in enumerate(steps)), scratch
    )


def tiled(examples: Dim, steps: Steps, graph: Graph, kept: Collection[Buffer], kernel_of: KernelOf) -> Tiled:
    kernels, members = _kernels(steps, kernel_of), {p for step in steps for p in step}
    inside = (p.target for p in members if not p.partitioned and members.issuperset(graph.readers[p.target]))
    groups, partition = _local(inside, steps, kernels, kept), graph.partitions[examples]
    length = _tile_length(
        examples, partition, groups, [p for step in steps for p in step], graph.hardware.caches.second
    )
    if not any(p.partitioned for p in members):
        partition = expr.as_dim(expr.minimum(expr.as_index(partition), length))
    return _task(examples, partition, length, groups, steps, kernels, graph.hardware)


def walked(walk: Walk, steps: Steps, hardware: Hardware, kept: Collection[Buffer], kernel_of: KernelOf) -> Tiled:
    """The task of a loop over time. `kept` has all that is read outside it, or in another step."""
    kernels, members = _kernels(steps, kernel_of), [p for step in steps for p in step]
    rows = next(p.target.shape[0] for p in members if p.carry)
    groups = _local((p.target for p in members), steps, kernels, kept)
    return replace(_task(rows, MOST_EXAMPLES, MOST_EXAMPLES, groups, steps, kernels, hardware), walk=walk)
