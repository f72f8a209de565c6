"""Convolution and pooling, in one or two dimensions."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, dims, selections
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.windows import Window, overlapped, windows
from graphc.passes.operators.axes import along, expect_shape, move_axis
from graphc.passes.operators.parameters import Count, Ints
from graphc.passes.operators.record import Attrs, Shapes, operator
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr

Layout = Literal["NCW", "NCHW", "NWC", "NHWC"]


def _grouped(x: Node, rows: expr.Dim, groups: int) -> Node:
    """A matrix with a row for each window, or with several groups a stack of them. The channels are the last axis."""
    terms = expr.as_dim(expr.as_index(expr.product(x.shape[(x.ndim // 2) :])) // groups)
    if groups == 1:
        return core.reshape(x, (rows, terms))
    split = core.reshape(x, (rows, expr.product(x.shape[x.ndim // 2 : -1]), groups, x.shape[-1] // groups))
    return core.reshape(move_axis(split, 2, 0), (groups, rows, terms))


def convolved(x: Node, weight: Node, sliding: Sequence[Window], groups: int = 1) -> Node:
    """`x` is (examples, *lengths, channels), `weight` (filters, *sizes, channels / groups), and the result like `x`."""
    dtype = core.common_dtype([x, weight])
    x, weight, filters = core.cast(x, dtype), core.cast(weight, dtype), weight.shape[0]
    unfolded = windows(x, sliding, use="forward")
    places = unfolded.shape[: x.ndim - 1]
    rows, each = expr.product(places), expr.as_dim(expr.as_index(filters) // groups)
    left = _grouped(unfolded, rows, groups)
    right = core.reshape(weight, (*left.shape[:-2], each, left.shape[-1]))

    def swapped(matrices: Node) -> Node:
        return move_axis(matrices, matrices.ndim - 1, matrices.ndim - 2)

    def gradient(g: Node) -> list[Node]:
        by_window = core.matmul(g, right)
        if groups > 1:
            sizes = expr.product(w.size for w in sliding)
            by_window = move_axis(core.reshape(by_window, (groups, rows, sizes, weight.shape[-1])), 0, 2)
        again = _grouped(windows(x, sliding, use="backward"), rows, groups)
        of_weight = core.reshape(core.matmul(swapped(g), again), weight.shape)
        return [overlapped(core.reshape(by_window, unfolded.shape), sliding, x.shape), of_weight]

    result = core.with_gradient(core.matmul(left, swapped(right)), [x, weight], gradient)
    return core.reshape(result if groups == 1 else move_axis(result, 0, 1), (*places, filters))


def _flat_windows(x: Node, sliding: Sequence[Window], padding: float) -> Node:
    """(examples, *counts, the elements of a window, channels)."""
    whole = windows(x, sliding, padding)
    return core.reshape(whole, (*whole.shape[: x.ndim - 1], expr.product(w.size for w in sliding), x.shape[-1]))


def max_pooled(x: Node, sliding: Sequence[Window]) -> Node:
    """The maximum of each window of (examples, *lengths, channels). Of equal elements, the first has the gradient."""
    flat, axis = _flat_windows(x, sliding, expr.identity("max", x.dtype).value), x.ndim - 1
    largest = core.reduce("max", flat, [axis], keepdims=True)

    def gradient(g: Node) -> list[Node]:
        places = along(core.iota(flat.shape[axis]), axis, flat.ndim)
        chosen = expr.select(expr.equal(expr.arg(0, "int64"), expr.arg(1, "int64")), expr.arg(2, g.dtype), 0)
        return [core.apply(chosen, [places, selections.first_extreme("max", flat, axis), g], flat.shape)]

    return core.reshape(core.with_gradient(largest, [flat], gradient), (*flat.shape[:axis], flat.shape[-1]))


def sum_pooled(x: Node, sliding: Sequence[Window]) -> Node:
    return core.reduce("add", _flat_windows(x, sliding, 0), [x.ndim - 1])


def mean_pooled(x: Node, sliding: Sequence[Window], counted: Sequence[int]) -> Node:
    """Each window's mean. Along each axis, so many elements of the padding at either end count as elements."""
    ones = core.full((1, *(n + 2 * k for n, k in zip(x.shape[1:-1], counted, strict=True)), 1), 1, x.dtype)
    rest = [w._replace(before=w.before - k, after=w.after - k) for w, k in zip(sliding, counted, strict=True)]
    return core.elementwise(lambda total, n: total / n, sum_pooled(x, sliding), sum_pooled(ones, rest))


def reaching_the_end(w: Window, length: expr.Dim) -> Window:
    """With the further padding that lets a last window cover what the others leave over."""
    rest = expr.as_index(length + w.before + w.after - w.span) % w.stride
    return w._replace(after=expr.as_dim(w.after + (w.stride - rest) % w.stride))


def _for_each_axis(n: int, name: str, values: Sequence[int], least: int) -> Sequence[int]:
    if values and (len(values) != n or min(values) < least):
        raise InvalidValueError(f"{name} is {tuple(values)}; expected {n} numbers, each at least {least}")
    return values or (least,) * n


def _sliding(
    kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int], dilate: Sequence[int] = ()
) -> list[Window]:
    if (n := len(kernel)) not in (1, 2):
        raise InvalidValueError(f"kernel is {tuple(kernel)}; expected one or two sizes")
    settings = (("kernel", kernel, 1), ("stride", stride, 1), ("dilate", dilate, 1), ("pad", pad, 0), ("pad", pad, 0))
    return [Window(*fields) for fields in zip(*(_for_each_axis(n, *setting) for setting in settings), strict=True)]


def _channels_last(x: Node, n: int, layout: str | None) -> Node:
    if x.ndim != n + 2 or (layout and len(layout) != x.ndim):
        expected = layout if layout and len(layout) == n + 2 else ("NCW", "NCHW")[n - 1]
        raise ShapeError(f"shape {dims.concrete(x.shape)} and layout {layout!r} do not fit a kernel for {expected}")
    return move_axis(x, _channel_axis(x.ndim, layout), x.ndim - 1)


def _channel_axis(ndim: int, layout: str | None) -> int:
    return ndim - 1 if layout and layout.endswith("C") else 1


def _infer_filters(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if len(data := known.get("data", ())) != len(attrs["kernel"]) + 2:
        return {}
    axis = _channel_axis(len(data), attrs["layout"])
    weight: list[expr.Dim] = [attrs["num_filter"], *attrs["kernel"]]
    weight.insert(axis, data[axis] // attrs["num_group"])
    return {"weight": tuple(weight), "bias": (attrs["num_filter"],)}


def _reference_windows(x: np.ndarray, sliding: Sequence[Window], padding: float) -> Iterator[np.ndarray]:
    """For each place in a window, what all the windows hold there. The channels are the last axis."""
    padded = np.pad(x, [(0, 0), *((w.before, expr.hint(w.after)) for w in sliding), (0, 0)], constant_values=padding)
    for place in np.ndindex(*(expr.hint(w.size) for w in sliding)):
        ends = (n - w.span + 1 for w, n in zip(sliding, padded.shape[1:], strict=False))
        runs = (
            slice(k * w.dilation, k * w.dilation + n, w.stride) for w, k, n in zip(sliding, place, ends, strict=True)
        )
        yield padded[:, *runs]


def _convolution_reference(data: np.ndarray, weight: np.ndarray, bias: Any = 0, **attrs: Any) -> np.ndarray:
    axis, groups = _channel_axis(data.ndim, attrs["layout"]), attrs["num_group"]
    sliding = _sliding(attrs["kernel"], attrs["stride"], attrs["pad"], attrs["dilate"])
    filters = np.moveaxis(weight, axis, -1).reshape(groups, len(weight) // groups, -1, weight.shape[axis])
    total = sum(
        np.einsum("...gc,gfc->...gf", x.reshape(*x.shape[:-1], groups, weight.shape[axis]), filters[:, :, k])
        for k, x in enumerate(_reference_windows(np.moveaxis(data, axis, -1), sliding, 0))
    )
    return np.moveaxis(np.reshape(total, (*np.shape(total)[:-2], len(weight))) + bias, -1, axis)


@operator(
    "Convolution",
    "Convolution_v1",
    needs={"bias": lambda attrs: not attrs["no_bias"]},
    ignored=("workspace", "cudnn_tune", "cudnn_off"),
    infer=_infer_filters,
    reference=_convolution_reference,
    example=example([[[1, 2, 3, 4]]], [[[1, 10]]], [0], kernel=(2,), num_filter=1),
    samples=[
        sample((3, 4, 7), (6, 2, 3), (6,), kernel=(3,), num_filter=6, num_group=2, stride=(2,), pad=(2,), dilate=(2,)),
        sample((2, 5, 4, 2), (3, 2, 3, 2), kernel=(2, 3), num_filter=3, pad=(0, 1), no_bias=True, layout="NHWC"),
    ],
)
def convolution(
    data: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: Count,
    num_group: Count = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Node:
    """Each filter's weighted sum over each window, plus `bias`. `kernel` has one or two sizes.

    `data` is (batch, channels, *lengths) and `weight` (num_filter, channels / num_group, *kernel), unless `layout`
    puts the channels of both last. `pad` adds zeros at both ends of each axis.
    """
    sliding = _sliding(kernel, stride, pad, dilate)
    x, filters = (_channels_last(y, len(kernel), layout) for y in (data, weight))
    if num_filter % num_group or not dims.same(filters.shape[-1] * num_group, x.shape[-1]):
        raise ShapeError(
            f"num_group is {num_group}. It has to divide num_filter, {num_filter}, and to share the "
            f"{expr.hint(x.shape[-1])} channels of data so that each group has the weight's "
            f"{expr.hint(filters.shape[-1])}"
        )
    expect_shape("weight, with its channels last,", filters, (num_filter, *kernel, filters.shape[-1]))
    result = convolved(x, filters, sliding, num_group)
    if bias is not None:
        expect_shape("bias", bias, (num_filter,))
        result = core.add(result, bias)
    return move_axis(result, result.ndim - 1, _channel_axis(result.ndim, layout))


def _pooling_windows(lengths: expr.Shape, attrs: Attrs) -> list[Window]:
    if attrs["global_pool"]:
        return [Window(n) for n in lengths]
    sliding = _sliding(attrs["kernel"], attrs["stride"], attrs["pad"])
    if any(w.before >= expr.hint(w.size) for w in sliding):
        raise InvalidValueError(f"pad is {attrs['pad']}; expected less than the kernel, {attrs['kernel']}")
    return list(map(reaching_the_end, sliding, lengths)) if attrs["pooling_convention"] == "full" else sliding


def _pooling_reference(data: np.ndarray, **attrs: Any) -> np.ndarray:
    axis, kind = _channel_axis(data.ndim, attrs["layout"]), attrs["pool_type"]
    x = np.moveaxis(data, axis, -1).astype(np.float64)
    sliding = _pooling_windows(x.shape[1:-1], attrs)
    held = np.stack(list(_reference_windows(x, sliding, -np.inf if kind == "max" else 0)))
    result = held.max(0) if kind == "max" else held.sum(0)
    if kind == "avg":
        counted = [0 if attrs["count_include_pad"] is False else w.before for w in sliding]
        ones = np.pad(np.ones_like(x), [(0, 0), *((k, k) for k in counted), (0, 0)], constant_values=1)
        rest = [w._replace(before=w.before - k, after=w.after - k) for w, k in zip(sliding, counted, strict=True)]
        result = result / sum(_reference_windows(ones, rest, 0))
    return np.moveaxis(result, -1, axis).astype(data.dtype)


@operator(
    "Pooling",
    "Pooling_v1",
    ignored=("cudnn_off",),
    reference=_pooling_reference,
    example=example([[[1, 3, 2, 5]]], kernel=(2,), stride=(2,)),
    samples=[
        sample((3, 2, 7), kernel=(3,), stride=(2,), pad=(1,)),
        sample(
            (2, 5, 4, 2),
            kernel=(2, 3),
            stride=(2, 2),
            pad=(0, 1),
            pool_type="avg",
            pooling_convention="full",
            layout="NHWC",
        ),
        sample((3, 2, 5), global_pool=True, pool_type="sum"),
    ],
)
def pooling(
    data: Node,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Node:
    """The maximum, mean or sum of each window of each channel. `data` is laid out as for `Convolution`.

    `global_pool` takes the whole of each axis as one window. The convention "full" adds a last window for what the
    others leave over. A mean counts the padding as zeros, unless `count_include_pad` is False.
    """
    x = _channels_last(data, min(2, max(1, data.ndim - 2)) if global_pool or not kernel else len(kernel), layout)
    settings = {"global_pool": global_pool, "pooling_convention": pooling_convention}
    sliding = _pooling_windows(x.shape[1:-1], {"kernel": kernel, "stride": stride, "pad": pad, **settings})
    if pool_type == "avg":
        result = mean_pooled(x, sliding, [0 if count_include_pad is False else w.before for w in sliding])
    else:
        result = (max_pooled if pool_type == "max" else sum_pooled)(x, sliding)
    return move_axis(result, result.ndim - 1, _channel_axis(result.ndim, layout))
