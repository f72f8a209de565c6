"""Losses. `loss(pred, label, sample_weight=None)` gives one number for each example."""

from __future__ import annotations

from typing import Any, cast

from graphc.gluon._block import HybridBlock
from graphc.runtime.errors import InvalidValueError
from graphc.symbol._sampled import SampledSoftmax

__all__ = [
    "HingeLoss", "HuberLoss", "L1Loss", "L2Loss", "LogisticLoss", "Loss", "SampledSoftmaxLoss", "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss", "SoftmaxCELoss", "SoftmaxCrossEntropyLoss", "SquaredHingeLoss",
]  # fmt: skip

_TINY = 1e-12  # keeps the logarithm of a probability finite


class Loss(HybridBlock):
    """The base of the losses. `weight` scales the loss, and `sample_weight` broadcasts against its elements."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self._weight, self._batch_axis = weight, batch_axis

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        """The loss of each element, from a label of the prediction's shape."""
        raise InvalidValueError(f"{type(self).__name__} has to define forward or hybrid_forward")

    def _mean(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        if sample_weight is not None:
            loss = loss * sample_weight
        if self._weight is not None and self._weight != 1:
            loss = loss * self._weight
        return F.mean(loss, self._batch_axis, exclude=True)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean(F, self._elements(F, pred, _like(F, label, pred)), sample_weight)


def _like(F: Any, label: Any, pred: Any) -> Any:
    """Without it, a label of shape (n,) and a prediction of (n, 1) would broadcast to (n, n)."""
    same = isinstance(pred, getattr(F, "NDArray", ())) and getattr(label, "shape", None) == cast(Any, pred).shape
    return label if same else F.reshape_like(label, pred)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, "softrelu")


class L1Loss(Loss):
    """`|pred - label|`."""

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class L2Loss(Loss):
    """`(pred - label) ** 2 / 2`."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **options: Any) -> None:
        super().__init__((1.0 if weight is None else weight) / 2, batch_axis, **options)

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(pred - label)


class HuberLoss(Loss):
    """With `d = |pred - label|`: `d ** 2 / (2 * rho)` up to `rho`, and `d - rho / 2` beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **options: Any) -> None:
        super().__init__(weight, batch_axis, **options)
        if not rho > 0:
            raise InvalidValueError(f"rho is {rho!r}; expected a positive number")
        self._rho = rho

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class HingeLoss(Loss):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **options: Any) -> None:
        super().__init__(weight, batch_axis, **options)
        self._margin = margin

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """The square of `HingeLoss`."""

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._elements(F, pred, label))


class LogisticLoss(Loss):
    """`log(1 + exp(-pred * label))`, for labels of -1 and 1, or with `label_format="binary"` of 0 and 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **options: Any
    ) -> None:
        super().__init__(weight, batch_axis, **options)
        if label_format not in ("signed", "binary"):
            raise InvalidValueError(f"label_format is {label_format!r}; expected 'signed' or 'binary'")
        self._signed = label_format == "signed"

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1) / 2 if self._signed else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Cross-entropy of `sigmoid(pred)`, or with `from_sigmoid` of `pred`. `pos_weight` scales the positive term."""

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **options: Any
    ) -> None:
        super().__init__(weight, batch_axis, **options)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = _like(F, label, pred)
        positive = label if pos_weight is None else label * pos_weight
        if self._from_sigmoid:
            loss = -(positive * F.log(pred + _TINY) + (1 - label) * F.log(1 - pred + _TINY))
        elif pos_weight is None:
            loss = _softplus(F, pred) - pred * label
        else:
            loss = positive * _softplus(F, -pred) + (1 - label) * _softplus(F, pred)
        return self._mean(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy of `softmax(pred)`, or with `from_logits` of `exp(pred)`.

    A label is a class's number, or without `sparse_label` a distribution.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **options)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            chosen = F.pick(logs, label, self._axis, True)
        else:
            chosen = F.sum(logs * _like(F, label, pred), self._axis, True)
        return self._mean(F, -chosen, sample_weight)


class SampledSoftmaxLoss(Loss):
    """`sym.sampled_softmax` as a block, which is called as `loss(queries, items, ids, counts, sample_weight)`.

    The `counts` here has a number for each id, and that of a call one for each example. Give one of the two.
    """

    def __init__(
        self,
        counts: Any = None,
        *,
        negatives: int | None = None,
        temperature: float = 1.0,
        correction: bool = True,
        weight: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(weight, 0, **options)
        # A plain tuple, so that a pickle of the block names no private class.
        self._settings = tuple(SampledSoftmax.checked(counts, negatives, temperature, correction))

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, queries: Any, items: Any, ids: Any, counts: Any = None, sample_weight: Any = None
    ) -> Any:
        loss = SampledSoftmax._make(self._settings)(F, F._internal, queries, items, ids, counts)
        weights = None if sample_weight is None else F.reshape_like(sample_weight, loss)
        return self._mean(F, loss, weights)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss
