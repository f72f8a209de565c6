"""Convolutions and poolings, in any number of dimensions. PyTorch has the channels first, and graphc last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.windows import Window
from graphc.passes.operators.axes import move_axis
from graphc.passes.operators.convolution import convolved, max_pooled, mean_pooled, reaching_the_end, sum_pooled
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim
from graphc.torch._aten.operands import divided, shifted
from graphc.torch._aten.table import rule

Sizes = Sequence[Dim] | int


def _each(sizes: Sizes, n: int) -> list[Dim]:
    listed: list[Dim] = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * n if len(listed) == 1 else listed


def _fixed(n: Dim) -> int:
    """A program then serves only this value."""
    dims.same(n, expr.hint(n))
    return expr.hint(n)


def _sliding(lengths: Sequence[Dim], kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> list[Window]:
    settings = zip(
        lengths, *(_each(sizes, len(lengths)) for sizes in (kernel, stride or kernel, dilation, padding)), strict=True
    )
    return [
        Window(n) if (size, gap, pad) == (n, 1, 0) else Window(size, _fixed(step), _fixed(gap), _fixed(pad), pad)
        for n, size, step, gap, pad in settings
    ]


def _with_channels_last(x: Node, n: int, function: Callable[[Node], Node]) -> Node:
    """`function` of a batch, for an `x` of `n` further axes that may also be a single example."""
    batch = x if x.ndim == n + 2 else core.reshape(x, (1, *x.shape))
    result = move_axis(function(move_axis(batch, 1, n + 1)), n + 1, 1)
    return core.reshape(result, result.shape[-x.ndim :])


@rule("conv1d", "conv2d", "conv3d")
def convolution(
    x: Node, weight: Node, bias: Node | None, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int
) -> Node:
    n = weight.ndim - 2
    sliding = _sliding(x.shape[-n:], weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":  # an odd element of padding goes to the end
        sliding = [w._replace(before=_fixed(w.span - 1) // 2, after=_fixed(w.span) // 2) for w in sliding]
    filters = move_axis(weight, 1, n + 1)
    return _with_channels_last(x, n, lambda batch: shifted(convolved(batch, filters, sliding, groups), bias))


@rule("convolution")
def any_convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Node:
    if transposed:
        raise UnsupportedError("a transposed convolution is not supported")
    return convolution(x, weight, bias, stride, padding, dilation, groups)


def _rounded_up(w: Window, length: Dim) -> Window:
    """PyTorch adds no window that would start in the padding."""
    longer = reaching_the_end(w, length)
    return longer if dims.holds((longer.along(length) - 1) * w.stride < length + w.before) else w


def _pools(n: int) -> None:
    def windows(
        x: Node, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
    ) -> list[Window]:
        sliding = _sliding(x.shape[-n:], kernel, stride, padding, dilation)
        return list(map(_rounded_up, sliding, x.shape[-n:])) if ceil_mode else sliding

    def evenly(x: Node, counts: Sizes) -> list[Window]:
        found = []
        for length, count in zip(x.shape[-n:], _each(counts, n), strict=True):
            if count != 1 and _fixed(length) % _fixed(count):
                raise UnsupportedError(
                    f"an axis of {expr.hint(length)} cannot be pooled evenly into {expr.hint(count)}"
                )
            found.append(Window(length) if count == 1 else Window(*[_fixed(length) // _fixed(count)] * 2))
        return found

    @rule(f"max_pool{n}d", f"max_pool{n}d_with_indices", results=1)
    def max_pool(x: Node, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Node:
        sliding = windows(x, kernel, stride, padding, dilation, ceil_mode)
        return _with_channels_last(x, n, lambda batch: max_pooled(batch, sliding))

    @rule(f"avg_pool{n}d")
    def avg_pool(
        x: Node,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor: int | None = None,
    ) -> Node:
        sliding = windows(x, kernel, stride, padding, 1, ceil_mode)
        if divisor is not None:
            return divided(_with_channels_last(x, n, lambda batch: sum_pooled(batch, sliding)), divisor)
        counted = [w.before * count_include_pad for w in sliding]
        return _with_channels_last(x, n, lambda batch: mean_pooled(batch, sliding, counted))

    @rule(f"adaptive_max_pool{n}d", results=1)
    def adaptive_max_pool(x: Node, counts: Sizes) -> Node:
        return _with_channels_last(x, n, lambda batch: max_pooled(batch, evenly(x, counts)))

    @rule(f"adaptive_avg_pool{n}d")
    def adaptive_avg_pool(x: Node, counts: Sizes) -> Node:
        return _with_channels_last(x, n, lambda batch: mean_pooled(batch, evenly(x, counts), [0] * n))


for _n in (1, 2, 3):
    _pools(_n)
