"""Operators whose gradient is not their derivative: the outputs that training starts from, and `BlockGrad`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.activations import probabilities, softmax_reference
from graphc.passes.operators.axes import move_axis
from graphc.passes.operators.binary import choose
from graphc.passes.operators.record import Attrs, Expand, Shapes, operator
from graphc.passes.operators.reductions import divided, total
from graphc.passes.operators.samples import Ids, Values, example, sample
from graphc.passes.operators.unary import sigmoid
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir.expr import Expr, Shape, cast, maximum, not_equal, product, select

Normalization = Literal["null", "batch", "valid"]
_BINARY_LABELS = (
    "A logistic output takes labels from 0 to 1: read the file with binary_labels=True, which maps -1 to 0."
)
_WEIGHT = "`weight` multiplies the gradient of each example, or of each {}. The output does not depend on it."


@operator(
    "BlockGrad",
    "stop_gradient",
    moves=True,
    reference=lambda data: data,
    reference_gradient=lambda head, data: np.zeros_like(data),
    example=example([1, 2]),
    samples=[sample((5, 4))],
)
def block_grad(data: Node) -> Node:
    """The same values, through which no gradient passes."""
    return core.stop_gradient(data)


def _over_count(x: Node, counted: Node) -> Node:
    """`x` over the number of ones in `counted`, or over 1 if there are none."""
    count = total(core.cast(counted, "int64"), range(counted.ndim))
    return core.elementwise(lambda a, n: a / maximum(n, 1), x, count)


def loss_output(*names: str, doc: str = "", **fields: Any) -> Callable[[Expand], Expand]:
    """`operator` for a loss. Only its gradient reads `label` and `weight`, and `weight` is the last argument."""

    def record(expand: Expand) -> Expand:
        arguments = [name for name in inspect.signature(expand).parameters if name != "weight"]
        labels = ("label", "weight") if "label" in arguments else ("weight",)
        own = doc or inspect.cleandoc(expand.__doc__ or "")
        text = f"{own}\n\n{_WEIGHT.format('label' if 'label' in labels else 'value')}"
        return operator(*names, doc=text, labels=labels, positional=(*arguments, "weight"), **fields)(expand)

    return record


def _weighted(errors: Node, weight: Node | None, shape: Shape) -> Node:
    """`errors` times a weight for each example, or for each element of `shape`, which broadcasts to theirs."""
    if weight is None:
        return errors
    if product(weight.shape[1:]) == 1:
        shape = (shape[0], *[1] * (errors.ndim - 1))
    if not (dims.same(weight.shape[0], shape[0]) and dims.same(product(weight.shape[1:]), product(shape[1:]))):
        raise ShapeError(
            f"weight has shape {dims.concrete(weight.shape)}; expected {dims.concrete(shape[:1])} for a weight on each "
            "example, or the shape of the label. One factor for all examples is grad_scale="
        )
    return core.multiply(errors, core.cast(core.reshape(weight, shape), errors.dtype))


def _weighted_reference(errors: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return errors if weight is None else errors * weight.reshape(weight.shape + (1,) * (errors.ndim - weight.ndim))


def _infer_weight(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    return {"weight": known["data"][:1]} if "data" in known else {}


def _loss_gradient(head: Any, data: np.ndarray, weight: np.ndarray | None = None, **attrs: Any) -> np.ndarray:
    valid = max(int(np.sum(data > attrs["valid_thresh"])), 1)
    count = {"null": 1, "batch": len(data), "valid": valid}[attrs["normalization"]]
    return _weighted_reference(np.full_like(data, attrs["grad_scale"] / count), weight)


@loss_output(
    "MakeLoss",
    "make_loss",
    infer=_infer_weight,
    reference=lambda data, weight=None, **attrs: data,
    reference_gradient=_loss_gradient,
    example=example([1, 2]),
    samples=[
        sample((5, 4)),
        sample((5, 4), grad_scale=3, normalization="batch"),
        sample((5, 4), valid_thresh=0.5, normalization="valid"),
        sample((5, 4), (5,), grad_scale=2),
    ],
)
def make_loss(
    data: Node,
    weight: Node | None = None,
    *,
    grad_scale: float = 1.0,
    valid_thresh: float = 0.0,
    normalization: Normalization = "null",
) -> Node:
    """The same values, as a loss to minimise: each gets the gradient `grad_scale`, whatever the head gradient.

    `normalization` divides that by the batch size ("batch") or by the number of values above `valid_thresh` ("valid").
    """

    def gradient(g: Node) -> list[Node]:
        each = _weighted(core.full(data.shape, grad_scale, data.dtype), weight, data.shape)
        if normalization == "valid":
            return [_over_count(each, core.elementwise(lambda x: x > valid_thresh, data))]
        return [divided(each, data.shape[0]) if normalization == "batch" else each]

    return core.with_gradient(data, [data], gradient, loss=True)


def _label_as(label: Node, shape: Shape, data: Node) -> Node:
    """The label in `shape`, from which it may differ in how the axes after the first are grouped."""
    rows_match = label.ndim == 1 or dims.same(label.shape[0], data.shape[0])
    if not (rows_match and dims.same(product(label.shape), product(shape))):
        raise ShapeError(
            f"label has shape {dims.concrete(label.shape)}; "
            f"data of shape {dims.concrete(data.shape)} needs {dims.concrete(shape)}"
        )
    return core.reshape(label, shape)


def _infer_targets(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if "data" not in known:
        return {}
    label = known["data"][:1] if known["data"][1:] == (1,) else known["data"]
    return {"label": label, **_infer_weight(known, names, attrs)}


def regression(
    name: str,
    doc: str,
    link: Callable[[Node], Node],
    error: Callable[[Expr], Expr],
    reference: Callable[[np.ndarray], np.ndarray],
    reference_error: Callable[[np.ndarray], np.ndarray],
    checked: Callable[[Node], Node] = lambda label: label,
) -> None:
    """Record an output that predicts `link(data)`, and whose gradient is `error(prediction - label)`."""

    @loss_output(
        name,
        doc=f"{doc}\n\nThe gradient is scaled by `grad_scale` over the number of outputs for each example.",
        infer=_infer_targets,
        reference=lambda data, label, weight=None, **attrs: reference(data),
        reference_gradient=lambda head, data, label, weight=None, *, grad_scale: _weighted_reference(
            reference_error(reference(data) - label.reshape(data.shape)) * grad_scale / data[0].size, weight
        ),
        example=example([[0], [2]], [0, 1]),
        samples=[sample((5, 4), (5, 4), grad_scale=3), sample((5, 1), (5,)), sample((5, 4), (5, 4), (5,))],
    )
    def expand(data: Node, label: Node, weight: Node | None = None, *, grad_scale: float = 1.0) -> Node:
        prediction = link(data)

        def gradient(g: Node) -> list[Node]:
            target = core.cast(_label_as(checked(label), data.shape, data), prediction.dtype)
            errors = core.elementwise(lambda y, t: error(y - t) * grad_scale, prediction, target)
            errors, width = _weighted(errors, weight, data.shape), product(data.shape[1:])
            return [errors if width == 1 else divided(errors, width)]

        return core.with_gradient(prediction, [data], gradient, loss=True)


regression(
    "LinearRegressionOutput",
    "`data`, as the prediction of a squared loss: its gradient is data - label.",
    lambda x: x,
    lambda gap: gap,
    lambda x: x,
    lambda gap: gap,
)
regression(
    "LogisticRegressionOutput",
    "sigmoid(data), as the prediction of a logistic loss: the gradient of `data` is sigmoid(data) - label.",
    sigmoid,
    lambda gap: gap,
    lambda x: 1 / (1 + np.exp(-x)),
    lambda gap: gap,
    lambda label: core.refusing(label, -1, _BINARY_LABELS),
)
regression(
    "MAERegressionOutput",
    "`data`, as the prediction of an absolute loss: its gradient is the sign of data - label.",
    lambda x: x,
    lambda gap: cast(gap > 0, gap.dtype) - cast(gap < 0, gap.dtype),
    lambda x: x,
    np.sign,
)


def _classes(shape: Shape, multi_output: bool, preserve_shape: bool) -> tuple[Shape, int]:
    """The shape in which `SoftmaxOutput` sees its data, and the axis of the classes in it."""
    if len(shape) < 2 and multi_output:
        raise ShapeError(f"shape {dims.concrete(shape)} has no axis of classes")
    if multi_output or preserve_shape:
        return shape, 1 if multi_output else len(shape) - 1
    return (shape[0], product(shape[1:])), 1


def _infer_classes(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if "data" not in known:
        return {}
    shape, k = _classes(known["data"], attrs["multi_output"], attrs["preserve_shape"])
    label = (shape[0], product(shape[2:])) if attrs["multi_output"] else shape[:k] or (1,)
    return {"label": label, **_infer_weight(known, names, attrs)}


def _softmax_reference(data: np.ndarray, *unread: np.ndarray, multi_output: bool, **attrs: Any) -> np.ndarray:
    x = data if multi_output or attrs["preserve_shape"] else data.reshape(len(data), -1)
    return softmax_reference(x, axis=1 if multi_output else -1).reshape(data.shape)


def _softmax_gradient(
    head: np.ndarray, data: np.ndarray, label: np.ndarray, weight: np.ndarray | None = None, **attrs: Any
) -> np.ndarray:
    y, scale = _softmax_reference(data, label, **attrs), attrs["grad_scale"] * (head if attrs["out_grad"] else 1)
    if label.shape == data.shape:
        return _weighted_reference((y - label) * scale, weight)
    axis, alpha = 1 if attrs["multi_output"] else -1, attrs["smooth_alpha"]
    y, valid = np.moveaxis(y, axis, -1), label != attrs["ignore_label"]
    errors = y - np.where(label[..., None] == np.arange(y.shape[-1]), 1 - alpha, alpha / (y.shape[-1] - 1))
    errors = errors * valid[..., None] if attrs["use_ignore"] else errors
    each = label[0].size if attrs["multi_output"] else 1
    count = {"null": each, "batch": label.size, "valid": max(valid.sum(), 1)}[attrs["normalization"]]
    return np.moveaxis(_weighted_reference(errors, weight), -1, axis) * scale / count


@loss_output(
    "SoftmaxOutput",
    "Softmax",
    infer=_infer_classes,
    reference=_softmax_reference,
    reference_gradient=_softmax_gradient,
    example=example([[1, 1], [0, 2]], [0, 1]),
    samples=[
        sample((5, 4), Ids((5,), 4)),
        sample((5, 4), Ids((5,), 3, -1), use_ignore=True, normalization="valid", grad_scale=2),
        sample((5, 4), Ids((5,), 4), smooth_alpha=0.1, normalization="batch", out_grad=True),
        sample((5, 4), Values((5, 4), 0, 1)),
        sample((4, 3, 2), Ids((4, 2), 3), multi_output=True, normalization="batch"),
        sample((4, 2, 3), Ids((4, 2), 3), preserve_shape=True, normalization="batch"),
        sample((5, 4), Values((5, 4), 0, 1), (5,)),
        sample((4, 3, 2), Ids((4, 2), 3), (4, 2), multi_output=True),
    ],
)
def softmax_output(
    data: Node,
    label: Node,
    weight: Node | None = None,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Node:
    """softmax(data), as the prediction of a cross-entropy loss: the gradient of `data` is softmax(data) - target.

    The classes lie along all axes but the first, along axis 1 (`multi_output`) or along the last (`preserve_shape`).
    `label` holds classes, or in the shape of `data` the target itself. `smooth_alpha` of the target is spread over
    the other classes. With `use_ignore`, examples labelled `ignore_label` get no gradient. `normalization` divides
    the gradient by the batch size ("batch") or by the number of other labels ("valid"). With `out_grad`, the head
    gradient multiplies it.
    """
    shape, k = _classes(data.shape, multi_output, preserve_shape)
    y = probabilities(core.reshape(data, shape), k)
    prediction, others, classes = core.reshape(y, data.shape), shape[:k] + shape[k + 1 :], shape[k]
    of_labels = (*shape[:k], 1, *shape[k + 1 :])

    def errors_of_classes() -> Node:
        labels = _label_as(label, others, data)
        valid = core.elementwise(lambda c: not_equal(c, ignore_label), labels)
        hot = core.one_hot(choose(valid, labels) if use_ignore else labels, classes, y.dtype)
        target = move_axis(hot, len(others), k)
        if smooth_alpha:
            share = divided(core.full((), smooth_alpha, y.dtype), classes - 1)
            target = core.elementwise(lambda t, rest: select(t > 0, 1 - smooth_alpha, rest), target, share)
        errors = core.elementwise(lambda p, t: (p - t) * grad_scale, y, target)
        errors = _weighted(errors, weight, of_labels)
        if use_ignore:
            errors = choose(core.reshape(valid, of_labels), errors)
        if normalization == "valid":
            return _over_count(errors, valid)
        count = product(others if normalization == "batch" else shape[k + 1 :])
        return errors if count == 1 else divided(errors, count)

    def gradient(g: Node) -> list[Node]:
        if dims.same_shape(label.shape, data.shape):
            errors = core.elementwise(lambda p, t: (p - t) * grad_scale, prediction, core.cast(label, y.dtype))
            errors = _weighted(errors, weight, data.shape)
        else:
            errors = core.reshape(errors_of_classes(), data.shape)
        return [core.multiply(errors, g) if out_grad else errors]

    return core.with_gradient(prediction, [data], gradient, loss=not out_grad)
